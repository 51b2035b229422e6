"""Keeps the events that watching for saved names raises from the code's own audit hooks."""

import _thread
import sys

from .saved.settings import stand_in_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Hook = Callable[[str, tuple[object, ...]], object]

WATCHERS = frozenset(f"_sealbox.{name}" for name in ("watchers", "askers", "importers", "retype"))

checking: set[int] = set()  # The threads that are looking at a frame here, which is an event too.


def install() -> None:
    real = sys.addaudithook

    def addaudithook(hook: "Hook") -> None:
        real(Filtered(hook))

    sys.addaudithook = stand_in_for(real, addaudithook)


class Filtered:
    def __init__(self, hook: "Hook") -> None:
        self.hook, self.__cantrace__ = hook, getattr(hook, "__cantrace__", False)

    @property
    def __call__(self) -> "Hook":
        """As a property, this leaves no frame between the hook and the code that it audits."""
        if (thread := _thread.get_ident()) in checking:
            return ignore
        checking.add(thread)
        try:
            frame = sys._getframe().f_back
        finally:
            checking.discard(thread)
        return ignore if frame and dict.get(frame.f_globals, "__name__") in WATCHERS else self.hook


def ignore(event: str, arguments: tuple[object, ...]) -> None:
    pass
