"""Preloads libraries in the zygote, and records what each module imports."""

import _thread
import builtins
import os
import sys
import time

from . import blas, exercises, hidden, imports, pages, paths, renewals
from .call import WORKSPACE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

ARROW_ALLOCATOR = "JE_ARROW_MALLOC_CONF"

real_import = builtins.__import__

variables: dict[str, str] = {}  # As they were before any library was loaded.


class RecordingFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        hidden.searched_names.add(imports.top(name))


def preload(names: list[str], keeps: bool) -> None:
    """Import and hide the named modules. With `keeps`, also prepare for cells and for large libraries."""
    if keeps:
        from . import cell, formats  # noqa: F401 - so that no guest has to load them

    variables.update(os.environ)
    arenas = pages.reserve() if keeps else []
    hidden.install()
    sys.meta_path.insert(0, recording_finder := RecordingFinder())
    builtins.__import__ = recording_import
    # pandas imports pyarrow, whose allocator would start a thread that no fork has.
    os.putenv(ARROW_ALLOCATOR, "background_thread:false")
    for name in dict.fromkeys(step for asked in names for step in with_prerequisites(asked)):
        load(name)
    os.unsetenv(ARROW_ALLOCATOR)
    builtins.__import__ = real_import
    if keeps and "pickle" in hidden.modules:
        preload_saved_form()
    sys.meta_path.remove(recording_finder)
    hidden.searched_names.update(paths.own_modules)
    blas.prepare()
    hidden.renewals.update((name, renew) for name, renew in renewals.RENEWALS.items() if name in hidden.modules)
    # Matplotlib starts a timer while it lists fonts.
    deadline = time.monotonic() + 5
    while _thread._count() and time.monotonic() < deadline:
        time.sleep(0.001)
    del arenas


def preload_saved_form() -> None:
    """Load the parts that need no more than pickle does, and hide again what they import."""
    from .saved import functions, generators, instances, options, pickling, saving, unpickling  # noqa: F401

    hidden.hide()


def rehearse() -> None:
    """In a guest, copy the pages that the commonest use of a library touches."""
    if batch := hidden.libraries.get("pandas"):
        batch.reveal()
        try:
            exercises.sum_a_column(hidden.modules["pandas"])
        except Exception:
            pass  # It is broken, and a guest that uses it will be told why.
        hidden.hide()
        sys.path.insert(0, WORKSPACE)
        hidden.is_shadowed("pandas")
        imports.local_names(sys.path, hidden.searched_names)
        del sys.path[0]
        imports.forget_listings()


def with_prerequisites(name: str) -> tuple[str, ...]:
    return ("matplotlib", "matplotlib.pyplot", name) if imports.top(name) == "matplotlib" else (name,)


def load(name: str) -> None:
    before = set(sys.modules)
    try:
        recording_import(name)
        if name in exercises.EXERCISES:
            exercises.EXERCISES[name](sys.modules[name])
    except Exception:
        pass  # It is absent or broken. A guest that imports it will be told why.
    hidden.hide_library(name, [each for each in sys.modules if each not in before and imports.top(each) != "_sealbox"])


def recording_import(
    name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
) -> "Any":
    count = len(sys.modules)
    module = real_import(name, globals, locals, fromlist, level)
    if level:
        name = ".".join(filter(None, (globals["__package__"].rsplit(".", level - 1)[0], name)))
    parts = [part for item in fromlist or () if (part := f"{name}.{item}") in sys.modules]
    if importer := loading_module(sys._getframe(1)):
        hidden.needs.setdefault(importer, set()).update((name, *parts))
    if len(sys.modules) > count:
        # Some modules arrive by no import statement, as typing.io does.
        arrived = list(sys.modules)[count:]
        for target in {name, *parts}.intersection(arrived):
            hidden.needs.setdefault(target, set()).update(arrived[: arrived.index(target)])
    return module


def loading_module(frame: "FrameType | None") -> str | None:
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals.get("__name__") if frame else None
