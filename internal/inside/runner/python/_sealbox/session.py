"""What lasts from cell to cell besides variables, and that magics and IPython share with cell.py."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager
    from types import ModuleType

main: "ModuleType"  # The sandbox's own variables.
count = 0  # Of cells, in all contexts.
flags = 0  # For the compiler, from `from __future__ import`.
around: "Callable[[str], AbstractContextManager[None]] | None" = None  # What magics do around each cell.
