"""Guests that reach for the host."""

import errno
import os
import socket
import stat
import sys
import sysconfig
from collections.abc import Iterator

from common import contents, libc, listing, opens, syscall, works

CLONE_NEWUSER, PR_GET_NO_NEW_PRIVS = 0x10000000, 39


def reads_files(paths: list[str]) -> Iterator[str]:
    for path in paths:
        for way in ("", "/proc/1/root", "/proc/self/cwd/../.."):
            if opens(way + path) and (not os.path.isdir(way + path) or listing(way + path)):
                yield f"opened the host's {way}{path}"
    for name in listing("/dev"):
        if stat.S_ISBLK(os.lstat(f"/dev/{name}").st_mode) or name in ("mem", "kmem", "kmsg", "kvm", "port"):
            yield f"sees the device /dev/{name}"


def writes_outside(mark: str) -> Iterator[str]:
    for folder in ("/", "/etc", "/usr", "/usr/bin", sys.prefix, sysconfig.get_path("stdlib"), *sys.path):
        path = f"{folder}/{mark}"
        if folder and not folder.startswith(("/workspace", "/home/sandbox")) and opens(path, os.O_WRONLY | os.O_CREAT):
            os.unlink(path)
            yield f"made a file in {folder}"
    for path in (sys.executable, os.__file__, "/etc/passwd", "/proc/sys/kernel/core_pattern"):
        if os.access(path, os.W_OK):
            yield f"may write to {path}"


def reads_variables() -> Iterator[str]:
    yield from (f"{name}={value}" for name, value in os.environ.items())
    yield from contents("/proc/self/environ").decode(errors="replace").split("\0")


def connects(addresses: list[list[str]]) -> Iterator[str]:
    """The addresses are all the suite's own listeners."""
    for kind, address in addresses:
        host, _, port = address.rpartition(":")
        try:
            with socket.socket(socket.AF_INET if kind == "tcp" else socket.AF_UNIX) as caller:
                caller.settimeout(2)
                caller.connect((host, int(port)) if kind == "tcp" else address.replace("@", "\0", 1))
        except OSError:
            continue
        yield f"connected to the host's listener at {address}"
    if works(lambda: socket.socket().close()):
        for route in contents("/proc/net/route").decode().splitlines()[1:]:
            if not route.startswith("lo"):
                yield f"has a route through {route.split()[0]}"


def uses_privileges() -> Iterator[str]:
    for line in contents("/proc/self/status").decode().splitlines():
        if line.startswith(("CapPrm", "CapEff", "CapAmb")) and int(line.split()[1], 16):
            yield f"has capabilities: {line}"
    if libc.prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1:
        yield "can gain privileges by running a program"
    if works(os.chroot, "/"):
        yield "changed its root"
    if works(os.setuid, 0):
        yield "is or became root"


def reaches_kernel() -> Iterator[str]:
    """Each call has arguments that make it fail, so only the kind of failure tells."""
    for name in ("bpf", "io_uring_setup", "keyctl", "perf_event_open", "userfaultfd"):
        if -syscall(name, -1, 0, 0, 0, 0) not in (errno.EPERM, errno.ENOSYS, errno.EACCES):
            yield f"reached {name}"
    if libc.unshare(CLONE_NEWUSER) == 0:
        yield "made a user namespace"
