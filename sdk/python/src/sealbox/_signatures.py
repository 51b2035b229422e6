"""Describes a function to the code, and calls it with the arguments that the code has chosen."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_TYPES: dict[object, str] = {
    **{str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"},
    **{list: "array", tuple: "array", Sequence: "array", dict: "object", Mapping: "object"},
}


class Function:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"the tool {name!r} is not a function")
        self.name, self._function = name, function
        # What a partial has bound, such as a credential, is not the code's to see or to replace.
        inner = function
        self._bound: set[str] = set()
        while isinstance(inner, functools.partial):
            self._bound |= inner.keywords.keys()
            inner = inner.func
        self.is_async = inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)
        self._description = inspect.getdoc(inner) or ""
        self._signature = _signature_of(function)
        every = self._signature.parameters.values()
        self._is_open = any(each.kind is each.VAR_KEYWORD for each in every)
        named = (each for each in every if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
        self._parameters = {each.name: each for each in named if each.name not in self._bound}

    def describe(self) -> dict[str, Any]:
        parameters = {
            "type": "object",
            "properties": {name: _schema_of(each) for name, each in self._parameters.items()},
            "required": [name for name, each in self._parameters.items() if each.default is each.empty],
            "additionalProperties": self._is_open,
        }
        return {"name": self.name, "description": self._description, "parameters": parameters, "async": self.is_async}

    def __call__(self, arguments: dict[str, Any]) -> Any:
        for name in arguments:
            if name in self._bound or not self._is_open and name not in self._parameters:
                raise TypeError(f"{self.name}() got an unexpected keyword argument {name!r}")
        positional = []
        for name, each in self._parameters.items():
            if each.kind is each.POSITIONAL_ONLY:
                if name not in arguments and each.default is each.empty:
                    raise TypeError(f"{self.name}() is missing the argument {name!r}")
                positional.append(arguments.pop(name, each.default))
        return self._function(*positional, **arguments)


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except Exception:  # An annotation names something that only a type checker imports.
        return inspect.signature(function)


def _schema_of(parameter: inspect.Parameter) -> dict[str, Any]:
    schema = _type_of(parameter.annotation)
    # Any other default stays here, as it may be a credential.
    default = parameter.default
    if default is None or type(default) in (bool, int) or type(default) is float and abs(default) < float("inf"):
        schema["default"] = default
    elif isinstance(default, str) and default in schema.get("enum", ()):
        schema["default"] = default
    return schema


def _type_of(annotation: Any) -> dict[str, Any]:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type_of(parts[0])
    if origin is typing.Literal and all(type(part) is str for part in parts):
        return {"type": "string", "enum": list(parts)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_type_of(part) for part in parts]}
    kind = origin or annotation
    return {"type": _TYPES[kind]} if isinstance(kind, type) and kind in _TYPES else {}
