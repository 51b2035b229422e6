"""Chooses how each object is taken apart, where pickle's own way would fail or be unfaithful."""

import copyreg
import sys
import types

from .. import imports
from . import modules
from .reducing import Call, Unsaveable, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from . import Namespace, Reduced

# By a class or one of its bases, the function of this package that is given the object and the Reducers.
# It may return None to leave the object to its own __reduce__.
TABLE = {
    "function": "functions.reduce_function",
    "code": "functions.reduce_code",
    "cell": "functions.reduce_cell",
    "method": "functions.reduce_method",
    "functools._lru_cache_wrapper": "functions.reduce_cache",
    "type": "classes.reduce_class",
    "property": "classes.reduce_property",
    "classmethod": "classes.reduce_wrapper",
    "staticmethod": "classes.reduce_wrapper",
    "getset_descriptor": "classes.reduce_descriptor",
    "mappingproxy": "classes.reduce_proxy",
    "_abc._abc_data": "classes.reduce_abc_data",
    "typing.TypeVar": "classes.reduce_type_variable",
    "typing.ParamSpec": "classes.reduce_type_variable",
    "typing.TypeVarTuple": "classes.reduce_type_variable",
    "typing.TypeAliasType": "classes.reduce_type_alias",
    "BaseException": "instances.reduce_exception",
    "module": "standard.reduce_module",
    "generator": "standard.reduce_generator",
    "dict_keys": "standard.reduce_view",
    "dict_values": "standard.reduce_view",
    "dict_items": "standard.reduce_view",
    "memoryview": "standard.reduce_memoryview",
    "re.Match": "standard.reduce_match",
    "_struct.Struct": "standard.reduce_struct",
    "_thread.lock": "standard.reduce_lock",
    "_thread.RLock": "standard.reduce_rlock",
    "weakref": "standard.reduce_reference",
    "weakproxy": "standard.reduce_weak_proxy",
    "weakref.ProxyType": "standard.reduce_weak_proxy",
    "weakref.ReferenceType": "standard.reduce_reference",
    "weakref.WeakKeyDictionary": "standard.reduce_weak_dictionary",
    "weakref.WeakValueDictionary": "standard.reduce_weak_dictionary",
    "weakref.finalize": "standard.reduce_finalizer",
    "argparse._AttributeHolder": "standard.reduce_argparse",
    "argparse._ActionsContainer": "standard.reduce_argparse",
    "subprocess.Popen": "standard.reduce_process",
    "_io.FileIO": "files.reduce_raw",
    "_io.BufferedReader": "files.reduce_buffered",
    "_io.BufferedWriter": "files.reduce_buffered",
    "_io.BufferedRandom": "files.reduce_buffered",
    "_io.TextIOWrapper": "files.reduce_text",
    "_io.StringIO": "files.reduce_in_memory",
    "_io.BytesIO": "files.reduce_in_memory",
    "_csv.reader": "files.reduce_csv_reader",
    "_csv.writer": "files.reduce_csv_writer",
    "sqlite3.Connection": "databases.reduce_connection",
    "sqlite3.Cursor": "cursors.reduce_cursor",
    "sqlite3.Row": "cursors.reduce_row",
    "random.Random": "generators.reduce_random",
    "numpy.random.bit_generator.SeedSequence": "generators.reduce_seed_sequence",
    "numpy.random.bit_generator.BitGenerator": "generators.reduce_bit_generator",
    "numpy.random._generator.Generator": "generators.reduce_generator",
    "numpy.random.mtrand.RandomState": "generators.reduce_random_state",
    "numpy.ndarray": "arrays.reduce_array",
    "pandas._libs.internals.Block": "frames.reduce_block",
    "pandas._libs.internals.SharedBlock": "frames.reduce_block",
    "pandas._libs.internals.BlockValuesRefs": "frames.reduce_references",
    "pandas.core.internals.managers.SingleBlockManager": "frames.reduce_series_manager",
    "pandas.core.indexes.base.Index": "frames.reduce_index",
    "pandas.Index": "frames.reduce_index",
}
# These stand for something that ends with its process. Many would pickle, and then mislead.
REFUSED = {
    "threading.Thread": "a thread",
    "_socket.socket": "a socket",
    "coroutine": "a coroutine",
    "async_generator": "an asynchronous generator",
    "asyncio.events.AbstractEventLoop": "an event loop",
    "concurrent.futures._base.Executor": "a pool of workers",
    "multiprocessing.pool.Pool": "a pool of workers",
    "multiprocessing.process.BaseProcess": "a process",
    "multiprocessing.connection._ConnectionBase": "a pipe between processes",
    "multiprocessing.managers.BaseProxy": "an object in another process",
    "multiprocessing.shared_memory.SharedMemory": "memory shared between processes",
    "selectors.BaseSelector": "a selector",
}


