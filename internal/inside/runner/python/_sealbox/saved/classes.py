"""Classes that no import can bring back.

A class is rebuilt from what it holds now. Its metaclass, its decorators and its bases' __init_subclass__
have done their work already, and do not run again.
"""

import _abc
import copyreg
import sys
import types
from abc import ABCMeta

from .. import sources
from . import functions, modules
from .reducing import Call, Unsaveable, made_then_filled, name_of, part_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Reduced
    from .reducers import Reducers

HEAP_TYPE, IMMUTABLE_TYPE = 1 << 9, 1 << 8
MADE_WITH_THE_CLASS = (types.MemberDescriptorType, types.GetSetDescriptorType)
METHODS = (types.FunctionType, classmethod, staticmethod, property)
NATIVE_METHODS = (types.BuiltinFunctionType, types.WrapperDescriptorType, types.MethodDescriptorType)
CACHES = ("_abc_impl", "__slotnames__")


def is_written_in_python(kind: type) -> bool:
    """An extension's class may pass for one. has_native_methods tells."""
    return kind.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE


def has_native_methods(kind: type) -> bool:
    methods = (each for each in vars(kind).values() if type(each) in NATIVE_METHODS)
    return any(getattr(each, "__objclass__", getattr(each, "__self__", None)) is kind for each in methods)


def reduce_class(kind: "Any", reducers: "Reducers") -> "Any":
    if modules.has_name(kind):
        return NotImplemented
    if type(kind) in copyreg.dispatch_table:
        return None
    if not is_written_in_python(kind) or has_native_methods(kind):
        for name, value in vars(types).items():
            if value is kind:
                return modules.find, ("types", name)
        raise Unsaveable(f"the built-in class {name_of(kind)}")
    attributes = dict(vars(kind))
    reducers.class_dicts[id(functions.dict_of_class(kind))] = kind
    first = {name: attributes.pop(name) for name in ("__module__", "__slots__") if name in attributes}
    first["__qualname__"] = kind.__qualname__
    # Instances among its attributes need its methods in order to load.
    steps = [
        Call(set_attribute, kind, name, value)
        for name, value in sorted(attributes.items(), key=lambda item: not issubclass(type(item[1]), METHODS))
        if name not in CACHES and not (type(value) in MADE_WITH_THE_CLASS and value.__objclass__ in (kind, object))
    ]
    if isinstance(kind, ABCMeta):
        registered = (reference() for reference in _abc._get_dump(kind)[0])
        steps += [Call(ABCMeta.register, kind, each) for each in registered if each is not None]
    if kind.__module__ == "__main__":
        defining = [each for each in sources.cells.items() if f"class {kind.__name__}" in each[1]]
        steps += [Call(functions.remember_cell, *each) for each in defining[-1:]]
    arguments = (functions.PYTHON[0], type(kind), kind.__name__, kind.__bases__, first)
    return made_then_filled(make_class, arguments, finish_class, (steps, list(vars(kind))))


def make_class(python: str, meta: "Any", name: str, bases: tuple[type, ...], first: "dict[str, Any]") -> type:
    if python != functions.PYTHON[0] and meta not in (type, ABCMeta):
        # What an enum or the like holds differs from one release to the next.
        raise RuntimeError(f"its class {name} was made by Python {python}, and this is {functions.PYTHON[0]}")
    ancestors = {id(each): each for base in bases for each in base.__mro__ if is_written_in_python(each)}.values()
    hooks = [(each, vars(each)["__init_subclass__"]) for each in ancestors if "__init_subclass__" in vars(each)]
    try:
        for each, _ in hooks:
            type.__delattr__(each, "__init_subclass__")
        kind: type = type.__new__(meta, name, bases, first)
    finally:
        for each, hook in hooks:
            type.__setattr__(each, "__init_subclass__", hook)
    if isinstance(kind, ABCMeta):
        _abc._abc_init(kind)
    return kind


def set_attribute(kind: type, name: str, value: object) -> type:
    try:
        type.__setattr__(kind, name, value)
    except AttributeError:  # Its metaclass has a property of that name.
        functions.dict_of_class(kind)[name] = value
        type.__setattr__(kind, "__module__", kind.__module__)  # This drops what Python has cached about the class.
    return kind


def finish_class(kind: type, state: tuple[object, list[str]]) -> None:
    """Loading the steps has set the attributes. This puts them back in their order."""
    attributes = functions.dict_of_class(kind)
    for name in state[1]:
        if name in attributes:
            attributes[name] = attributes.pop(name)


def reduce_abc_data(data: object, reducers: "Reducers") -> "Reduced":
    return tuple, ()  # Only a method's copy of its class's dictionary leads here, and has no use for it.


def reduce_property(thing: "Any", reducers: "Reducers") -> "Reduced":
    parts = (thing.fget, thing.fset, thing.fdel, thing.__doc__)
    return make_descriptor, (type(thing), property, parts), getattr(thing, "__dict__", None)


def reduce_wrapper(thing: "Any", reducers: "Reducers") -> "Reduced":
    base = classmethod if isinstance(thing, classmethod) else staticmethod
    return make_descriptor, (type(thing), base, (thing.__func__,)), vars(thing)


def make_descriptor(kind: type, base: "Any", parts: tuple[object, ...]) -> object:
    base.__init__(made := base.__new__(kind, *parts), *parts)
    return made


def reduce_descriptor(descriptor: "Any", reducers: "Reducers") -> "Reduced":
    return find_descriptor, (descriptor.__objclass__, descriptor.__name__)


def find_descriptor(kind: type, name: str) -> object:
    # From Python 3.15, classes share their descriptors for __dict__ and __weakref__, which object itself lacks.
    return vars(kind).get(name) or vars(type("", (), {}))[name]


def reduce_proxy(proxy: object, reducers: "Reducers") -> "Reduced":
    return types.MappingProxyType, (part_of(proxy, lambda part: True),)


def reduce_type_variable(variable: "Any", reducers: "Reducers") -> "Reduced | None":
    if modules.has_name(variable, variable.__name__):
        return None
    options = {}
    for name in ("bound", "covariant", "contravariant", "infer_variance"):
        if (value := getattr(variable, f"__{name}__", None)) not in (None, False, type(None)):
            options[name] = value
    if sys.version_info >= (3, 13) and variable.has_default():
        options["default"] = variable.__default__
    arguments = (variable.__name__, *getattr(variable, "__constraints__", ()))
    return make_in_module, (variable.__module__, type(variable), arguments, options)


def reduce_type_alias(alias: "Any", reducers: "Reducers") -> "Reduced | None":
    if modules.has_name(alias, alias.__name__):
        return None
    options = {"type_params": alias.__type_params__}
    return make_in_module, (alias.__module__, type(alias), (alias.__name__, alias.__value__), options)


def make_in_module(module: str, kind: type, arguments: tuple[object, ...], options: dict[str, object]) -> object:
    """These take their __module__ from their caller."""
    scope = {"__name__": module, "__builtins__": sys.modules["builtins"]}
    caller = types.FunctionType((lambda kind, *rest, **named: kind(*rest, **named)).__code__, scope)
    return caller(kind, *arguments, **options)
