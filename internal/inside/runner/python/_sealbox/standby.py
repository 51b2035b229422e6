"""Rollback: a copy of the interpreter, made before each cell, that takes over if the interpreter dies."""

import _signal
import fcntl
import os
import sys

from . import others, report, session
from .call import memory_file

FIRST_FREE_FD = 8

pid = 0
# The interpreter locks this file for as long as it lives. Unlike a pipe, such a lock does not pass to its children.
life_fd = -1


def dismiss() -> None:
    """End the standby, whose variables are now out of date."""
    global pid
    if pid:
        others.kill(pid)
    pid = 0


def stand_by() -> bool:
    """Fork a standby and return False. In the standby, return True once it has become the interpreter."""
    global pid
    random = sys.modules.get("random")
    # A fork reseeds it.
    state = random.getstate() if random and hasattr(random, "getstate") else None
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        pid = fork_orphan()
    except OSError:
        pid = -1  # Out of processes or memory. The next cell runs without a standby.
    taking_over = pid == 0
    if taking_over:
        await_turn()
        if random and state:
            random.setstate(state)
    pid = max(pid, 0)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    return taking_over


def fork_orphan() -> int:
    """Fork twice, so that the copy is init's child and the code never waits for it. Return as fork does."""
    global life_fd
    if life_fd < 0:
        life_fd = fcntl.fcntl(fd := memory_file(b"standby"), fcntl.F_DUPFD, FIRST_FREE_FD)
        os.close(fd)
    fcntl.lockf(life_fd, fcntl.LOCK_EX)
    os.pwrite(life_fd, bytes(4), 0)
    if middle := fork_quietly():
        try:
            os.waitpid(middle, 0)
        except ChildProcessError:
            pass  # The code ignores SIGCHLD.
        return int.from_bytes(os.pread(life_fd, 4, 0), "little") or -1
    try:
        if not (copy := os.fork()):
            return 0
        # In a group of its own, it is spared the interpreter's signals.
        os.setpgid(copy, copy)
        os.pwrite(life_fd, copy.to_bytes(4, "little"), 0)
    except BaseException:
        pass
    os._exit(0)


def fork_quietly() -> int:
    """Python warns of a fork among threads, which the code did not ask for."""
    filters = getattr(sys.modules.get("warnings"), "filters", [])
    filters.insert(0, silence := ("ignore", None, DeprecationWarning, None, 0))
    try:
        return os.fork()
    finally:
        filters.remove(silence)


def await_turn() -> None:
    try:
        fcntl.lockf(life_fd, fcntl.LOCK_EX)
        others.kill(-1)
        os.setpgid(0, 0)
        report.claim()
        if session.name_node_losses:
            session.name_node_losses()
        report.mark(report.TAKING_OVER, os.getpid())
        _signal.sigwait((_signal.SIGUSR1,))
    except BaseException:
        os._exit(1)
