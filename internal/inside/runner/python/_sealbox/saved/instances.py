"""Instances of classes that say nothing of how they are pickled.

Pickle would call their __new__, __getattr__, __setitem__ or __hash__ before they have their attributes.
Here they are made and filled by their built-in base alone.
"""

import sys
import types

from . import modules
from .classes import has_native_methods, is_written_in_python
from .reducing import Call, Unsaveable, made_then_filled, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from . import Reduced
    from .reducers import Reducers

PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
NEW_ARGUMENTS = ("__getnewargs__", "__getnewargs_ex__")
CALLED_TOO_EARLY = ("__new__", "__getattr__", "__getattribute__", "__setattr__", "__hash__")
SCALARS = (str, int, float, bool, bytes, type(None))
# How to read the value of each base that cannot change.
VALUES: "dict[str, Callable[[Any], object]]" = {
    "int": int.__int__,
    "float": float.__float__,
    "complex": lambda number: complex(*complex.__getnewargs__(number)),  # type: ignore[attr-defined]
    "str": str.__str__,
    "bytes": lambda data: bytes.__getnewargs__(data)[0],
    "tuple": lambda items: tuple(tuple.__iter__(items)),
    "frozenset": lambda items: list(frozenset.__iter__(items)),
}
MAPPINGS = ("dict", "collections.OrderedDict", "collections.defaultdict")
COLLECTIONS = ("list", "set", "collections.deque")
# What exceptions hold outside their dictionaries.
FIELDS = {"NameError": ("name",), "AttributeError": ("name",), "SystemExit": ("code",), "StopIteration": ("value",)}


def defines(kind: type, names: "Iterable[str]") -> bool:
    """Whether a class or a base has one of these methods, other than that of object or a built-in container."""
    own = (each for each in kind.__mro__ if not is_plain_base(each))
    return any(vars(each).get(name) is not None for each in own for name in names)


def is_plain_base(kind: type) -> bool:
    name = name_of(kind)
    return not is_written_in_python(kind) and (kind is object or name in (*VALUES, *MAPPINGS, *COLLECTIONS))


def python_classes(kind: type) -> "Iterable[type]":
    return filter(is_written_in_python, kind.__mro__)


def built_in_base(kind: "Any") -> "Any":
    while is_written_in_python(kind):
        kind = kind.__base__
    return kind


def reducer_for(kind: type, reducers: "Reducers") -> "Callable[[Any], Any] | None":
    """Return how to take an instance apart, or None to leave that to its class."""
    base = built_in_base(kind)
    if base is kind or not is_plain_base(base):
        return None
    is_cells = not modules.has_name(kind)
    if is_cells and issubclass(kind, getattr(sys.modules.get("enum"), "Enum", ())):
        return lambda member: reduce_directly(member, reducers)
    # A library's __new__ may keep a register of its instances.
    needs_new = defines(kind, NEW_ARGUMENTS) or has_bare_new(kind) and not defines(kind, ["__getattr__"])
    if defines(kind, PICKLING) or needs_new and not is_cells:
        return None
    if any(map(has_native_methods, python_classes(kind))):
        return None  # It may hold more than its attributes.
    if base is object and not defines(kind, CALLED_TOO_EARLY):
        return lambda thing: reduce_directly(thing, reducers) if reducers.flat else reducers.reduce_itself(thing)
    return lambda thing: reduce_directly(thing, reducers)


def has_bare_new(kind: type) -> bool:
    """Whether a class has its own __new__ that pickle can call with no arguments. ExcelWriter needs a path."""
    new: Any = kind.__new__
    if type(new) is types.FunctionType and new.__code__.co_argcount - len(new.__defaults__ or ()) > 1:
        return False
    return defines(kind, ["__new__"])


