"""Gives sealbox's own modules the standard library, even if the code has a json.py or a traceback.py of its own."""

import sys

from . import imports
from .imports import top

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

plain_import = __import__
first_entry = ""  # Of the standard library, on sys.path.


def install() -> None:
    global first_entry
    first_entry = sys.path[0]
    # boot.py gives the package built-ins of its own, so the code's imports do not come here.
    globals()["__builtins__"]["__import__"] = import_standard


def import_standard(
    name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
) -> "Any":
    path = sys.path
    if level or top(name) not in sys.stdlib_module_names or first_entry not in path or is_loaded(name):
        return plain_import(name, globals, locals, fromlist, level)
    start = path.index(first_entry)
    shadowed = imports.local_names(path[:start], sys.stdlib_module_names)
    if not shadowed:
        return plain_import(name, globals, locals, fromlist, level)
    before = {each: sys.modules[each] for each in list(sys.modules) if top(each) in shadowed}
    for each in before:
        if not is_loaded(each):
            del sys.modules[each]
    sys.path = path[start:]
    try:
        return plain_import(name, globals, locals, fromlist, level)
    finally:
        sys.path = path
        for each in [each for each in sys.modules if top(each) in shadowed and each not in before]:
            del sys.modules[each]
        sys.modules.update(before)


def is_loaded(name: str) -> bool:
    """Whether sys.modules has the standard module of this name."""
    return name in sys.modules and not imports.is_kept(getattr(sys.modules[name], "__file__", None) or "/")
