"""The source of cells, which is in no file, for tracebacks, inspect and child interpreters."""

import marshal
import os
import sys

from .call import SCRIPTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RECENT = 100  # Older cells are kept only if they define or import something.

cells: dict[str, str] = {}
recent: list[str] = []
line_cache: "Any" = None
written = ""  # The newest cell whose definitions are in a file.


def remember(name: str, text: str) -> None:
    is_new, cells[name] = name not in cells, text
    if line_cache:
        cache(name)
    if is_new and not ("def" in text or "class" in text or "lambda" in text or "import" in text):
        recent.append(name)
        if len(recent) > RECENT:
            cells.pop(oldest := recent.pop(0), None)
            if line_cache:
                line_cache.cache.pop(oldest, None)


def cache(name: str) -> None:
    # Without a time of change, linecache never looks for the file.
    lines = cells[name].replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    line_cache.cache[name] = (len(cells[name]), None, [line + "\n" for line in lines], name)


def adapt_linecache(linecache: "Any") -> None:
    global line_cache
    line_cache = linecache
    for name in cells:
        cache(name)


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
    """Give children of the spawn and forkserver methods a main module, which cells otherwise lack."""
    preparation_data = spawn.get_preparation_data

    def get_preparation_data(name: str) -> "Any":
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
    statements = []
    for text in cells.values():
        for node in syntax.statements(text):
            if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                statements.append(ast.unparse(node))
    constants = {name: value for name, value in vars(sys.modules["__main__"]).items() if is_constant(name, value)}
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


def is_constant(name: str, value: object) -> bool:
    if name.startswith("__") or type(value) not in (int, float, bool, str, bytes, tuple, list, dict, set, frozenset):
        return False
    try:
        return len(marshal.dumps(value)) <= 1 << 16  # type: ignore[arg-type]
    except ValueError:
        return False
