"""Finds out, from inside a box's first guest, which walls really stand."""

import _socket
import ctypes
import errno
import os

from . import linux
from .confine import CAPABILITY_HEADER, Walls

IPC_KEY, IPC_CREAT = 0x5EA1B0C5, 0o1000
# A port, as some gVisor releases have no abstract Unix names in a new namespace.
PORT = ("", 47123)
PTRACE_CONT = 7


class Probe:
    """Made before confinement, when it leaves marks that a confined guest must not find."""

    def __init__(self, walls: Walls) -> None:
        self.walls = walls
        if walls.mount:
            self.mounts = os.readlink("/proc/self/ns/mnt")
        if walls.ipc:
            linux.check(linux.libc.semget(IPC_KEY, 1, IPC_CREAT | 0o666), "marking the IPC namespace")
        if walls.network:
            self.mark = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
            self.mark.bind(PORT)

    def standing(self) -> list[str]:
        return [name for name in self.walls.names if getattr(self, name)()]

    def guest_uid(self) -> bool:
        return (uid_map()[1] if self.walls.user else os.getuid()) != 0

    def user_namespace(self) -> bool:
        return uid_map() == [os.getuid(), self.walls.guest_uid, 1]

    def pid_namespace(self) -> bool:
        # In the box's namespace, PID 1 is the orchestrator and no guest's parent.
        return os.getppid() == 1

    def mount_namespace(self) -> bool:
        return os.readlink("/proc/self/ns/mnt") != self.mounts and bool(os.statvfs("/").f_flag & os.ST_RDONLY)

    def ipc_namespace(self) -> bool:
        return bool(linux.libc.semget(IPC_KEY, 1, 0) < 0)

    def network_namespace(self) -> bool:
        same_port = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        try:
            same_port.bind(PORT)
        except OSError:
            return False
        finally:
            same_port.close()
            self.mark.close()
        return True

    def no_privileges(self) -> bool:
        held = ctypes.create_string_buffer(24)
        linux.check(linux.libc.capget(CAPABILITY_HEADER, held), "reading capabilities")
        return not any(held.raw) and linux.prctl(linux.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1

    def landlock(self) -> bool:
        try:
            os.close(os.open("/proc/self/comm", os.O_WRONLY))
        except PermissionError:
            return self.walls.landlock is not None
        except OSError:
            pass
        return False

    def seccomp(self) -> bool:
        # Unfiltered, this would be told that there is no such process.
        refused = linux.libc.ptrace(PTRACE_CONT, 0, None, None) < 0 and linux.errno() != errno.ESRCH
        return bool(refused and linux.prctl(linux.PR_GET_SECCOMP, 0, 0, 0, 0) == linux.SECCOMP_MODE_FILTER)


def uid_map() -> list[int]:
    with open("/proc/self/uid_map", "rb") as file:
        return [int(number) for number in file.read().split()]
