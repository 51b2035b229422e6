"""Keeps the settings that were loaded in a temporary scope, such as a `with` block, a task or a thread.

The scope takes them away as it ends, and a whole layer would then be saved without them.
"""

import sys

from .. import sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from . import Lost
    from .settings import Change

# Code with one of these may have put a setting back to its default on purpose.
RESETS = r"reset|defaults|chdir|\.(clear|pop|remove\w*|use|set[a-zA-Z]\w*)\("
UNSURE = "it is back at its default, either by the call's wish or because it was loaded in a block that has ended"
BLOCK_STARTS = (122, 143, 154)  # Python 3.10's SETUP_FINALLY, SETUP_WITH and SETUP_ASYNC_WITH.
EXTENDED_ARG = 144

loaded: "dict[str, Change]" = {}  # By key.
overridden: set[str] = set()  # The keys that the scope itself had set.
code = ""


def is_in_scope() -> bool:
    """Whether something will run as the stack unwinds. That holds in every task and thread too."""
    frame: FrameType | None = sys._getframe()
    while frame and (module := str(dict.get(frame.f_globals, "__name__"))) != "_sealbox.cell":
        if not module.startswith("_sealbox") and has_handler(frame):
            return True
        frame = frame.f_back
    return False


def has_handler(frame: "FrameType") -> bool:
    """An entry of the exception table is four numbers, of which the first two are a start and a length."""
    if sys.version_info < (3, 11):
        return is_in_block(frame)
    numbers, number = [], 0
    for byte in frame.f_code.co_exceptiontable:
        number = number << 6 | byte & 63
        if not byte & 64:
            numbers.append(number)
            number = 0
    return any(0 <= frame.f_lasti // 2 - numbers[at] < numbers[at + 1] for at in range(0, len(numbers), 4))


def is_in_block(frame: "FrameType") -> bool:
    """Python 3.10 has no such table. An instruction begins each block, and gives its length."""
    instructions, argument = frame.f_code.co_code, 0
    for at in range(0, frame.f_lasti, 2):
        argument |= instructions[at + 1]
        if instructions[at] in BLOCK_STARTS and frame.f_lasti <= at + 2 * argument:
            return True
        argument = argument << 8 if instructions[at] == EXTENDED_ARG else 0
    return False


def note_code() -> None:
    """Call this before the load adds the sources of earlier cells."""
    global code
    code = "\n".join(sources.cells.values())


def put_back(changes: "dict[str, Any]") -> "Lost":
    """Add the settings that have gone since the load. Return those that the code may have undone itself."""
    unsure = []
    for key in [key for key in loaded if key not in changes]:
        import re

        name = re.escape(loaded[key][1].rpartition(".")[2] or "chdir")
        if key not in overridden and re.search(rf"{RESETS}|\b{name}\b", code):
            unsure.append((key, UNSURE))
        else:
            changes[key] = loaded[key]
    return unsure
