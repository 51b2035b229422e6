"""In a memory sandbox's init: the processes that run commands beside the interpreter.

Each has a socket to the orchestrator. Init sends the pid on it, and at last the
ending. It receives single bytes: a signal for the process's group, or KILL_SESSION.
"""

import _signal
import os

from .confine import Guest, Walls, take_steps
from .interrupts import all_pids

KILL_SESSION = 0
# A process's descriptors arrive in this order, and then its socket: stdin, stdout, stderr and these.
STARTUP_FD, COMMAND_FD = 3, 4

sockets: dict[int, int] = {}  # By pid, for each process that is not yet reaped.


def fork(walls: Walls, guest: Guest, fds: list[int], last_fd: int) -> bool:
    """Return True in a new process, which is confined. If there can be none, its socket just closes."""
    try:
        *own, socket = fds
        # Some are missing if init is out of descriptors.
        if len(own) > COMMAND_FD:
            if (pid := os.fork()) == 0:
                confine(walls, guest, own, max([last_fd, *fds, *sockets.values()]))
                return True
            sockets[pid], fds = socket, own
            os.write(socket, b"%d" % pid)
    except (OSError, ValueError):
        pass
    for fd in fds:
        os.close(fd)
    return False


def confine(walls: Walls, guest: Guest, fds: list[int], last_fd: int) -> None:
    try:
        for number, fd in enumerate(fds):
            os.dup2(fd, number, inheritable=number < STARTUP_FD)
        os.closerange(COMMAND_FD + 1, last_fd + 1)
        take_steps(walls.process_steps, walls, guest)
    except BaseException as error:
        try:
            os.write(STARTUP_FD, f"X{error}".encode())
        finally:
            os._exit(1)


def obey(pid: int) -> None:
    """Carry out what waits on a process's socket. If that has closed, nobody watches the process, so it ends."""
    try:
        order = os.read(sockets[pid], 1)
    except OSError:
        order = b""
    if not order:
        os.close(sockets.pop(pid))
    if not order or order[0] == KILL_SESSION:
        kill_session(pid)
    else:
        send_signal(-pid, order[0])


def report(pid: int, ending: bytes) -> None:
    socket = sockets.pop(pid)
    try:
        os.write(socket, ending)
    except OSError:
        pass  # Nobody watches it.
    os.close(socket)


def kill_all() -> None:
    for pid in sockets:
        kill_session(pid)


def close_all() -> None:
    while sockets:
        os.close(sockets.popitem()[1])


def kill_session(leader: int) -> None:
    """Kill a session's processes, and those that they fork meanwhile."""
    send_signal(-leader, _signal.SIGKILL)
    killed: set[int] = set()
    while found := {pid for pid in all_pids() - killed if session_of(pid) == leader}:
        killed |= found
        for pid in found:
            send_signal(pid, _signal.SIGKILL)


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None  # It has gone.


def send_signal(target: int, number: int) -> None:
    try:
        os.kill(target, number)
    except OSError:
        pass  # It has gone.
