"""Functions that no import can bring back, with their closures and their cells' source."""

import builtins
import marshal
import sys
from _frozen_importlib_external import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType, MethodType

from .. import execute, sources
from . import modules
from .reducing import Call, Unsaveable, made_then_filled, part_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from . import Namespace, Reduced
    from .reducers import Reducers

PYTHON = (f"{sys.version_info[0]}.{sys.version_info[1]}", MAGIC_NUMBER)
ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")
FUTURE_ANNOTATIONS = 0x1000000
TOOL_FILE = "<sealbox>/tool"  # As in tools/functions.py.


def reduce_function(function: "Any", reducers: "Reducers") -> "Any":
    if function.__code__.co_filename == TOOL_FILE:
        raise Unsaveable("one of a call's tools")
    scope = function.__globals__
    if id(scope) not in reducers.namespaces:
        if modules.has_name(function):
            return NotImplemented
        module = sys.modules.get(scope.get("__name__"))
        if getattr(module, "__dict__", None) is scope:
            scope = Call(vars, module)
    state = {name: getattr(function, name) for name in ATTRIBUTES}
    state["__type_params__"] = getattr(function, "__type_params__", None) or None
    # From Python 3.14 annotations are computed when they are asked for, which may fail until then.
    if annotate := getattr(function, "__annotate__", None):
        state["__annotate__"] = annotate
    else:
        state["__annotations__"] = function.__annotations__ or None
    return made_then_filled(make_function, (function.__code__, scope, function.__closure__), fill_function, state)


def make_function(code: CodeType, scope: "Namespace", closure: "tuple[CellType, ...] | None") -> FunctionType:
    # Globals that are still being loaded would otherwise get this package's built-ins.
    dict.setdefault(scope, "__builtins__", vars(builtins))
    return FunctionType(code, scope, None, None, closure)


def fill_function(function: FunctionType, state: "dict[str, Any]") -> None:
    for name, value in state.items():
        if value is not None:
            setattr(function, name, value)


def reduce_cell(cell: CellType, reducers: "Reducers") -> "Reduced":
    try:
        contents = cell.cell_contents
    except ValueError:
        return make_cell, ()
    if id(contents) in reducers.class_dicts:
        contents = Call(dict_of_class, reducers.class_dicts[id(contents)])
    return made_then_filled(make_cell, (), fill_cell, (contents,))


def make_cell() -> CellType:
    return CellType()


def fill_cell(cell: CellType, state: tuple[object]) -> None:
    cell.cell_contents = state[0]


def dict_of_class(kind: type) -> "Namespace":
    """Return a class's own dictionary, in which its annotations look names up."""
    found: Namespace = part_of(vars(kind), lambda part: type(part) is dict)
    return found


def reduce_code(code: CodeType, reducers: "Reducers") -> "Reduced":
    place = (code.co_name, code.co_firstlineno, code.co_freevars, code.co_flags & FUTURE_ANNOTATIONS)
    return make_code, (PYTHON, marshal.dumps(code), code.co_filename, sources.cells.get(code.co_filename), place)


def make_code(python: tuple[str, bytes], data: bytes, file: str, source: str | None, place: "Any") -> CodeType:
    if source is not None:
        remember_cell(file, source)
    if python == PYTHON:
        code: CodeType = marshal.loads(data)
        return code
    # Another release's bytecode would crash this one.
    cell = compile(source or "", file, "exec", place[3] | execute.AWAIT, dont_inherit=True)
    found = [each for each in nested(cell) if (each.co_name, each.co_firstlineno, each.co_freevars) == place[:3]]
    if len(found) != 1:
        raise RuntimeError(f"its code is for Python {python[0]}, and this is {PYTHON[0]}")
    return found[0]


def nested(code: CodeType) -> "Iterator[CodeType]":
    for each in code.co_consts:
        if type(each) is CodeType:
            yield each
            yield from nested(each)


def remember_cell(name: str, source: str) -> None:
    if name not in sources.cells:
        sources.remember(name, source)
        # Cells are listed oldest first. Their names differ only in a number.
        for each in sorted(sources.cells, key=lambda each: (len(each), each)):
            sources.cells[each] = sources.cells.pop(each)


def reduce_method(method: "Any", reducers: "Reducers") -> "Reduced":
    function, owner = method.__func__, method.__self__
    is_cells = id(getattr(function, "__globals__", None)) in reducers.namespaces
    if not is_cells and getattr(owner, getattr(function, "__name__", ""), None) == method:
        return getattr, (owner, function.__name__)
    return make_method, (function, owner)


def make_method(function: "Any", owner: object) -> MethodType:
    return MethodType(function, owner)


def reduce_cache(cached: "Any", reducers: "Reducers") -> "Reduced | None":
    if modules.has_name(cached):
        return None
    options = cached.cache_parameters()
    state = {name: value for name, value in vars(cached).items() if name != "cache_parameters"}
    return make_cache, (cached.__wrapped__, options["maxsize"], options["typed"]), state


def make_cache(function: "Any", size: int | None, typed: bool) -> object:
    import functools

    return functools.lru_cache(size, typed)(function)
