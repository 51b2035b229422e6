"""Notices when code asks for a name that lookups.py could give it, or lists its globals.

Watching slows the look-up of names. So each watcher is set only when code that
could need it is about to run, and all are taken away once the variables are loaded.
"""

import builtins
import sys
from types import CodeType, ModuleType

from . import askers, auditing, execute, hooks, importers, lookups, saved
from .askers import is_code
from .retype import retype

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _ast import Module
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

LISTERS = {name: getattr(builtins, name) for name in ("globals", "locals", "vars", "dir")}
# Through these attributes, code holds its globals as a dictionary.
HANDLES = frozenset(("f_globals", "f_locals", "__globals__", "user_ns", "user_global_ns"))
EVENTS = frozenset(("exec", "pickle.find_class"))
REVIEW_DEPTH = 1 << 20  # Any tree that Python has compiled is less deep.
DELETE_NAME = (importers.instructions_of("del a") - importers.instructions_of("a = None")).pop()

main: ModuleType
main_name = ""  # A string of its own, by which a library's copy of the globals is known.
reviewed = ""  # The file name of the code that reads.py has been through.
wanted: set[str] = set()  # The saved and lost names that running code may miss.


def begin(module: ModuleType, text: str) -> None:
    """Watch the one cell of this process."""
    global main, main_name
    main, askers.source = module, text
    main.__name__ = main_name = b"__main__".decode()
    main.__class__ = Main
    lookups.settled = stop
    sys.addaudithook(audit)
    auditing.install()
    hooks.when_imported(["pandas"], lambda _: askers.adapt_pandas(main_name))


def stop() -> None:
    main.__class__ = ModuleType
    retype(lookups.namespace, dict)
    for name, real in LISTERS.items():
        if type(getattr(builtins, name, None)) is Lister:
            setattr(builtins, name, real)
    want(set())


def want(names: "set[str]") -> None:
    """Watch the built-ins, where each look-up that misses ends, for as long as one of the names is missing."""
    missing = {name for name in wanted | names if lookups.is_unloaded(name) or name in lookups.lost}
    wanted.intersection_update(missing)
    wanted.update(missing)
    retype(vars(builtins), Builtins if wanted or lookups.loading and lookups.unloaded else dict)


def review(tree: "Module", code: CodeType) -> bool:
    """Prepare for a cell. Return whether its tree has been changed."""
    global reviewed
    changed = False
    if names := names_in(code) & (lookups.unloaded | lookups.lost.keys()):
        from .reads import Reads

        limit = execute.get_limit()
        execute.set_limit(REVIEW_DEPTH)
        try:
            reads = Reads(tree, names)
        finally:
            execute.set_limit(limit)
        askers.defined |= reads.defined
        want(names & reads.unbound)
        changed = reads.changed
    reviewed = code.co_filename
    return changed


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(each) for each in code.co_consts if type(each) is CodeType))


def audit(event: str, arguments: "tuple[Any, ...]") -> None:
    if event not in EVENTS or not lookups.unloaded:
        return
    if event == "pickle.find_class":
        if arguments[0] == "__main__" and askers.library_may_load(arguments[1].partition(".")[0]):
            lookups.load()
    elif type(arguments[0]) is CodeType and not caller().f_code.co_filename.startswith("<frozen importlib"):
        before_running(arguments[0])


def before_running(code: CodeType) -> None:
    names = names_in(code)
    if not names.isdisjoint(LISTERS):
        for name, real in LISTERS.items():
            if getattr(builtins, name, None) is real:
                setattr(builtins, name, Lister(real))
    deletes = False
    if code.co_filename != reviewed:
        want(names)
        deletes = DELETE_NAME in code.co_code[::2] and not lookups.unloaded.isdisjoint(names)
    if deletes or not names.isdisjoint(HANDLES):
        retype(lookups.namespace, Held)


def caller() -> "FrameType":
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return frame


def is_cells(scope: "Any") -> bool:
    """Whether these are the cell's globals, or a copy such as typing and IPython evaluate names in."""
    if scope is lookups.namespace:
        return True
    return type(scope) is dict and scope.get("__name__") is main_name and "__spec__" in scope


