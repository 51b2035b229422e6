"""Makes a real function of a tool, so that Python itself binds its arguments and shows its signature."""

import keyword

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .line import Line

FILE = "<sealbox>/tool"  # saved/functions.py knows a tool by this.
TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict, "null": None}


class Default:
    """Stands for an argument that is left out, and so is not sent. It shows what the tool will then use."""

    def __init__(self, schema: "dict[str, Any]") -> None:
        self.value = schema.get("default", ...)

    def __repr__(self) -> str:
        return "..." if self.value is ... else repr(self.value)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == other)


def function_for(tool: "dict[str, Any]", line: "Line") -> "Any":
    name, schema = tool["name"], tool.get("parameters") or {}
    required = schema.get("required") or []
    # A schema may also be true or false.
    declared = {key: as_dict(each) for key, each in (schema.get("properties") or {}).items()}
    properties = declared | {key: {} for key in required if key not in declared}
    # Only these names become source code. The others can be given with **.
    named = {key: each for key, each in properties.items() if is_parameter(key)}
    is_open = schema.get("additionalProperties", schema.get("properties") is None) is not False
    rest = unused("more", named) if is_open or len(named) < len(properties) else ""
    defaults = {key: Default(each) for key, each in named.items() if key not in required}

    def call(given: "dict[str, object]") -> object:
        arguments = {key: value for key, value in given.items() if type(value) is not Default}
        return (line.call_async if tool.get("async") else line.call)(name, arguments)

    scope: dict[str, Any] = {"__name__": "__main__", "defaults": defaults, (caller := unused("call", named)): call}
    exec(compile(source(list(named), defaults, rest, caller, bool(tool.get("async"))), FILE, "exec"), scope)
    function = scope["tool"]
    function.__name__ = function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_name=name)
    function.__doc__ = docstring(tool.get("description", ""), properties)
    function.__annotations__ = {key: kind for key, each in named.items() if (kind := annotation(each))}
    return function


def as_dict(schema: object) -> "dict[str, Any]":
    return schema if isinstance(schema, dict) else {}


def is_parameter(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name != "__debug__"


def unused(name: str, taken: "dict[str, Any]") -> str:
    while name in taken:
        name += "_"
    return name


def source(names: list[str], defaults: "dict[str, Default]", rest: str, caller: str, is_async: bool) -> str:
    parameters = [f"{name}=defaults[{name!r}]" if name in defaults else name for name in names]
    # A required parameter can follow an optional one only as a keyword.
    for at in range(1, len(names)):
        if names[at - 1] in defaults and names[at] not in defaults:
            parameters.insert(at, "*")
            break
    more = [f"**{rest}"] if rest else []
    given = ", ".join([*(f"{name!r}: {name}" for name in names), *more])
    head, wait = ("async def", "await ") if is_async else ("def", "")
    return f"{head} tool({', '.join(parameters + more)}): return {wait}{caller}({{{given}}})"


def annotation(schema: "dict[str, Any]") -> "Any":
    """Return the type that a schema allows, or None if that is not plain."""
    choices = schema.get("anyOf", [schema])
    names: list[Any] = [as_dict(choice).get("type") for choice in choices] if isinstance(choices, list) else []
    names = [name for each in names for name in (each if isinstance(each, list) else [each])]
    if not names or not all(isinstance(name, str) and name in TYPES for name in names):
        return None
    union: Any = TYPES[names[0]] or type(None)
    for name in names[1:]:
        union |= TYPES[name]
    return union


def docstring(description: str, properties: "dict[str, dict[str, Any]]") -> str | None:
    notes = [f"{name}: {each['description']}" for name, each in properties.items() if each.get("description")]
    return "\n\n".join(filter(None, [description, "\n".join(notes)])) or None