def reduce_directly(thing: "Any", reducers: "Reducers") -> "Reduced":
    kind = type(thing)
    base = built_in_base(kind)
    if not is_plain_base(base) or base is kind:
        raise Unsaveable(f"an object of type {name_of(kind)}")
    name = name_of(base)
    value = (VALUES[name](thing),) if name in VALUES else ()
    items: Any = None
    if name in MAPPINGS:
        items = list(base.items(thing)), getattr(base, "default_factory", None) and thing.default_factory
    elif name in COLLECTIONS:
        items = list(base.__iter__(thing)), getattr(base, "maxlen", None) and thing.maxlen
    attributes, slots = attributes_of(thing)
    # In a cycle it may be put in a set before it is filled. These are what a hash is mostly made from.
    early = (scalars(attributes or {}), scalars(slots)) if defines(kind, ["__hash__"]) else None
    state = (attributes, slots, items)
    if reducers.flat:
        reducers.unfilled.append(Call(fill, thing, state))
        return make, (kind, value, early)
    return made_then_filled(make, (kind, value, early), fill, state)


def attributes_of(thing: object) -> "tuple[dict[str, Any] | None, dict[Any, Any]]":
    """Return an object's dictionary, and its slots by their names."""
    slots = {}
    for kind in type(thing).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(slot) is types.MemberDescriptorType and name not in slots:
                try:
                    slots[name] = slot.__get__(thing)
                except AttributeError:
                    pass  # It is empty.
    return object.__getattribute__(thing, "__dict__") if type(thing).__dictoffset__ else None, slots


def scalars(attributes: "dict[str, Any]") -> "dict[str, Any]":
    def is_scalar(value: "Any") -> bool:
        return type(value) in SCALARS or type(value) is tuple and all(map(is_scalar, value))

    return {name: value for name, value in attributes.items() if is_scalar(value)}


def make(kind: type, value: tuple[object, ...], early: "Any") -> object:
    thing = built_in_base(kind).__new__(kind, *value)
    if early:
        set_attributes(thing, early[0] or None, early[1])
    return thing


def fill(thing: "Any", state: "Any") -> object:
    attributes, slots, items = state
    set_attributes(thing, attributes, slots)
    if items:
        base = built_in_base(type(thing))
        contents, option = items
        if name_of(base) == "collections.deque":
            base.__init__(thing, contents, option)
        elif name_of(base) in COLLECTIONS:
            base.__init__(thing, contents)
        else:
            for key, value in contents:
                base.__setitem__(thing, key, value)
            if option is not None:
                base.default_factory.__set__(thing, option)
    return thing


def set_attributes(thing: object, attributes: "dict[str, Any] | None", slots: "dict[str, Any]") -> None:
    if attributes is not None:
        # The very dictionary, as it may be shared, or be the object itself.
        descriptor_of(type(thing), "__dict__").__set__(thing, attributes)
    for name, value in slots.items():
        descriptor_of(type(thing), name).__set__(thing, value)


def descriptor_of(kind: type, name: str) -> "Any":
    """Return Python's own way to an attribute, which no property of a subclass hides."""
    found = (vars(each).get(name) for each in kind.__mro__)
    return next(each for each in found if type(each) in (types.GetSetDescriptorType, types.MemberDescriptorType))


def reduce_exception(error: BaseException, reducers: "Reducers") -> "Reduced | None":
    """Pickle would call the class with the exception's args, which are often not what its __init__ takes."""
    kind = type(error)
    base = built_in_base(kind)
    if base.__module__ != "builtins" or any(name in vars(each) for each in python_classes(kind) for name in PICKLING):
        return None
    _, arguments, *rest = base.__reduce__(error)
    names = ("args", "__cause__", "__context__", "__suppress_context__", *FIELDS.get(base.__name__, ()))
    state = attributes_of(error)[1] | (rest[0] or {} if rest else {}) | {name: getattr(error, name) for name in names}
    if isinstance(error, AttributeError):
        state.pop("obj", None)  # It is whatever lacked the attribute.
    if hasattr(base, "exceptions"):
        arguments = (error.message, error.exceptions)  # type: ignore[attr-defined]
    return made_then_filled(make_exception, (kind, arguments), fill_exception, state)


def make_exception(kind: type, arguments: tuple[object, ...]) -> object:
    base = built_in_base(kind)
    base.__init__(error := base.__new__(kind, *arguments), *arguments)
    return error


def fill_exception(error: BaseException, state: dict[str, object]) -> None:
    for name, value in state.items():
        BaseException.__setattr__(error, name, value)
