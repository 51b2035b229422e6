"""%autoreload, for an environment without IPython."""

import contextlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any

from . import errors, streams

LIBRARIES = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")

stamps: dict[str, tuple[int, int]] = {}  # Each source's time of change and size, when it was loaded.
replaced: dict[tuple[str, str], list[Any]] = {}  # The older functions and classes of each module and name.


@contextlib.contextmanager
def around_cell(text: str) -> Iterator[None]:
    reload_changed()
    try:
        yield
    finally:
        note_new()


def sources() -> Iterator[tuple[ModuleType, str, tuple[int, int]]]:
    for module in list(sys.modules.values()):
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(path, str) and path.endswith(".py") and not path.startswith(LIBRARIES):
            try:
                status = os.stat(path)
            except OSError:
                continue
            yield module, path, (status.st_mtime_ns, status.st_size)


def note_new() -> None:
    for _, path, stamp in sources():
        stamps.setdefault(path, stamp)


def reload_changed() -> None:
    for module, path, stamp in sources():
        if stamps.setdefault(path, stamp) != stamp:
            stamps[path] = stamp
            try:
                reload(module, path)
            except Exception as error:
                errors.strip(error)
                streams.write_error(f"[autoreload of {module.__name__} failed: {errors.formatted(error)}]\n")


def reload(module: ModuleType, path: str) -> None:
    before = dict(vars(module))
    # Bytecode could hide an edit that was made within the same second.
    loader = SourceFileLoader(module.__name__, path)
    exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    for name, old in before.items():
        new = vars(module).get(name)
        if old is not new and isinstance(old, FunctionType | type) and old.__module__ == module.__name__:
            (olds := replaced.setdefault((path, name), [])).append(old)
            for each in olds:
                update(each, new)


def update(old: Any, new: Any) -> None:
    """Make a function or class that cells still hold behave as its new version does."""
    if isinstance(old, FunctionType) and isinstance(new, FunctionType):
        with contextlib.suppress(ValueError):  # Its closure has another size.
            old.__code__, old.__defaults__, old.__kwdefaults__ = new.__code__, new.__defaults__, new.__kwdefaults__
        update(getattr(old, "__wrapped__", None), getattr(new, "__wrapped__", None))
    elif isinstance(old, type) and isinstance(new, type):
        for name, member in vars(new).items():
            if isinstance(member, FunctionType) and isinstance(vars(old).get(name), FunctionType):
                update(vars(old)[name], member)
            elif not name.startswith("__") or isinstance(member, FunctionType):
                with contextlib.suppress(AttributeError, TypeError):
                    setattr(old, name, member)
