"""The saved form: a process's variables and settings as a layer of bytes, and back. See docs/saved-form.md.

A variable's key is its name. In a context it is the context's name, a space, and its name.

Pickles name the functions of this package that rebuild objects. To rename one,
or to change its parameters, loses the saved variables that need it. test/variables/testdata/stored pins them.
"""

from . import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Namespace = dict[str, Any]
    Lost = list[tuple[str, str]]  # Keys, each with a reason.
    # A layer's remaining keys, its size, and a function that fills the start of a buffer and returns the count.
    Layer = tuple[list[str], int, Callable[[memoryview], int]]
    Write = Callable[[bytes | memoryview], None]
    Reduced = tuple[Any, ...]  # As __reduce__ returns it.

reasons: dict[str, str] = {}  # Why each lost variable is missing, by key.
# During a load, how to get each value that a later layer replaces or deletes. Older objects may need it to load.
covered: "dict[str, Callable[[], Any]]" = {}

begin = settings.begin
exclude = settings.exclude


def save(
    namespaces: "dict[str, Namespace]",
    write: "Write",
    *,
    sandbox: str,
    room: int,
    seconds: float,
    whole: bool,
    deleted: "Iterable[str]" = (),
    reported: bool = True,
) -> "tuple[list[str], Lost]":
    """Write a layer, and return its keys and what it has lost.

    A whole layer replaces all others, so it is for a process that has loaded them. Any other holds what this process
    has set, and hides the deleted keys. Unless the caller reports the losses, the next load returns them.
    """
    from .saving import Saving

    return Saving(namespaces, write, sandbox, room, seconds).run(whole, deleted, reported)


def load(layers: "Iterable[Layer]", namespace_of: "Callable[[str], Namespace]", *, sandbox: str) -> "Lost":
    """Read layers, oldest first, and return the losses that are yet to be reported. What is already set stays.

    Only KeyboardInterrupt gets out. The process then has only some of the variables, and must not save a whole layer.
    """
    from .loading import Loading

    return Loading(namespace_of, sandbox).run(layers)