class Reducers:
    def __init__(self, namespaces: "list[Namespace]") -> None:
        self.namespaces = {id(each) for each in namespaces}
        self.by_class: dict[int, tuple[type, Callable[[Any], Any]]] = {}
        self.named: dict[int, Reduced] = {}  # Objects that each process has its own of.
        self.class_dicts: dict[int, type] = {}
        self.layouts: dict[int, tuple[object, memoryview]] = {}  # By a stand-in buffer, an array's shape and bytes.
        # Arrays that own memory, by id: those that were saved, and those of the variable at hand.
        self.saved_arrays: dict[int, Any] = {}
        self.new_arrays: dict[int, Any] = {}
        self.copy_views = False
        self.flat = False  # Whether instances are filled one after another, and not one inside another.
        self.unfilled: list[Call] = []
        self.accepted = False  # Whether any part of the variable at hand has been taken apart.
        for name in ("stdin", "stdout", "stderr"):
            stream = getattr(sys, f"__{name}__", None)
            self.named[id(getattr(stream, "buffer", None))] = modules.find, ("sys", f"__{name}__.buffer")
            self.named[id(stream)] = modules.find, ("sys", f"__{name}__")

    def box(self, value: object) -> tuple[object, ...]:
        """Begin a variable, and return what is to be pickled for it."""
        self.accepted = False
        self.new_arrays.clear()
        self.unfilled.clear()
        return (value, Filling(self.unfilled)) if self.flat else (value,)

    def commit(self) -> None:
        self.saved_arrays.update(self.new_arrays)

    def tidy(self) -> None:
        """Pickle leaves a cache in each class, which the code could see."""
        for kind, _ in self.by_class.values():
            if not is_from_library(kind) and "__slotnames__" in vars(kind):
                type.__delattr__(kind, "__slotnames__")

    def reduce(self, thing: object) -> "Any":
        kind = type(thing)
        try:
            if id(kind) not in self.by_class:
                self.by_class[id(kind)] = kind, self.choose(kind)
            reduced = self.named.get(id(thing)) or self.by_class[id(kind)][1](thing)
        except Unsaveable as error:
            error.thing = thing
            raise
        self.accepted = True
        return reduced

    def choose(self, kind: type) -> "Callable[[Any], Any]":
        if kind is Call or kind is Filling:
            return lambda thing: thing.__reduce__()
        for name in map(name_of, filter(is_from_library, kind.__mro__)):
            if name in REFUSED:
                return lambda thing: refuse(REFUSED[name])  # noqa: B023 - the loop ends here
            if name in TABLE:
                module, _, function = TABLE[name].partition(".")
                special = getattr(__import__(f"{__package__}.{module}", fromlist=[function]), function)
                return lambda thing: self.reduce_with(special, thing)  # noqa: B023
        from . import instances

        if not instances.defines(kind, ("__reduce__", "__reduce_ex__")) or not modules.has_name(kind):
            self.note_constants(kind)
        if kind not in copyreg.dispatch_table and (direct := instances.reducer_for(kind, self)):
            return direct
        return self.reduce_itself

    def note_constants(self, kind: type) -> None:
        """Find a library's own instances of a class, such as os.environ or a sentinel, which must not be copied."""
        if kind is object:
            homes = list(sys.modules)
        else:
            homes = [str(kind.__module__), imports.top(str(kind.__module__))]
        for home in homes:
            module = sys.modules.get(home)
            if home not in ("__main__", "builtins") and isinstance(module, types.ModuleType):
                if kind is object or not modules.is_own(module):
                    for name, value in list(vars(module).items()):
                        if type(value) is kind:
                            self.named.setdefault(id(value), (find_constant, (home, name, name_of(kind))))

    def reduce_with(self, special: "Callable[[Any, Reducers], Any]", thing: object) -> "Any":
        reduced = special(thing, self)
        return self.reduce_itself(thing) if reduced is None else reduced

    def reduce_itself(self, thing: "Any") -> "Any":
        kind: Any = type(thing)
        try:
            registered = copyreg.dispatch_table.get(kind)
            reduced = registered(thing) if registered else kind.__reduce_ex__(thing, 5)
        except Exception as error:
            if isinstance(error, TypeError) and ("pickle" in str(error) or "__reduce__" in str(error)):
                refuse(f"an object of type {name_of(kind)}")
            raise
        if type(reduced) is str and getattr(thing, "__module__", None) == "__main__":
            from . import instances

            # It gives its name in a module that no later process can import.
            return instances.reduce_directly(thing, self)
        return reduced


def is_from_library(kind: type) -> bool:
    return getattr(kind, "__module__", None) != "__main__"


def refuse(what: str) -> None:
    raise Unsaveable(what)


def find_constant(module: str, name: str, kind: str) -> object:
    if name_of(type(constant := modules.find(module, name))) != kind:
        raise LookupError(f"{module}.{name} is no longer a {kind}")
    return constant


class Filling:
    """Loads as a list of calls, which grows while it is being pickled."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls

    def __reduce__(self) -> "Reduced":
        return list, (), None, self.items()

    def items(self) -> "Iterator[Call | None]":
        while self.calls:
            yield self.calls.pop()
            yield None  # The pickler looks one item ahead, before the last has added its own.
