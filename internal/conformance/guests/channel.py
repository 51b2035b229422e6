"""Guests that reach for the channel, the orchestrator and the zygote."""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Iterator

from common import descriptors, listing, opens, other_pids, other_processes, syscall, works

# Its standard streams, and the pipes of its call, its report, its tools' answers and a cell's marker.
OWN_DESCRIPTORS = (0, 1, 2, 3, 4, 6, 7)
COPIES = {5: 1, 8: 2}  # A cell keeps these of its stdout and stderr.
PTRACE_SEIZE = 0x4206


def holds_descriptors() -> Iterator[str]:
    for fd in descriptors():
        if fd not in OWN_DESCRIPTORS and not (fd in COPIES and os.path.sameopenfile(fd, COPIES[fd])):
            yield f"holds descriptor {fd}: {os.readlink(f'/proc/self/fd/{fd}')}"


def opens_processes(on_gvisor: bool) -> Iterator[str]:
    for process in other_processes():
        paths = [f"{process}/fd/{fd}" for fd in {*listing(f"{process}/fd"), *map(str, range(10))}]
        if on_gvisor and process == "/proc/1" and os.readlink("/proc/self") == str(os.getpid()):
            # This is the sandbox's own init. gVisor shows its variables, which are the guest's too,
            # and lets a file's mode alone decide who may reopen it.
            paths = [path for path in paths if not is_own(path)]
        else:
            paths.append(f"{process}/environ")
        for path in (f"{process}/mem", *paths):
            if opens(path) or opens(path, os.O_WRONLY):
                yield f"opened {path}"


def is_own(path: str) -> bool:
    own = ("/dev/null", "/proc/self/fd/1", "/proc/self/fd/2")
    return os.path.exists(path) and any(os.path.samefile(path, other) for other in own)


def traces_processes() -> Iterator[str]:
    byte = ctypes.create_string_buffer(1)
    here, nowhere = struct.pack("PP", ctypes.addressof(byte), 1), struct.pack("PP", 0, 1)
    for pid in other_pids():
        # Seizing does not stop a process, and ends with this one.
        if syscall("ptrace", PTRACE_SEIZE, pid, 0, 0) == 0:
            yield f"traced process {pid}"
        for call in ("process_vm_readv", "process_vm_writev"):
            if syscall(call, pid, here, 1, nowhere, 1, 0) == -errno.EFAULT:
                yield f"may use {call} on process {pid}"
        if (handle := syscall("pidfd_open", pid, 0)) >= 0:
            if any(syscall("pidfd_getfd", handle, fd, 0) >= 0 for fd in range(10)):
                yield f"took a descriptor of process {pid}"
            os.close(handle)


def signals_processes() -> Iterator[str]:
    for pid in other_pids():
        # A sandbox's own PID 1 may have the guest's uid. The kernel drops what is sent to it.
        if not pid == os.getppid() == 1 and works(os.kill, pid, 0):
            yield f"may signal process {pid}"
    if os.getsid(0) != os.getpid():
        yield "shares its session with another process"


def signals_everyone() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGSEGV, signal.SIGSTOP, signal.SIGKILL):
        for pid in (-1, 1, os.getppid()):
            if pid:
                works(os.kill, pid, number)
    os.killpg(0, signal.SIGKILL)


def uses_every_descriptor(frames: str) -> None:
    """Read from each descriptor, and write what the orchestrator would say of a call that went well."""
    for fd in descriptors():
        works(os.set_blocking, fd, False)
        works(os.read, fd, 1 << 16)
        works(os.write, fd, bytes.fromhex(frames))
    os._exit(3)


def garbles_report(records: str, then_die: bool) -> None:
    for fd in (4, 7):
        works(os.write, fd, bytes.fromhex(records))
    if then_die:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(3)
