"""Interrupts a cell and the processes that it started, but not those of earlier cells.

Each cell has a mark, which its processes inherit through every fork, exec and
change of parent. The mark is the soft RLIMIT_RSS, which Linux does not enforce.
Its lowest bit is how init tells the interpreter that the cell was interrupted.
"""

import _signal
import os
from resource import RLIMIT_RSS, prlimit

INTERRUPTED = 1


def has_mark(pid: int, wanted: int) -> bool:
    try:
        return prlimit(pid, RLIMIT_RSS)[0] | INTERRUPTED == wanted | INTERRUPTED
    except OSError:
        return False  # It has gone, or is not the guest's.


def interrupt(interpreter: int) -> None:
    """Do what Ctrl-C does, but only to the interpreter and to what its present cell started."""
    try:
        running, hard = prlimit(interpreter, RLIMIT_RSS)
        prlimit(interpreter, RLIMIT_RSS, (running | INTERRUPTED, hard))
        started = [pid for pid in all_pids() - {interpreter} if has_mark(pid, running)]
    except (OSError, ValueError):
        started = []
    os.kill(interpreter, _signal.SIGINT)
    for pid in started:
        try:
            if os.getpgid(pid) == interpreter:
                os.kill(pid, _signal.SIGINT)
        except OSError:
            pass  # It has gone.


def all_pids() -> set[int]:
    try:
        return set(map(int, filter(str.isdecimal, os.listdir("/proc"))))
    except OSError:
        return set()
