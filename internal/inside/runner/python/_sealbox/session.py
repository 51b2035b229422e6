"""What lasts from cell to cell besides variables, and that magics and IPython share with cell.py."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _ast import Module
    from collections.abc import Callable
    from contextlib import AbstractContextManager
    from types import CodeType, ModuleType

main: "ModuleType"  # The sandbox's own variables.
count = 0  # Of cells, in all contexts.
flags = 0  # For the compiler, from `from __future__ import`.
around: "Callable[[str], AbstractContextManager[None]] | None" = None  # What magics do around each cell.
# Saved variables that a load has put in the place of IPython's own. A magic such as %timeit puts those back as it ends.
displacing: dict[str, object] = {}

# While a call has tools: those, the variables of the same names, and what undoes both.
tools: dict[str, object] = {}
beneath_tools: dict[str, object] = {}
withdraw_tools: "Callable[[], None] | None" = None

# This is set once a JavaScript cell has run. It reports the variables of each Node.js that has died.
name_node_losses: "Callable[[], None] | None" = None

# These are set only where some variables are saved or lost.
before_cell: "Callable[[str, ModuleType], None] | None" = None  # Is given the context and its variables.
review: "Callable[[Module, CodeType], bool] | None" = None  # Sees a cell compiled, and says if it changed the tree.
explain: "Callable[[BaseException | None], None] | None" = None  # Adds to a cell's exception.
