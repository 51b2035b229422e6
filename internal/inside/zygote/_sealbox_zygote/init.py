"""A sandbox's init: it forks the guest, reaps, and says how the guest ended.

It is trusted, and reads nothing that a guest has written. Where there is a PID
namespace it is PID 1, so its end is the end of all in the sandbox. Its one peer
is the orchestrator, which sends it COMMAND records:

    "J"      first and once: join a cgroup, through any descriptors attached
    "S" "C"  fork a guest for a script or for cells, with these descriptors
    "I" "K"  interrupt or kill the interpreter that runs cells
    "A"      adopt this child, a standby, as that interpreter
    "F"      once it has ended, kill what it started and fork a new one on the same pipes
    "L"      set that interpreter's limit on processes
    "P"      fork a process beside it, with these descriptors: see processes.py
    "N"      make a socket in the sandbox's network, and send it on this descriptor

The guest answers "R" once it is confined, or "X" and why it could not be. When
it ends, init sends "E", whether it is now alone, whether it will fork another,
the wait status and the usage.
"""

import _signal
import _socket
import _struct
import ctypes
import os
import resource
import select

from _sealbox import runner

from . import families, interrupts, linux, network, processes
from .confine import WORKSPACE_FD, Guest, Walls, take_steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# The kind, flags, a pid or a limit on processes, the size of scratch space, and a terminal's rows and columns.
COMMAND = _struct.Struct("<cBxxIQI")
PROBE, KEPT, USER_HOME, NETWORK = 1, 2, 4, 8

# With all below it closed, the descriptors for a guest arrive as 1, 2, 3 and
# so on: stdout, stderr, call, report, the workspace or a filler, the answers of tools,
# then any marker pipe, and any order for a network.
CONTROL_FD = 8
CALL_FD, REPORT_FD, ANSWERS_FD, MARKER_FD = 3, 4, 6, 7

# The kernel writes a guest's ending here and it is wiped once sent. No Python
# object ever holds it, so the next guest inherits no trace of it.
ending = ctypes.create_string_buffer(8 + 144)
ENDING_STATUS = linux.address(ending, 4)
ENDING_USAGE = linux.address(ending, 8)
ENDING_BLANK = b"E".ljust(len(ending), b"\0")


def receive(control: _socket.socket) -> tuple[bytes, list[int]]:
    message, attached, _, _ = control.recvmsg(COMMAND.size, 64)
    return message, memoryview(attached[0][2]).cast("i").tolist() if attached else []


def main(fd: int, last_fd: int, walls: Walls) -> "NoReturn":
    os.dup2(fd, CONTROL_FD)
    control = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, CONTROL_FD)
    try:
        os.closerange(1, CONTROL_FD)
        os.closerange(CONTROL_FD + 1, last_fd + 1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        # Under another uid init could not be moved to its cgroup.
        for tasks in receive(control)[1]:
            os.write(tasks, b"0")
            os.close(tasks)
        take_steps(walls.init_steps, walls, Guest())
        kind = serve(control, walls)
    except BaseException as error:
        try:
            control.send(f"X{getattr(error, 'strerror', None) or repr(error)}".encode())
        finally:
            os._exit(1)
    if not kind:
        os._exit(0)
    # On gVisor, which has no mount wall, the next call would wait for a rehearsal that is slow there.
    runner.serve(kind, rehearse=walls.mount)


def serve(control: _socket.socket, walls: Walls) -> bytes | None:
    """Fork guests, one at a time. Return in a guest with its kind, and with None when init is done."""
    expected, networked = 1, False
    while True:
        message, fds = receive(control)
        if not message:
            return None
        kind, flags, most_processes, scratch_bytes, _ = COMMAND.unpack(message)
        guest = Guest(most_processes, scratch_bytes, bool(flags & KEPT), bool(flags & USER_HOME))
        if flags & NETWORK:
            guest.network_fd = fds.pop()
        # gVisor ends a network with its last process, and drops what is on its way out. So init
        # makes that of a guest with a way out, and leaves it before the next guest could look at it.
        if guest.network_fd or networked:
            linux.check(linux.unshare(linux.CLONE_NEWNET), "making a network namespace")
        networked = bool(guest.network_fd)
        if kind == b"C":
            take_steps(walls.sandbox_steps, walls, guest)
        pid = families.fork() if kind == b"C" else os.fork()
        # A gap in the pids means that the last guest made a process or a thread.
        # The next guest would see the gap, so this init serves no other.
        expected += 1
        if walls.pid and (pid or os.getpid()) != expected:
            return None
        if pid == 0:
            become_guest(control, walls, guest, kind == b"C", bool(flags & PROBE))
            return bytes(kind)
        os.close(fds.pop(WORKSPACE_FD - 1))
        if kind == b"C":
            return attend_cells(control, walls, pid)
        if guest.network_fd:
            os.close(guest.network_fd)
        while (alone := reap(control, pid, 0, reusable=walls.pid)) is None:
            pass
        if not (alone and walls.pid):
            return None
        for fd in fds:
            os.close(fd)


def become_guest(control: _socket.socket, walls: Walls, guest: Guest, cells: bool, probe: bool) -> None:
    if probe:
        from .probe import Probe

        prober = Probe(walls)
    if not cells:
        take_steps(walls.sandbox_steps, walls, guest)
    os.close(WORKSPACE_FD)
    take_steps(walls.process_steps, walls, guest)
    keep_from_children(cells)
    greeting = b"R" + " ".join(prober.standing()).encode() if probe else b"R"
    if walls.mount and not cells:
        # The last holder of a mount namespace waits while it is taken apart. That is not to delay the reply.
        mounts = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        control.sendmsg([greeting], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _struct.pack("i", mounts))])
        os.close(mounts)
    else:
        control.send(greeting)
    control.close()


