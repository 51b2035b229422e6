"""The names that a cell lacks because they are saved or lost, and what happens when it asks for one.

watchers.py notices the asking. docs/loading.md has the rules.
"""

import _codecs
import _thread
import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LOAD_DEPTH = 1000  # A miss may come at the very end of the code's own room for calls.

namespace: "dict[str, Any]" = {}
unloaded: set[str] = set()  # The saved keys. It is empty once they are loaded or forgotten.
lost: dict[str, str] = {}  # The reason for each.
deleted: set[str] = set()  # The call has deleted these, or is about to.
replaces_all = False  # Whether the namespace is now all that there is.

fetch: "Callable[[], None]"  # Puts the saved variables in the namespace.
settled: "Callable[[], None]" = lambda: None  # noqa: E731 - called once nothing is left to load
lock = _thread.RLock()
loading = False


def expect(names: "set[str]", fetcher: "Callable[[], None]") -> None:
    global unloaded, fetch
    unloaded, fetch = names, fetcher
    os.register_at_fork(after_in_child=renew_lock)


def renew_lock() -> None:
    """A thread that was loading does not come along into a fork."""
    global lock, loading
    if lock.acquire(blocking=False):
        lock.release()
    else:
        lock, loading = _thread.RLock(), False


def is_loading_here() -> bool:
    return loading and lock._is_owned()  # type: ignore[attr-defined]


def is_unloaded(name: object) -> bool:
    """Whether only the saved variables could give this name."""
    if name not in unloaded or name in deleted:
        return False
    return not dict.__contains__(namespace, name) and name not in vars(builtins)


def look_up(name: str) -> bool:
    """Load the saved variables if the code has missed one of them. Return whether it has the name now."""
    if is_unloaded(name):
        load()
    return dict.__contains__(namespace, name)


def look_up_for(copy: "dict[str, Any]", name: str) -> None:
    """Do the same for code that runs with a copy of the globals, which then needs all that has been loaded."""
    if look_up(name) and copy is not namespace:
        copy.update(dict(dict.items(namespace)) | copy)


def load() -> None:
    global loading
    from . import execute
    from .execute import MAX_LIMIT, get_limit, set_limit

    with lock:
        if loading or not unloaded:
            return
        limit, loading = get_limit(), True
        set_limit(raised := min(limit + LOAD_DEPTH, MAX_LIMIT))
        execute.added += raised - limit  # So that it does not pass for the code's own setting.
        try:
            fetch()
            settle()
        finally:
            loading = False
            if execute.added > execute.depth:  # Or else it was among the saved settings.
                execute.added -= raised - limit
                set_limit(limit)


def settle() -> None:
    global replaces_all
    replaces_all = True
    unloaded.clear()
    settled()


def forget() -> None:
    """Drop the saved variables unread, for %reset."""
    from . import session

    with lock:
        session.displacing.clear()
        for name in list(lost):
            forget_loss(name)
        settle()


def deleting(name: str) -> None:
    """The code is about to delete a global name."""
    if not look_up(name) and name in lost:
        namespace[name] = None
    if dict.__contains__(namespace, name):
        deleted.add(name)
        forget_loss(name)


def announce_deletion(error: "Any") -> tuple[str, int]:
    deleting(error.object[:-1])
    return "", len(error.object)


# reads.py puts this in the code. It reaches a function without a name or an import, which the code may replace.
ANNOUNCEMENT = "'{}\\x80'.encode('ascii', 'sealbox.deleting')"
_codecs.register_error("sealbox.deleting", announce_deletion)


def note_losses(context: str = "") -> None:
    """Take the lost names of a context from the saved form, but for those that have been bound since."""
    global lost_in
    from . import saved

    lost_in = context
    lost.clear()
    for key, reason in list(saved.reasons.items()):
        where, _, name = key.rpartition(" ")
        if where == context:
            lost[name] = reason
            if dict.__contains__(namespace, name):
                forget_loss(name)


lost_in = ""  # The context.


def forget_loss(name: str) -> None:
    if lost.pop(name, None) is not None:
        sys.modules["_sealbox.saved"].reasons.pop(f"{lost_in} {name}" if lost_in else name, None)


def loss(name: str) -> str:
    return f"name {name!r} is not defined, as it was lost: {lost[name]}"


def explain(error: BaseException | None) -> None:
    """Give the reason in a NameError that Python itself raised for a lost name."""
    if type(error) is NameError and error.name in lost and str(error).endswith("is not defined"):
        error.args = (loss(error.name),)
