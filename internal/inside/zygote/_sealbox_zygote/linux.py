"""The system calls that Python's os module lacks."""

import ctypes
import os

CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_NOEXEC = 8
MS_BIND = 4096
MS_REC = 16384
MNT_DETACH = 2
AT_FDCWD = -100
MOVE_MOUNT_F_EMPTY_PATH = 4

PR_SET_DUMPABLE = 4
PR_GET_SECCOMP = 21
PR_SET_SECCOMP = 22
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
PR_GET_NO_NEW_PRIVS = 39
SECCOMP_MODE_FILTER = 2
CAPABILITY_VERSION_3 = 0x20080522

# These have the same numbers on every architecture.
SYS_MOVE_MOUNT = 429
SYS_LANDLOCK_CREATE_RULESET = 444
SYS_LANDLOCK_ADD_RULE = 445
SYS_LANDLOCK_RESTRICT_SELF = 446

libc = ctypes.CDLL(None, use_errno=True)
errno = ctypes.get_errno

# Looked up once here, rather than in every forked guest.
capset = libc.capset
ioctl = libc.ioctl
mount = libc.mount
prctl = libc.prctl
socket = libc.socket
syscall = libc.syscall
unshare = libc.unshare
wait4 = libc.wait4


def check(result: int, step: str = "") -> int:
    """Return a C function's result, or raise its error under the step's name, if it has one."""
    if result < 0:
        raise OSError(errno(), f"{step}: {os.strerror(errno())}".removeprefix(": "))
    return result


def address(buffer: "ctypes.Array[ctypes.c_char]", offset: int = 0) -> ctypes.c_void_p:
    return ctypes.c_void_p(ctypes.addressof(buffer) + offset)


def write_file(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)
