"""Exceptions, as they cross. Whatever was raised, what arrives is an ordinary Exception."""

import builtins
import sys

from .kinds import exactly, require

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# StopIteration would end a loop of the tests' in silence, so handles.py has another way to end an iterator.
BUILT_IN = {
    cls.__name__: cls
    for cls in vars(builtins).values()
    if isinstance(cls, type)
    and issubclass(cls, Exception)
    and cls.__module__ == "builtins"
    and cls.__name__ not in ("StopIteration", "StopAsyncIteration", "ExceptionGroup")
}
# The exceptions of these modules keep their class too. None steers a test, as unittest's SkipTest would.
LIBRARIES = (
    "_csv", "_queue", "binascii", "configparser", "dataclasses", "decimal", "graphlib", "io", "ipaddress",
    "json.decoder", "numpy.linalg", "queue", "re", "sqlite3", "statistics", "struct", "subprocess", "zipfile", "zlib",
)  # fmt: skip
TEXT = "<text>"  # No code can name this attribute.


def is_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def is_built_in(cls: type) -> bool:
    return BUILT_IN.get(cls.__name__) is cls


def is_of_library(cls: type) -> bool:
    return cls.__module__ in LIBRARIES and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls


def of_library(module: str, name: str) -> "Any":
    require(module in LIBRARIES, "an exception is of no known library")
    __import__(module)
    cls = vars(sys.modules[module])[name]
    require(is_class(cls) and is_of_library(cls), "a library has no such exception")
    return cls


def parent_of(cls: type) -> type:
    return next((base for base in cls.__mro__[1:] if issubclass(base, Exception)), Exception)


def new_class(name: str, parent: "Any") -> type:
    if not (isinstance(parent, type) and issubclass(parent, Exception)):
        raise TypeError("an exception's class has a parent that is none")
    return type(name[:200], (parent,), {"__module__": "solution", "__str__": text_of})


def text_of(error: Exception) -> str:
    return str(vars(error)[TEXT]) if TEXT in vars(error) else Exception.__str__(error)


def describe(error: BaseException) -> "list[Any]":
    cls = type(error)
    attributes = {name: value for name, value in vars(error).items() if not name.startswith(("_", "<"))}
    # An OSError keeps its file's name out of args.
    args = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
    return [cls.__name__ if is_built_in(cls) else cls, args, str(error), attributes]


def rebuild(parts: "list[Any]") -> Exception:
    named, args, text, attributes = exactly(parts, (str, type), tuple, str, dict)
    cls = BUILT_IN[named] if type(named) is str else named
    if not issubclass(cls, Exception):
        raise TypeError("what was raised is no exception")
    if issubclass(cls, StopIteration | StopAsyncIteration):  # This side's own, which a callback once raised.
        cls = RuntimeError
    try:
        error: Exception = cls(*args)
    except TypeError:
        error = cls.__new__(cls)
        error.args = args
    for name, value in attributes.items():
        if type(name) is str and not name.startswith("_") and not hasattr(cls, name):
            vars(error)[name] = value
    vars(error)[TEXT] = text
    return error


def has_crossed(error: BaseException) -> bool:
    return TEXT in vars(error)
