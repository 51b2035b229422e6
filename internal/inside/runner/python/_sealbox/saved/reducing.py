"""What the modules that take objects apart have in common."""

import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from . import Reduced


class Unsaveable(Exception):
    """Its text says what the thing is, as in "a running generator"."""

    thing: object = None


class Call:
    """Loads as the result of a call."""

    def __init__(self, function: "Callable[..., object]", *arguments: object) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> "Reduced":
        return self.function, self.arguments


def made_then_filled(
    make: "Callable[..., object]", arguments: "tuple[Any, ...]", fill: "Callable[[Any, Any], object]", state: object
) -> "Reduced":
    """The object exists before its state is loaded, so the state may refer back to it."""
    return make, arguments, state, None, None, fill


def part_of(thing: object, test: "Callable[[Any], object]") -> "Any":
    """Return something that a built-in object holds and has no attribute for."""
    return next(part for part in gc.get_referents(thing) if part is not type(thing) and test(part))


def name_of(kind: type) -> str:
    module = getattr(kind, "__module__", "builtins")
    return kind.__qualname__ if module in ("builtins", "__main__") else f"{module}.{kind.__qualname__}"
