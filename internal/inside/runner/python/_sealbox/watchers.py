"""Notices when code asks for a name that lookups.py could give it, or lists its globals.

Watching slows the look-up of names. So each watcher is set only when code that
could need it is about to run, and all are taken away once the variables are loaded.
"""

import builtins
import sys
from types import CodeType, ModuleType

from . import importers, lookups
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
EVENTS = frozenset(("exec", "sys._getframe", "pickle.find_class"))
SEPARATORS = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) == "_")}
DELETE_NAME = (importers.instructions_of("del a") - importers.instructions_of("a = None")).pop()

main: ModuleType
main_name = ""  # A string of its own, by which a library's copy of the globals is known.
source = ""
mentioned: set[str] | None = None  # The saved names that are words of the source.
reviewed = ""  # The file name of the code that reads.py has been through.
wanted: set[str] = set()  # The saved and lost names that running code may miss.


def begin(module: ModuleType, text: str) -> None:
    """Watch the one cell of this process."""
    global main, main_name, source
    main, source = module, text
    main.__name__ = main_name = b"__main__".decode()
    main.__class__ = Main
    lookups.settled = stop
    sys.addaudithook(audit)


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
    retype(vars(builtins), Builtins if wanted else dict)


def review(tree: "Module", code: CodeType) -> bool:
    """Prepare for a cell. Return whether its tree has been changed."""
    global reviewed
    changed = False
    if names := names_in(code) & (lookups.unloaded | lookups.lost.keys()):
        from .reads import Reads

        reads = Reads(tree, names)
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
        if arguments[0] == "__main__":
            lookups.look_up(arguments[1].partition(".")[0])
    elif event == "sys._getframe":
        lend()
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


def lend() -> None:
    """A library has a frame, in whose globals it may look for a name that the code gave it, as in df.query("@x")."""
    if type(lookups.namespace) is dict and not lookups.loading and any(map(lookups.is_unloaded, mentions())):
        retype(lookups.namespace, Lent)


def mentions() -> set[str]:
    global mentioned
    if mentioned is None:
        words = source.translate(SEPARATORS).split()
        mentioned = {name for name in lookups.unloaded.intersection(words) if not name.startswith("__")}
    return mentioned


def caller() -> "FrameType":
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return frame


def is_cells(scope: "Any") -> bool:
    """Whether these are the cell's globals, or a copy such as typing and IPython evaluate names in."""
    if scope is lookups.namespace:
        return True
    return type(scope) in (dict, Globals) and scope.get("__name__") is main_name and "__spec__" in scope


def is_code(frame: "FrameType") -> bool:
    return frame.f_globals is lookups.namespace or importers.is_users(frame.f_code.co_filename)


def ask(name: "Any") -> bool:
    """Look a name up for the code, or for a library that the code named it to. A library's own probes load nothing."""
    if lookups.is_unloaded(name) and (name in mentions() or is_code(caller())):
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
            lookups.look_up_for(scope, name)
            if dict.__contains__(scope, name):
                return scope[name]
            if name in lookups.lost:
                raise NameError(lookups.loss(name), name=name)
        raise KeyError(name)


class Globals(dict):  # type: ignore[type-arg]
    """The globals, or a library's copy of them."""

    __slots__ = ()

    def __missing__(self, name: str) -> object:
        if ask(name):
            lookups.look_up_for(self, name)
            return dict.__getitem__(self, name)
        raise KeyError(name)

    def copy(self) -> "Globals":
        if self is lookups.namespace:
            list_all()
        return Globals(dict.items(self))


class Lent(Globals):
    """The globals while a library runs. They are plain again as soon as the cell goes on."""

    __slots__ = ()

    def __getitem__(self, name: str) -> object:
        if caller().f_globals is self and type(self) is Lent:
            retype(self, dict)
        return dict.__getitem__(self, name)


def after(step: "Callable[..., object]", method: "Callable[..., Any]") -> "Any":
    def watched(self: object, /, *arguments: object) -> object:
        step(*arguments[:1])
        return method(self, *arguments)

    return watched


def peek(name: object) -> None:
    if is_code(caller()):
        ask(name)


class Held(Globals):
    """The globals of code that may use them as a dictionary."""

    __slots__ = ()
    get, __contains__ = (after(peek, method) for method in (dict.get, dict.__contains__))
    pop, __delitem__ = (after(lookups.deleting, method) for method in (dict.pop, dict.__delitem__))
    keys, values, items, __iter__ = (
        after(list_all, method) for method in (dict.keys, dict.values, dict.items, dict.__iter__)
    )


class Main(ModuleType):
    def __getattr__(self, name: str) -> object:
        if ask(name):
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
        module = caller().f_globals.get("__name__")
        if module == "inspect" or module == "unittest.loader" and not has_own_tests():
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
