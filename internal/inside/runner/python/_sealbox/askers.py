"""Decides whose miss of a saved name may load the variables.

The code's own may. A library often looks for a name that it can do without, and an earlier call could have saved
just that name. So a library's miss loads only in the few places listed here, where it would be the call's error.
"""

import os
import sys

from . import importers, lookups

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# The text that these run is the code's own.
RUNNERS = frozenset(("_sealbox", "IPython", "timeit", "cProfile", "profile", "profiling", "bdb"))
EXPANDERS = frozenset(("_sealbox.commands", "IPython.utils.text"))
# These raise the error of a name in an annotation. Another library that calls them may catch it.
ANNOTATION_READERS = frozenset(("get_type_hints", "signature"))
INSPECTORS = frozenset(("typing", "typing_extensions", "annotationlib", "inspect"))
# By module, the function that needs the attribute of __main__ that it was given the name of.
RESOLVERS = {"unittest.mock": "get_original", "pkgutil": "resolve_name", "unittest.loader": "loadTestsFromName"}

source = ""  # The cell's.
defined: set[str] = set()  # The saved names that the cell binds somewhere at its top level.


def module_of(frame: "FrameType") -> str:
    return str(dict.get(frame.f_globals, "__name__"))


def is_dunder(name: str) -> bool:
    return len(name) > 4 and name[:2] == name[-2:] == "__"


def is_code(frame: "FrameType") -> bool:
    return frame.f_globals is lookups.namespace or importers.is_users(frame.f_code.co_filename)


def is_evaluated(frame: "FrameType") -> bool:
    """Whether this is text given to eval or exec, or an annotation. Its misses are those of whoever runs it."""
    code = frame.f_code
    return code.co_name == "__annotate__" or code.co_name == "<module>" and not code.co_filename.startswith("<cell-")


def library_may_load(name: str) -> bool:
    return lookups.is_unloaded(name) and name not in defined and not is_dunder(name)


def may_load_name(name: str, frame: "FrameType") -> bool:
    """Whether a frame's miss of a global name loads."""
    while is_evaluated(frame) and frame.f_back:
        frame = frame.f_back
    if is_code(frame):
        return True
    if module_of(frame) in EXPANDERS:
        return may_expand(name)
    if module_of(frame).partition(".")[0] in RUNNERS:
        return True
    return inspecting_for_code(frame) in ANNOTATION_READERS and library_may_load(name)


def inspecting_for_code(frame: "FrameType") -> str:
    """Return the function of typing or inspect that led to this frame, if it was the code that called it."""
    function = ""
    while module_of(frame) in INSPECTORS and frame.f_back:
        function, frame = frame.f_code.co_name, frame.f_back
    return function if is_code(frame) else ""


def may_expand(name: str) -> bool:
    """Whether a name in a command or a magic loads. The shell may have a variable of its own by that name."""
    if not library_may_load(name) or name in os.environ:
        return False
    import re

    sets_it = rf"\b(for|read)( +-\w+| +\w+)*? +{name}\b|(^|[\s;(!]){name}=(?![${{]{name}\b)"
    commands = "\n".join(line for line in source.splitlines() if "!" in line or line.lstrip().startswith("%"))
    return not re.search(sets_it, commands)


def may_load_attribute(name: str, frame: "FrameType") -> bool:
    """Whether a frame's miss of an attribute of __main__ loads."""
    if is_dunder(name):
        return False
    if RESOLVERS.get(module_of(frame)) == frame.f_code.co_name:
        return library_may_load(name) and not getattr(frame.f_locals.get("self"), "create", False)
    # In a call, it is getattr, hasattr or other C code that asks, and it may have a default.
    reads = importers.instructions_of("a.b; a.b(); from a import b") - importers.instructions_of("a; a(); import a")
    return frame.f_code.co_code[frame.f_lasti] in reads and may_load_name(name, frame)


def adapt_pandas(main_name: str) -> None:
    """Load where df.query("@x") or pandas.eval("x") has looked everywhere for a name, and is about to fail."""
    try:
        scopes = sys.modules["pandas.core.computation.scope"].Scope
        real, functions = scopes.resolve, sys.modules["pandas.core.computation.ops"].MATHOPS
    except (AttributeError, KeyError):
        return  # Another module of that name, or a release that has moved things.

    def resolve(self: "Any", key: str, is_local: bool) -> object:
        is_variable = is_local or not self.has_resolvers and key not in functions
        if is_variable and key not in defined and not is_dunder(key) and type(self) is scopes and key not in self.scope:
            if self.scope.get("__name__") is main_name and lookups.look_up(key):
                return lookups.namespace[key]
        return real(self, key, is_local)

    scopes.resolve = resolve
