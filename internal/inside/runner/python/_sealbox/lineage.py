"""Tells the processes that a cell started from those of earlier cells. The zygote's interrupts.py says how."""

import os
from resource import RLIMIT_RSS, prlimit

from _sealbox_zygote.interrupts import INTERRUPTED, all_pids, has_mark

from . import others

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HIGHEST = 1 << 62

current_mark = -1  # The mark that the interpreter last took.


def take_mark(cell: int) -> bool:
    """Give this process a cell's mark. Return whether it was interrupted under the last."""
    global current_mark
    hard = prlimit(0, RLIMIT_RSS)[1]
    highest = hard if 0 <= hard < HIGHEST else HIGHEST
    last, current_mark = current_mark, max(highest // 2 - cell, 0) * 2
    return prlimit(0, RLIMIT_RSS, (current_mark, hard))[0] == last | INTERRUPTED


def kill(wanted: int, standby: int) -> None:
    """Kill the processes that have a mark, and those that they fork meanwhile."""
    seen = {1, os.getpid(), os.getppid(), standby}
    while started := {pid for pid in all_pids() - seen if has_mark(pid, wanted)}:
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
