"""Small objects of the standard library that pickle refuses."""

import _thread
import _weakref
import sys

from . import modules
from .reducing import Call, Unsaveable, made_then_filled, part_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from . import Reduced
    from .reducers import Reducers


def reduce_module(module: object, reducers: "Reducers") -> "Reduced":
    if description := modules.describe(module):
        return modules.load, description
    raise Unsaveable("a module that has no name to import it by")


def reduce_generator(generator: "Any", reducers: "Reducers") -> "Reduced":
    if generator.gi_frame is not None:
        raise Unsaveable("an unfinished generator")
    return make_finished_generator, (generator.__name__, generator.__qualname__)


def make_finished_generator(name: str, qualified_name: str) -> "Iterator[object]":
    generator: Any = (each for each in range(0))
    generator.__name__, generator.__qualname__ = name, qualified_name
    generator.close()
    return generator  # type: ignore[no-any-return]


def reduce_view(view: object, reducers: "Reducers") -> "Reduced":
    prefix, _, method = type(view).__name__.partition("_")
    base = sys.modules["collections"].OrderedDict if prefix == "odict" else dict
    return getattr(base, method), (part_of(view, lambda part: isinstance(part, dict)),)


def reduce_memoryview(view: memoryview, reducers: "Reducers") -> "Reduced":
    whole = memoryview(view.obj)
    if view.readonly and whole.readonly and view.c_contiguous and view.nbytes < whole.nbytes:
        return make_memoryview, (view.tobytes(), view.format, view.shape, True)
    if view.nbytes != whole.nbytes or not view.c_contiguous:
        raise Unsaveable("a memoryview of part of an object")
    return make_memoryview, (view.obj, view.format, view.shape, view.readonly)


def make_memoryview(owner: "Any", form: "Any", shape: tuple[int, ...], readonly: bool) -> memoryview:
    view = memoryview(owner)
    if (view.format, view.shape) != (form, shape):
        view = view.cast("B").cast(form, shape)
    return view.toreadonly() if readonly else view


def reduce_match(match: "Any", reducers: "Reducers") -> "Reduced":
    for start in (match.pos, match.start()):
        for method in (match.re.match, match.re.fullmatch, match.re.search):
            again = method(match.string, start, match.endpos)
            if again and again.regs == match.regs:
                return method, (match.string, start, match.endpos)
    raise Unsaveable("a match that its pattern does not find again")


def reduce_struct(layout: "Any", reducers: "Reducers") -> "Reduced":
    return type(layout), (layout.format,)


def reduce_lock(lock: "Any", reducers: "Reducers") -> "Reduced":
    return make_lock, (False, int(lock.locked()))


def reduce_rlock(lock: "Any", reducers: "Reducers") -> "Reduced":
    # Another thread that holds it does not outlive the process.
    return make_lock, (True, int(repr(lock).partition("count=")[2].split()[0]) if lock._is_owned() else 0)


def make_lock(reentrant: bool, count: int) -> object:
    lock = _thread.RLock() if reentrant else _thread.allocate_lock()
    for _ in range(count):
        lock.acquire()
    return lock


def reduce_reference(reference: "Any", reducers: "Reducers") -> "Reduced":
    if type(reference).__name__ == "WeakMethod":
        return (type(reference), (method,)) if (method := reference()) else (make_dead_reference, ())
    if type(reference) is not _weakref.ref:
        raise Unsaveable("a weak reference of a class of its own")
    if (target := reference()) is None:
        return make_dead_reference, ()
    return _weakref.ref, (target, reference.__callback__)


def reduce_weak_proxy(proxy: "Any", reducers: "Reducers") -> "Reduced":
    return _weakref.proxy, (proxy.__reduce_ex__.__self__,)


def make_dead_reference() -> object:
    return _weakref.ref(set())


def reduce_weak_dictionary(mapping: "Any", reducers: "Reducers") -> "Reduced":
    return type(mapping), (), None, None, iter(list(mapping.items()))


def reduce_finalizer(finalizer: "Any", reducers: "Reducers") -> "Reduced":
    return made_then_filled(object.__new__, (type(finalizer),), fill_finalizer, finalizer.peek())


def fill_finalizer(finalizer: "Any", state: "Any") -> None:
    target, function, arguments, options = state
    finalizer.__init__(target, function, *arguments, **options)


def reduce_argparse(thing: object, reducers: "Reducers") -> "Reduced":
    """argparse knows its SUPPRESS by identity, which a string does not keep."""
    suppress, found = sys.modules["argparse"].SUPPRESS, Call(modules.find, "argparse", "SUPPRESS")
    state = {name: found if value is suppress else value for name, value in vars(thing).items()}
    return object.__new__, (type(thing),), state


def reduce_process(process: "Any", reducers: "Reducers") -> None:
    if process.returncode is None:
        raise Unsaveable("a process that has not been waited for")
