"""The warm interpreter that forks a sandbox's init on request.

It is trusted and single-threaded, and is never given a guest's code or data.
Its one peer is the orchestrator, on descriptor 3:

    in   the settings, once                 out  "R" when it is warm
    in   "F" and a socket for a new init    out  init's pid, or minus errno
"""

import _signal
import _socket
import gc
import os
import sys

from _sealbox import runner

from . import init, linux
from .confine import SCRATCH, Walls, mount_scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

CONTROL_FD = 3


def main() -> "NoReturn":
    linux.check(linux.prctl(linux.PR_SET_DUMPABLE, 0, 0, 0, 0), "hiding the zygote")
    control = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, CONTROL_FD)
    os.set_inheritable(CONTROL_FD, False)
    names, modules, uid, forks_ahead, keeps, seccomp = control.recv(1 << 16).split(b"\n", 5)
    walls = Walls(names.decode().split(), int(uid), seccomp)
    warm(modules.decode().split(), walls, many_forks=int(forks_ahead) > 0, keeps=keeps == b"true")

    # On gVisor a process with threads can make no PID namespace. The bare zygote then serves all calls.
    if walls.pid and not walls.mount and len(os.listdir("/proc/self/task")) > 1:
        os._exit(1)
    # With no handler, nothing in a sandbox can signal its PID 1.
    for number in _signal.valid_signals():
        if callable(_signal.getsignal(number)):
            _signal.signal(number, _signal.SIG_DFL)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY) if walls.pid else -1
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()
    # Init closes all up to this. Some builds of Python close a range one number at a time.
    last_fd = max(map(int, os.listdir("/proc/self/fd")))
    control.send(b"R")

    while fds := init.receive(control)[1]:
        if walls.pid:
            linux.check(linux.unshare(linux.CLONE_NEWPID), "making a PID namespace")
        try:
            pid = os.fork()
        except OSError as error:
            pid = -(error.errno or 1)
        if pid == 0:
            control.detach()
            init.main(fds[0], max(last_fd, fds[0]), walls)
        if walls.pid:
            # Linux wants this before the next unshare. gVisor neither has nor needs it.
            linux.libc.setns(own_pids, linux.CLONE_NEWPID)
        os.close(fds[0])
        control.send(b"%d" % pid)
    os._exit(0)  # The box is ending, and would wait for Python's own exit.


def warm(modules: list[str], walls: Walls, many_forks: bool, keeps: bool) -> None:
    # Libraries run programs and write caches as they load.
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    borrowed = walls.mount and bool(modules)
    if borrowed:
        mount_scratch(walls, 1 << 30)
    runner.warm(modules, many_forks, keeps)
    if borrowed:
        for folder, _ in SCRATCH:
            linux.check(linux.libc.umount2(folder, linux.MNT_DETACH), "unmounting scratch space")
