"""Tells the processes that a cell started from those of earlier cells.

Each cell has a mark, which its processes inherit through every fork, exec and
change of parent. The mark is the soft RLIMIT_RSS, which Linux does not enforce.
Its lowest bit is how init tells the interpreter that the cell was interrupted.
"""

import _signal
import os
from resource import RLIMIT_RSS, prlimit

from . import others

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INTERRUPTED = 1
HIGHEST = 1 << 62

present = -1  # The mark that the interpreter last took.


def take_mark(cell: int) -> bool:
    """Give this process a cell's mark. Return whether it was interrupted under the last."""
    global present
    hard = prlimit(0, RLIMIT_RSS)[1]
    highest = hard if 0 <= hard < HIGHEST else HIGHEST
    last, present = present, max(highest // 2 - cell, 0) * 2
    return prlimit(0, RLIMIT_RSS, (present, hard))[0] == last | INTERRUPTED


def has_mark(pid: int, wanted: int) -> bool:
    try:
        return prlimit(pid, RLIMIT_RSS)[0] | INTERRUPTED == wanted | INTERRUPTED
    except OSError:
        return False  # It has gone, or is not the guest's.


def interrupt(interpreter: int) -> None:
    """In init: do what Ctrl-C does, but only to the interpreter and to what its present cell started."""
    try:
        running, hard = prlimit(interpreter, RLIMIT_RSS)
        prlimit(interpreter, RLIMIT_RSS, (running | INTERRUPTED, hard))
        started = [pid for pid in others.listed() - {interpreter} if has_mark(pid, running)]
    except (OSError, ValueError):
        started = []
    os.kill(interpreter, _signal.SIGINT)
    for pid in started:
        try:
            if os.getpgid(pid) == interpreter:
                os.kill(pid, _signal.SIGINT)
        except OSError:
            pass  # It has gone.


def kill(wanted: int, standby: int) -> None:
    """Kill the processes that have a mark, and those that they fork meanwhile."""
    seen = {1, os.getpid(), os.getppid(), standby}
    while started := {pid for pid in others.listed() - seen if has_mark(pid, wanted)}:
        seen |= started
        for pid in started:
            others.kill(pid)


def adapt_forkserver(module: "Any") -> None:
    """A fork server's child belongs to the cell that asked for it, not to the one that started the server."""
    launch = module.Popen._launch

    def _launch(self: "Any", process: object) -> None:
        launch(self, process)
        try:
            prlimit(self.pid, RLIMIT_RSS, prlimit(0, RLIMIT_RSS))
        except OSError:
            pass  # It has ended already.

    module.Popen._launch = _launch
