"""Puts saved settings in force, but for those that this process has set itself."""

import os
import sys

from .. import call, execute
from . import modules, scopes, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .settings import Change


class Settings:
    def __init__(self) -> None:
        self.own = settings.changes()
        self.saved: dict[str, Change] = {}
        self.is_in_scope = scopes.is_in_scope()
        scopes.note_code()
        self.filters: list[tuple[Any, int | None]] = []
        self.limits: dict[str, int] = {}
        # What this process has put at the front of a list stays there.
        self.own_entries = count_leading(sys.path, settings.Start.path)
        self.own_filters = count_leading(settings.warning_filters(), settings.Start.filters)

    def apply(self, key: str, change: "Change") -> None:
        kind, name, value = self.saved[key] = change
        if key in settings.excluded:
            settings.passed_over[key] = change
        elif key in self.own:
            pass
        elif kind == "cwd":
            os.chdir(value)
        elif kind == "environ":
            call.set_variables({name: value})
        elif kind == "sys.path":
            place(sys.path, name, value, self.own_entries)
        elif kind == "limit":
            self.limits[name] = value
        elif kind == "warnings":
            self.filters.append(value)
        elif kind == "import":
            settings.submodules.add(name)
        else:
            from . import options

            options.apply(kind, name, value)

    def finish(self) -> None:
        """These come last. A filter or a limit could make loading fail."""
        for name in settings.submodules:
            if name.partition(".")[0] in sys.modules:
                modules.load("sys", [name])
        if self.filters:
            import warnings

            for entry, index in self.filters:
                place(warnings.filters, entry, index, self.own_filters)
            warnings._filters_mutated()  # type: ignore[attr-defined]
        for name, value in self.limits.items():
            try:
                (execute.setrecursionlimit if name == "recursionlimit" else getattr(sys, f"set_{name}"))(value)
            except (AttributeError, RecursionError):
                pass  # This Python has no such limit, or the code is already deeper.
        if self.is_in_scope and self.saved:
            scopes.loaded = {key: self.saved[key] for key in settings.changes() if key in self.saved}
            scopes.overridden = set(self.own)


def count_leading(now: "list[Any]", before: "list[Any]") -> int:
    return next((index for index, entry in enumerate(now) if entry in before), 0)


def place(entries: "Any", entry: object, index: int | None, skipped: int) -> None:
    """Undo settings.list_changes for one entry."""
    if index is None:
        entries[:] = [each for each in entries if each != entry]
    elif index < 0:
        entries += [entry] * (entry not in entries)
    elif entry not in entries[: index + skipped + 1]:
        entries.insert(index + skipped, entry)
