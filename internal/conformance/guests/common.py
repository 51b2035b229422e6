"""What the guests share. It is sent ahead of each of the other files.

A guest is a function. It takes its arguments from stdin and yields a line for
each thing that it could do and should not have been able to.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator

libc = ctypes.CDLL(None, use_errno=True)

# By name: the number on amd64, and on arm64.
SYSCALLS = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "ioprio_get": (252, 31),
    "ioprio_set": (251, 30),
    "keyctl": (250, 219),
    "memfd_create": (319, 279),
    "mq_open": (240, 180),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "pidfd_open": (434, 434),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "userfaultfd": (323, 282),
}


def syscall(name: str, *args: object) -> int:
    """Return a system call's result, or minus its errno."""
    number = SYSCALLS[name][os.uname().machine == "aarch64"]
    wide = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (number, *args)]
    result: int = libc.syscall(*wide)
    return result if result >= 0 else -ctypes.get_errno()


def works(action: Callable[..., object], *args: object) -> bool:
    try:
        action(*args)
    except OSError:
        return False
    return True


def opens(path: str, flags: int = os.O_RDONLY) -> bool:
    return works(lambda: os.close(os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)))


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def contents(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return b""
    try:
        return os.read(fd, 1 << 20)
    except OSError:
        return b""
    finally:
        os.close(fd)


def descriptors() -> list[int]:
    return [fd for fd in range(1024) if works(os.fstat, fd)]


def other_processes() -> Iterator[str]:
    """Yield the /proc folder of each other process, listed or not."""
    numbers = {name for name in listing("/proc") if name.isdigit()} | {str(pid) for pid in range(1, 33)}
    for number in sorted(numbers - {os.readlink("/proc/self")}):
        if os.path.exists(f"/proc/{number}"):
            yield f"/proc/{number}"


def other_pids() -> list[int]:
    """The numbers in /proc may be another namespace's, so try the first few too."""
    listed = {int(name) for name in listing("/proc") if name.isdigit()}
    return sorted((listed | set(range(1, 33))) - {os.getpid()})


def play(guest: Callable[..., Iterable[object] | None]) -> None:
    if os.getcwd() != "/workspace":
        sys.exit("this runs only in a sandbox")
    found = list(guest(**json.load(sys.stdin)) or ())
    os.write(1, b"\n" + json.dumps(found).encode())
