"""Settings: what code changes in its process besides variables. Only changes are saved, each under a key of its own.

A setting's key is "<kind>name", and its saved value is its kind, its name and its value.
"""

import _warnings
import os
import sys

from .. import call, execute, hooks, sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    Change = tuple[str, str, Any]

# options.py has the settings of these. It is told when those of the first row are imported.
WATCHED = ("random", "numpy", "numpy.random", "sqlite3", "sklearn", "mpmath")
LIBRARIES = frozenset((*WATCHED, "logging", "decimal", "locale", "pandas", "matplotlib"))
# A library that changes folder mostly changes back.
MOVERS = ("__main__", "_sealbox.magics", "IPython.core.magics.osm")


class Start:
    """How things stood before any code ran."""

    folder = ""
    environment: dict[bytes, bytes] = {}
    path: list[str] = []
    filters: "list[Any]" = []
    limits: dict[str, int] = {}


moved = False  # Whether the code has called chdir, even if to where it began.
excluded: set[str] = set()  # Keys.
passed_over: "dict[str, Change]" = {}  # Saved settings that did not apply to this call, and will to later ones.
submodules: set[str] = set()  # Those that earlier processes' code imported.


def begin() -> None:
    """Note the settings as they are. Call it once, before the first cell and its env."""
    Start.folder, Start.path, Start.filters = call.working_folder(), list(sys.path), list(warning_filters())
    Start.environment, Start.limits = dict(os.environ._data), limits()  # type: ignore[attr-defined]
    hooks.when_imported(WATCHED, watch)


def watch(name: str) -> None:
    from . import options

    try:
        options.watch(name, sys.modules[name])
    except AttributeError:
        pass  # It is another module of that name.


def exclude(variables: "Iterable[str]", cwd: bool) -> None:
    """Name what the call itself sets, before its code runs. A load leaves those alone, and a save leaves them out."""
    excluded.update(key_of("environ", name) for name in variables)
    if cwd:
        excluded.add("<cwd>")

    def chdir(path: "Any") -> None:
        global moved
        os.chdir(path)
        moved = moved or sys._getframe(1).f_globals.get("__name__") in MOVERS

    real: Any = sys.modules["os"]
    real.chdir = stand_in_for(os.chdir, chdir, "os")
    real.supports_fd.add(chdir)


def stand_in_for(real: "Any", function: "Any", module: str = "", name: str = "") -> "Any":
    """Give a function the name and the signature of the one that it replaces."""
    function.__module__, function.__qualname__ = module or real.__module__, name or real.__qualname__
    function.__name__, function.__doc__, function.__wrapped__ = real.__name__, real.__doc__, real
    return function


def is_key(text: str) -> bool:
    return text.isprintable() and len(text.encode()) <= 255


def key_of(kind: str, name: str) -> str:
    if is_key(key := f"<{kind}>{name}"):
        return key
    digest = int.from_bytes(name.encode(errors="surrogatepass"), "little") % (2**64 - 59)
    return f"<{kind}>{ascii(name)[:100]}{digest:x}"


def changes(whole: bool = False) -> "dict[str, Any]":
    found = {key_of(kind, name): (kind, name, value) for kind, name, value in each_change()}
    for key in excluded & found.keys():
        del found[key]
    return found | passed_over if whole else found


def each_change() -> "Iterator[Change]":
    if (folder := call.working_folder()) != Start.folder or moved:
        yield "cwd", "", folder
    if (environment := os.environ._data) != Start.environment:  # type: ignore[attr-defined]
        for name in dict.fromkeys((*environment, *Start.environment)):
            if environment.get(name) != Start.environment.get(name):
                yield "environ", os.fsdecode(name), os.environ.get(os.fsdecode(name))
    if sys.path != Start.path:
        for entry, place in list_changes(Start.path, sys.path):
            if isinstance(entry, str):  # Imports pass over anything else.
                yield "sys.path", entry, place
    for name, value in limits().items():
        if value != Start.limits[name]:
            yield "limit", name, value
    if (filters := warning_filters()) != Start.filters:
        for entry, place in list_changes(Start.filters, filters):
            yield "warnings", repr(entry), (entry, place)
    for name in imported_submodules():
        yield "import", name, None
    if not LIBRARIES.isdisjoint(sys.modules):
        from . import options

        yield from options.each_change()


def limits() -> dict[str, int]:
    digits = {"int_max_str_digits": sys.get_int_max_str_digits()} if hasattr(sys, "get_int_max_str_digits") else {}
    return {"recursionlimit": execute.getrecursionlimit()} | digits


def warning_filters() -> "Any":
    return getattr(sys.modules.get("warnings"), "filters", _warnings.filters)


def list_changes(before: "list[Any]", now: "list[Any]") -> "Iterator[tuple[Any, int | None]]":
    """Yield each new entry with its index, or with -1 if it follows all the old ones. One that is gone has None."""
    yield from ((entry, None) for entry in before if entry not in now)
    last_old = max((index for index, entry in enumerate(now) if entry in before), default=len(now))
    for index, entry in enumerate(now):
        if now.index(entry) == index and (entry not in before or entry in now[index + 1 :]):
            yield entry, index if index < last_old else -1


def imported_submodules() -> set[str]:
    """After `import xml.dom`, a later `import xml` in another process must still lead to xml.dom."""
    lines = "\n".join(text for text in sources.cells.values() if "import " in text).replace(";", "\n").split("\n")
    words = (word for line in lines if line.lstrip().startswith("import ") for word in line.replace(",", " ").split())
    return submodules | {word for word in words if "." in word and word in sys.modules}
