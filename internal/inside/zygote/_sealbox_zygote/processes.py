"""In a memory sandbox's init: the processes that run commands beside the interpreter.

Each has a socket to the orchestrator. Init sends the pid on it, with the master of
any terminal, and at last the ending. It receives single bytes: a signal for the
process's group, or SIGKILL for its whole family.
"""

import _signal
import _socket
import _struct
import os

from . import families, linux
from .confine import Guest, Walls, take_steps
from .spawn import spawn

# A process's descriptors arrive in this order, and then its socket: stdin, stdout, stderr and these.
# With a terminal the first three are left out.
STARTUP_FD, COMMAND_FD = 3, 4
TIOCSCTTY, TIOCSWINSZ = 0x540E, 0x5414

# By pid, for each process that is not yet reaped.
sockets: dict[int, int] = {}
marks: dict[int, int] = {}


def fork(walls: Walls, guest: Guest, fds: list[int], last_fd: int, terminal_size: int) -> bool:
    """Return True in a new process, which is confined. If there can be none, its socket just closes."""
    try:
        *own, socket = fds
        masters = []
        if terminal_size:
            master, slave = os.openpty()
            fds, masters, own = [*fds, master, slave], [master], [slave, slave, slave, *own]
            linux.check(linux.ioctl(master, TIOCSWINSZ, _struct.pack("II", terminal_size, 0)))
            if not walls.user and walls.guest_uid:
                give_away(slave, walls.guest_uid)
        # Some are missing if init is out of descriptors.
        if len(own) > COMMAND_FD:
            last_fd = max([last_fd, *fds, *sockets.values()])
            pid = 0 if masters else spawn(walls, guest, own[:STARTUP_FD], own[COMMAND_FD], last_fd)
            if (pid := pid or families.fork()) == 0:
                confine(walls, guest, own, last_fd, bool(masters))
                return True
            sockets[pid], marks[pid], fds = socket, families.last_mark, [fd for fd in fds if fd != socket]
            send(socket, b"%d" % pid, masters)
    except (OSError, ValueError):
        pass
    for fd in fds:
        os.close(fd)
    return False


def give_away(slave: int, uid: int) -> None:
    try:
        os.fchown(slave, uid, uid)
    except OSError:
        pass  # The process has it open all the same, and as /dev/tty.


def send(fd: int, message: bytes, fds: list[int]) -> None:
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, fd)
    try:
        socket.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _struct.pack("i", one)) for one in fds])
    finally:
        socket.detach()


def confine(walls: Walls, guest: Guest, fds: list[int], last_fd: int, terminal: bool) -> None:
    try:
        for number, fd in enumerate(fds):
            os.dup2(fd, number, inheritable=number < STARTUP_FD)
        os.closerange(COMMAND_FD + 1, last_fd + 1)
        take_steps(walls.process_steps, walls, guest)
        if terminal:
            linux.check(linux.ioctl(0, TIOCSCTTY, None), "taking the terminal")
    except BaseException as error:
        try:
            os.write(STARTUP_FD, f"X{error}".encode())
        finally:
            os._exit(1)


def obey(pid: int) -> None:
    """Carry out what waits on a process's socket. If that has closed, nobody watches the process, so it ends."""
    mark = marks[pid]
    try:
        order = os.read(sockets[pid], 1)
    except OSError:
        order = b""
    if not order:
        del marks[pid]
        os.close(sockets.pop(pid))
    if order and order[0] != _signal.SIGKILL:
        families.send_signal(-pid, order[0])
    else:
        families.send_signal(pid, _signal.SIGKILL)  # It may have no session yet.
        families.kill(pid, mark)


def report(pid: int, ending: bytes) -> None:
    del marks[pid]
    socket = sockets.pop(pid)
    try:
        os.write(socket, ending)
    except OSError:
        pass  # Nobody watches it.
    os.close(socket)
