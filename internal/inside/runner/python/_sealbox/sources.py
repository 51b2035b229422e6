"""The source of cells, which is in no file, for tracebacks, inspect and child interpreters."""

import marshal
import os
import sys

from . import script_file
from .files import SCRIPTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

RECENT = 100  # Older cells are kept only if they may have defined or imported something.
DEFINING_KEYWORDS = ("def", "class", "lambda", "for", "import")  # A keyword has no other spelling.

cells: dict[str, str] = {}
recent: list[str] = []
line_cache: "Any" = None
written = ""  # The newest cell whose definitions are in a file.


def remember(name: str, text: str) -> None:
    is_new, cells[name] = name not in cells, text
    if line_cache:
        cache(name, text)
    if is_new and not any(map(text.__contains__, DEFINING_KEYWORDS)):
        recent.append(name)
        if len(recent) > RECENT:
            cells.pop(oldest := recent.pop(0), None)
            if line_cache:
                line_cache.cache.pop(oldest, None)


def cache(name: str, text: str) -> None:
    # Without a time of change, linecache never looks for the file.
    lines = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    line_cache.cache[name] = (len(text), None, [line + "\n" for line in lines], name)


def adapt_linecache(linecache: "Any") -> None:
    global line_cache
    line_cache = linecache
    for name, text in cells.items():
        cache(name, text)
    update = linecache.updatecache

    def updatecache(filename: str, module_globals: object = None) -> "Any":
        """Read a script from its saved copy, so that a warning or a traceback makes no file in the working folder."""
        if not script_file.saved or filename != script_file.shown:
            return update(filename, module_globals)
        linecache.cache[filename] = (0, None, lines := update(script_file.saved), filename)
        return lines

    linecache.updatecache = updatecache


def cell_of_class(name: str) -> str | None:
    """Return the last cell that defines a class of this name."""
    if not cells:
        return None
    import ast

    from . import syntax

    for cell, text in reversed(cells.items()):
        nodes = (node for statement in syntax.statements(text) for node in ast.walk(statement))
        if any(isinstance(node, ast.ClassDef) and node.name == name for node in nodes):
            return cell
    return None


def adapt_spawn(spawn: "Any") -> None:
    """Give children of the spawn and forkserver methods a main module: a script's file, or the cells' definitions."""
    preparation_data = spawn.get_preparation_data

    def get_preparation_data(name: str) -> "Any":
        script_file.make()
        data = preparation_data(name)
        if cells and "init_main_from_path" not in data and "init_main_from_name" not in data:
            data["init_main_from_path"] = write_definitions()
        return data

    spawn.get_preparation_data = get_preparation_data


def write_definitions() -> str:
    """Write the cells' imports, functions, classes and constants as a module, and return its path."""
    global written
    import ast

    from . import syntax

    path, newest = f"{SCRIPTS}/cells.py", next(reversed(cells))
    if written == newest:
        return path
    variables = vars(sys.modules["__main__"])
    # The cells that imported these may have run in an earlier process.
    statements = [statement for name, value in variables.items() if (statement := import_of(name, value))]
    for text in cells.values():
        for node in syntax.statements(text):
            if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                statements.append(ast.unparse(node))
    constants = {name: value for name, value in variables.items() if is_constant(name, value)}
    # A statement that failed in its cell, or that needs what is not here, must not stop the others.
    module = (
        f"globals().update(__import__('marshal').loads({marshal.dumps(constants)!r}))\n"
        f"for _statement in {statements!r}:\n"
        "    try:\n"
        "        exec(_statement)\n"
        "    except Exception:\n"
        "        pass\n"
    )
    with open(f"{path}.new", "w", encoding="utf-8") as file:
        file.write(module)
    os.replace(f"{path}.new", path)
    written = newest
    return path


def import_of(name: str, value: "Any") -> str:
    if type(value) is type(sys):
        return f"import {value.__name__} as {name}"
    if callable(value) and getattr(value, "__module__", None) not in (None, "__main__", "_sealbox.notebook"):
        return f"from {value.__module__} import {getattr(value, '__qualname__', '')} as {name}"
    return ""


def is_constant(name: str, value: object) -> bool:
    if name.startswith("__") or type(value) not in (int, float, bool, str, bytes, tuple, list, dict, set, frozenset):
        return False
    try:
        return len(marshal.dumps(value)) <= 1 << 16  # type: ignore[arg-type]
    except ValueError:
        return False


def is_ours(frame: "FrameType") -> bool:
    return frame.f_code.co_filename.startswith("<sealbox>")
