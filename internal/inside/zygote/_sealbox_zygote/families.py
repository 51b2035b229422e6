"""Finds all that descends from a command or from an interpreter, so that it can be ended with them.

A family's head has a session of its own, and a mark that no fork, exec or new
session sheds: its hard RLIMIT_RSS, which Linux does not enforce. Code that changes
both leaves the family. It is still inside the sandbox's walls and limits.
"""

import _signal
import os
from resource import RLIMIT_RSS, prlimit

from .interrupts import all_pids

HIGHEST = 3 << 61  # above the marks that cells take

last_mark = 0  # That of the family that was forked last.


def next_mark() -> None:
    global last_mark
    allowed = prlimit(0, RLIMIT_RSS)[1]
    last_mark = (last_mark or (allowed if 0 <= allowed < HIGHEST else HIGHEST)) - 4


def wear_mark() -> None:
    if last_mark > 0:
        prlimit(0, RLIMIT_RSS, (last_mark // 2, last_mark))


def fork() -> int:
    """Fork the head of a new family."""
    next_mark()
    if (pid := os.fork()) == 0:
        wear_mark()
    return pid


def kill(head: int, mark: int) -> None:
    """Kill a family's processes, and those that they fork meanwhile."""
    killed = {os.getpid()}  # Init keeps the mark of what it has spawned.
    while found := {pid for pid in all_pids() - killed if belongs(pid, head, mark)}:
        killed |= found
        for pid in found:
            send_signal(pid, _signal.SIGKILL)


def belongs(pid: int, head: int, mark: int) -> bool:
    try:
        return os.getsid(pid) == head or mark_of(pid) == mark
    except (OSError, ValueError, IndexError):
        return False  # It has gone.


def mark_of(pid: int) -> int:
    try:
        return prlimit(pid, RLIMIT_RSS)[1]
    except PermissionError:
        # In a plain Pod init has another uid, and lacks the capability to ask.
        with open(f"/proc/{pid}/limits", "rb") as limits:
            return int(limits.read().split(b"Max resident set")[1].split()[1])


def send_signal(target: int, number: int) -> None:
    try:
        os.kill(target, number)
    except OSError:
        pass  # It has gone.
