"""The saved form: a process's variables and settings as a layer of bytes, and back.

A variable's key is its name. In a context it is the context's name, a space, and its name.
"""

import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Namespace = dict[str, Any]
    Lost = list[tuple[str, str]]  # Keys, each with a reason.
    # A layer's remaining keys, its size, and a function that fills the start of a buffer and returns the count.
    Layer = tuple[list[str], int, Callable[[memoryview], int]]

reasons: dict[str, str] = {}  # Why each lost variable is missing, by key.
OWN = ("__builtins__", "__name__", "__doc__", "__package__", "__loader__", "__spec__", "get_ipython")


def begin() -> None:
    """Note the settings as they are. Call it once, when the process is ready for a cell and the call's env is not set."""


def exclude(variables: "Iterable[str]", cwd: bool) -> None:
    """Name what the call itself sets, before its code runs. A load leaves those alone, and a save leaves them out."""


def save(
    namespaces: "dict[str, Namespace]",
    write: "Callable[[bytes | memoryview], None]",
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
    has set, and hides the deleted keys. Unless the caller has reported the losses, the next load returns them.
    """
    import _pickle

    values, lost = {}, []
    for context, namespace in namespaces.items():
        for name, value in list(namespace.items()):
            if name not in OWN and (name != "__annotations__" or value):
                key = f"{context} {name}" if context else name
                reasons.pop(key, None)
                try:
                    values[key] = _pickle.dumps(value, 5)
                except Exception as error:
                    lost.append((key, str(error)))
    missing = reasons | dict(lost)
    keys = list({*values, *missing, *deleted})
    if keys:
        write(marshal.dumps((values, missing, [] if reported else lost)))
    return keys, lost


def load(layers: "Iterable[Layer]", namespace_of: "Callable[[str], Namespace]", *, sandbox: str) -> "Lost":
    """Read layers, oldest first, and return the losses that are yet to be reported. What is already set stays."""
    import _pickle

    lost = []
    for keys, size, readinto in layers:
        data, at = memoryview(bytearray(size)), 0
        while at < size:
            at += readinto(data[at:])
        values, missing, unreported = marshal.loads(data) if size else ({}, {}, [])
        lost += unreported
        for key in keys:
            context, _, name = key.rpartition(" ")
            try:
                if key in missing:
                    reasons[key] = missing[key]
                elif key in values:
                    namespace_of(context).setdefault(name, _pickle.loads(values[key]))
                elif not size:
                    raise ValueError("its saved form is damaged")
            except Exception as error:
                reasons[key] = str(error)
                lost.append((key, str(error)))
    return lost
