"""Compiles code so that it keeps its last expression's value, and runs it."""

import _ast
import _thread
import os
import sys
from _frozen_importlib_external import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

VALUE = "<value>"  # No code can name this.
AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
CO_COROUTINE = 0x80
MAX_LIMIT = 2**31 - 1

get_limit, set_limit = sys.getrecursionlimit, sys.setrecursionlimit
depth = 0
added = 0  # To the code's recursion limit. It is less than depth where the sum would not fit.
in_cells = False
in_context = False  # Whether the last cell named a context, and so wants the forms that contexts.py adds.


def new_main() -> "Any":
    """Return a module that is what __main__ is when Python starts."""
    main = type(sys)("__main__")
    vars(main)["__builtins__"] = sys.modules["builtins"]
    if sys.version_info < (3, 14):
        vars(main)["__annotations__"] = {}
    return main


def new_script_main(path: str) -> "Any":
    main = new_main()
    vars(main).update(__file__=path, __loader__=SourceFileLoader("__main__", path))
    if sys.version_info < (3, 15):
        vars(main)["__cached__"] = None
    return main


def build(source: bytes | str, path: str, flags: int = 0, review: "Any" = None) -> "list[CodeType]":
    """Compile source into pieces that run one after another. Most is one piece."""
    flags |= AWAIT
    try:
        tree: Any = compile(source, path, "exec", flags | _ast.PyCF_ONLY_AST, True)
        if tree.body and type(last := tree.body[-1]) is _ast.Expr and not is_silenced(source, last):
            place: Any = {"lineno": last.lineno, "col_offset": last.col_offset}
            place["end_lineno"], place["end_col_offset"] = last.end_lineno, last.end_col_offset
            tree.body[-1] = _ast.Assign([_ast.Name(VALUE, _ast.Store(), **place)], last.value, **place)
        code: CodeType = compile(tree, path, "exec", flags, True)
        if review and review(tree, code):
            code = compile(tree, path, "exec", flags, True)
    except RecursionError:
        # The compiler itself goes deeper than a tree of objects may.
        return [compile(source, path, "exec", flags, True)]
    if code.co_flags & CO_COROUTINE:
        from . import awaiting

        return awaiting.split(tree, code, flags)
    return [code]


def is_silenced(source: bytes | str, last: "Any") -> bool:
    """In a cell, which is given as text, a semicolon after the last expression hides its value."""
    if isinstance(source, bytes) or ";" not in source:
        return False
    line: bytes = source.encode().splitlines()[last.end_lineno - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


def run(pieces: "list[CodeType]", namespace: "dict[str, Any]") -> object:
    for code in pieces:
        if code.co_flags & CO_COROUTINE:
            from . import awaiting

            awaiting.run(code, namespace)
        else:
            # Python 3.11 would speed a plain call up, and then leave it out of the recursion depth.
            exec(*(code, namespace))
    return namespace.pop(VALUE, None)


def adapt_asyncio(asyncio: object = None) -> None:
    """A cell always has an event loop, as in a notebook."""
    if in_cells and _thread.get_native_id() == os.getpid():
        try:
            from . import awaiting

            awaiting.current_loop()
            awaiting.offer_loop()
        except Exception:
            pass  # The code has broken asyncio, or left no descriptor free. The next cell may mend that.


def give_full_depth(frames: int) -> None:
    """Keep the frames below the code's own from counting towards its recursion limit."""
    global depth
    depth = frames
    setrecursionlimit(getrecursionlimit())
    sys.getrecursionlimit, sys.setrecursionlimit = getrecursionlimit, setrecursionlimit


def getrecursionlimit() -> int:
    """Return the maximum depth of the Python interpreter stack."""
    return get_limit() - added


def setrecursionlimit(limit: int, /) -> None:
    """Set the maximum depth of the Python interpreter stack."""
    global added
    more = min(depth, MAX_LIMIT - limit) if isinstance(limit, int) and 0 < limit <= MAX_LIMIT else 0
    set_limit(limit + more if more else limit)
    added = more
