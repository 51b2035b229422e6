"""Modules, which are saved by name and imported again."""

import _functools
import _thread
import os
import sys

from .. import imports, streams
from . import alarm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

code_import = sys.modules["builtins"].__import__  # This package's own would prefer the standard library.
folders: dict[str, str] = {}  # Where the code's own modules were found, when the layer being loaded was saved.


def is_own(module: object) -> bool:
    """Whether this is one of the code's own files, and so no library."""
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or file.startswith(imports.INSTALLED):
        return False
    return file.startswith((*imports.KEPT, imports.USER_HOME)) and "/site-packages/" not in file


def own_folders() -> dict[str, str]:
    found = {}
    for name, module in list(sys.modules.items()):
        if "." not in name and type(module) is type(sys) and is_own(module):
            found[name] = os.path.dirname(vars(module)["__file__"].removesuffix("/__init__.py"))
    return found


def describe(module: "Any") -> "tuple[str, list[str]] | None":
    """Return a module's name and the public submodules that have been imported, if an import can bring it back."""
    names = vars(module)
    name = names.get("__name__")
    if type(name) is not str or sys.modules.get(name) is not module:
        return None
    if names.get("__spec__") is None and name != "__main__" and "." not in name:
        return None
    prefix = f"{name}."
    return name, [each for each in list(sys.modules) if each.startswith(prefix) and "._" not in each[len(name) :]]


def load(name: str, submodules: "list[str] | tuple[str, ...]" = ()) -> "Any":
    module = import_module(name)
    for each in submodules:
        if each not in sys.modules:
            try:
                import_module(each)
            except Exception:
                pass  # Another release of the package lacks it.
    return module


def import_module(name: str) -> "Any":
    if sys.modules.get(name) is None:
        # What a module prints as it loads has been seen before.
        with alarm.Paused(), Muted():
            try:
                code_import(name)
            except ModuleNotFoundError as error:
                if error.name != imports.top(name) or (folder := folders.get(imports.top(name))) is None:
                    raise
                # The code has left the folder since, or taken it off the path.
                sys.path.append(folder)
                try:
                    code_import(name)
                finally:
                    sys.path.remove(folder)
    return sys.modules[name]


def find(module: str, path: str) -> "Any":
    found = import_module(module)
    for name in path.split("."):
        found = getattr(found, name)
    return found


def has_name(thing: object, path: object = None) -> bool:
    """Whether an import would find this very function, class or the like under its own name."""
    module, path = getattr(thing, "__module__", None), path or getattr(thing, "__qualname__", None)
    if type(module) is not str or type(path) is not str or module == "__main__":
        return False
    try:
        # A package may give a class the name of a public module that it has yet to import.
        return imports.top(module) in sys.modules and find(module, path) is thing
    except Exception:
        return False


def import_pickle() -> "Any":
    """Return _pickle. It imports functools only for partial, which would take milliseconds."""
    if "_pickle" in sys.modules or "functools" in sys.modules or _thread._count():
        return __import__("_pickle")
    __import__("copyreg")
    sys.modules["functools"] = _functools
    try:
        return __import__("_pickle")
    finally:
        del sys.modules["functools"]


class Muted:
    """Drops what is written to stdout and stderr, unless another thread might be writing."""

    def __enter__(self) -> None:
        self.copies: dict[int, int] = {}
        if _thread._count():
            return
        streams.flush()
        try:
            with open(os.devnull, "wb", buffering=0) as null:
                for fd in (1, 2):
                    self.copies[fd] = os.dup(fd)
                    os.dup2(null.fileno(), fd)
        except OSError:
            pass  # The code has closed one, or left no descriptor free.

    def __exit__(self, *_: object) -> None:
        if self.copies:
            streams.flush()
        for fd, copy in self.copies.items():
            os.dup2(copy, fd)
            os.close(copy)