def keep_from_children(cells: bool) -> None:
    for fd in (CALL_FD, REPORT_FD, ANSWERS_FD, MARKER_FD) if cells else (CALL_FD, REPORT_FD, ANSWERS_FD):
        os.set_inheritable(fd, False)


def reap(control: _socket.socket, guest: int, flags: int, reusable: bool = False) -> bool | None:
    """Reap children up to the guest. If it has ended, report that and return whether init is alone."""
    ending.raw = ENDING_BLANK
    while (pid := linux.wait4(-1, ENDING_STATUS, flags, ENDING_USAGE)) != guest:
        if pid <= 0:
            return None
        if pid in processes.sockets:
            processes.report(pid, ending.raw)
    # A process's ending is not to be thrown away, and while there is one init is not alone.
    while not processes.sockets and (pid := linux.wait4(-1, None, os.WNOHANG, None)) > 0:
        pass
    alone: bool = pid < 0
    ending[1], ending[2] = bytes([alone]), bytes([alone and reusable])
    control.send(ending)
    ending.raw = ENDING_BLANK
    return alone


def attend_cells(control: _socket.socket, walls: Walls, interpreter: int) -> bytes | None:
    """Serve a memory sandbox to its end. Return as serve does."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD])
    mask = (1 << _signal.SIGCHLD - 1).to_bytes(128, "little")
    children = linux.check(linux.libc.signalfd(-1, mask, 0), "signalfd")
    family = interpreter, families.last_mark  # A standby belongs to it too.
    while True:
        if reap(control, interpreter or 1 << 30, os.WNOHANG) is not None:
            interpreter = 0
            continue
        if not await_command(children):
            continue
        message, fds = receive(control)
        if not message:
            return None
        kind, _, number, scratch_bytes, terminal_size = COMMAND.unpack(message)
        if kind == b"N":
            network.send_socket(number, fds)
            continue
        guest, last_fd = Guest(number, scratch_bytes), max(children, CONTROL_FD)
        if kind == b"P" and processes.fork(walls, guest, fds, last_fd, terminal_size):
            return b"P"
        if kind == b"F":
            families.kill(*family)
            interpreter = families.fork()
            family = interpreter, families.last_mark
            if not interpreter:
                become_interpreter(control, walls, guest, max([last_fd, *processes.sockets.values()]))
                return b"C"
            control.send(b"R")
        if kind == b"A" and number in processes.sockets:
            return None  # The guest has named a command as its standby, whose end would then never be told.
        try:
            if kind == b"A":
                # The number comes from the guest. This fails unless it is init's own child.
                os.waitid(os.P_PID, number, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                interpreter = number
                os.kill(interpreter, _signal.SIGUSR1)
            elif interpreter and kind == b"I":
                interrupts.interrupt(interpreter)
            elif interpreter and kind == b"K":
                os.kill(interpreter, _signal.SIGKILL)
            elif interpreter and kind == b"L":
                most = resource.prlimit(interpreter, resource.RLIMIT_NPROC)[1]
                resource.prlimit(interpreter, resource.RLIMIT_NPROC, (min(number, most), most))
        except (OSError, OverflowError):
            if kind == b"A":
                return None


def become_interpreter(control: _socket.socket, walls: Walls, guest: Guest, last_fd: int) -> None:
    """Take a dead interpreter's place. The guest's processes are running, so init's descriptors are closed first."""
    control.close()
    os.closerange(REPORT_FD + 1, ANSWERS_FD)
    os.closerange(MARKER_FD + 1, last_fd + 1)
    keep_from_children(cells=True)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGCHLD])
    take_steps(walls.process_steps, walls, guest)


def await_command(children: int) -> bool:
    """Wait once, and pass on signals for processes. Return whether a command has come."""
    poll = select.poll()
    for fd in (children, CONTROL_FD, *processes.sockets.values()):
        poll.register(fd, select.POLLIN)
    ready = dict(poll.poll())
    for pid in [pid for pid, socket in processes.sockets.items() if socket in ready]:
        processes.obey(pid)
    if children in ready:
        os.read(children, 128)
    return CONTROL_FD in ready