def ask(name: "Any", may_load: "Callable[[str, FrameType], bool]" = askers.may_load_name) -> bool:
    """Load for a missed name, if whoever missed it may. Return whether the globals have it now."""
    if lookups.is_unloaded(name) and may_load(name, caller()):
        lookups.load()
    return dict.__contains__(lookups.namespace, name)


def list_all() -> None:
    if is_code(caller()):
        lookups.load()


class Builtins(dict):  # type: ignore[type-arg]
    __slots__ = ()

    def __missing__(self, name: str) -> object:
        frame = caller()
        scope = frame.f_globals
        # For a class's annotations, typing passes the module's names as locals.
        if not is_cells(scope) and frame.f_code.co_filename == "<string>":
            scope = frame.f_locals
        if is_cells(scope):
            if name in saved.covered and lookups.is_loading_here():
                return saved.covered[name]()
            if ask(name):
                lookups.look_up_for(scope, name)
            if dict.__contains__(scope, name):
                return scope[name]
            if name in lookups.lost:
                raise NameError(lookups.loss(name), name=name)
        raise KeyError(name)


def after(step: "Callable[..., object]", method: "Callable[..., Any]") -> "Any":
    def watched(self: object, /, *arguments: object) -> object:
        step(*arguments[:1])
        return method(self, *arguments)

    return watched


def peek(name: "Any") -> None:
    if lookups.is_unloaded(name) and not askers.is_dunder(name) and is_code(caller()):
        lookups.load()


class Held(dict):  # type: ignore[type-arg]
    """The globals of code that may use them as a dictionary."""

    __slots__ = ()
    get, __contains__ = (after(peek, method) for method in (dict.get, dict.__contains__))
    pop, __delitem__ = (after(lookups.deleting, method) for method in (dict.pop, dict.__delitem__))
    keys, values, items, __iter__ = (
        after(list_all, method) for method in (dict.keys, dict.values, dict.items, dict.__iter__)
    )

    def __missing__(self, name: str) -> object:
        if ask(name):
            return dict.__getitem__(self, name)
        raise KeyError(name)

    def copy(self) -> "dict[str, Any]":
        list_all()
        return dict(dict.items(self))


class Main(ModuleType):
    def __getattr__(self, name: str) -> object:
        if ask(name, askers.may_load_attribute):
            return lookups.namespace[name]
        reason = f", as it was lost: {lookups.lost[name]}" if name in lookups.lost else ""
        raise AttributeError(f"module '__main__' has no attribute {name!r}{reason}", name=name, obj=self)

    def __delattr__(self, name: str) -> None:
        lookups.deleting(name)
        ModuleType.__delattr__(self, name)

    @property
    def __dict__(self) -> "dict[str, Any]":  # type: ignore[override]
        list_all()
        return lookups.namespace

    def __dir__(self) -> "list[str]":
        frame = caller()
        if askers.inspecting_for_code(frame) or askers.module_of(frame) == "unittest.loader" and not has_own_tests():
            lookups.load()
        return list(self.__dict__)


def has_own_tests() -> bool:
    """unittest.main() runs the call's own tests if it has any, so that no earlier call can add to them."""
    case = sys.modules["unittest"].TestCase
    classes = [each for each in dict.values(lookups.namespace) if isinstance(each, type)]
    return any(issubclass(each, case) and each.__module__ == "__main__" for each in classes)


class Lister:
    """Stands in for globals, locals, vars or dir. Like a builtin, and unlike a function, it binds no self."""

    def __init__(self, real: "Any") -> None:
        self.__wrapped__, self.__doc__, self.__module__ = real, real.__doc__, "builtins"
        self.__name__ = self.__qualname__ = real.__name__

    def __call__(self, /, *arguments: object, **options: object) -> object:
        if arguments or options:
            return self.__wrapped__(*arguments, **options)
        frame = sys._getframe(1)
        scope = frame.f_globals if self.__name__ == "globals" else frame.f_locals
        if scope is lookups.namespace:
            lookups.load()
        if self.__name__ == "dir":
            return sorted(scope.keys())
        # From Python 3.13, a function's frame gives a view of its variables, and locals() a copy.
        return dict(scope) if type(scope).__name__ == "FrameLocalsProxy" else scope

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> "tuple[Any, ...]":
        return eval, (self.__name__, {})
