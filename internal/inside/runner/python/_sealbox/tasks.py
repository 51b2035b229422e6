"""Saves a memory sandbox's variables, contexts and counts, and restores them in a new interpreter."""

import sys

from _sealbox_zygote import linux

from . import contexts, layers, lookups, notebook, saved, session, watchers
from .call import WORKSPACE, Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

    from .saved import Lost, Namespace

SESSION = "/"  # In the place of a context's name, this marks what is saved besides variables.

unreported: "Lost" = []


def run(call: Call) -> None:
    if call.task == "save":
        save(call)
    else:
        restore(call)
    # A task may use more memory than a cell, and must give that back. Only glibc's allocator holds on to it.
    getattr(linux.libc, "malloc_trim", id)(0)


def save(call: Call) -> None:
    layers.begin_saving()
    places = {name: (context.folder, context.count) for name, context in contexts.contexts.items()}
    unsaved, untold = {}, unreported
    if cells := sys.modules.get("_sealbox.node.cells"):
        unsaved = cells.unsaved()
        untold = [*unreported, *cells.as_reported(unsaved)]
    # It comes first, so that it is saved even if the variables use up the room.
    namespaces = {SESSION: {"session": (session.count, session.flags, places, untold)}, "": vars(session.main)}
    for name, context in contexts.contexts.items():
        if context.main is not session.main:
            namespaces[name] = vars(context.main)
    # If this interpreter lives on, it has lost nothing.
    reasons = dict(saved.reasons)
    saved.reasons.update(unsaved)
    try:
        layers.save(call, namespaces, whole=True, reported=False)
    finally:
        saved.reasons.clear()
        saved.reasons.update(reasons)


def restore(call: Call) -> None:
    mains = {"": session.main}
    own: Namespace = {}

    def main_of(context: str) -> "ModuleType":
        if context not in mains:
            mains[context] = notebook.new_main()
        return mains[context]

    lost = layers.load(call, lambda context: own if context == SESSION else vars(main_of(context)), but=set())
    session.count, session.flags, places, earlier = own.get("session", (0, 0, {}, []))
    unreported[:] = dict([*earlier, *(each for each in lost if not each[0].startswith(f"{SESSION} "))]).items()
    for name in places.keys() | mains.keys() - {""}:
        folder, count = places.get(name, (WORKSPACE, 0))
        contexts.contexts[name] = contexts.Context(main_of("" if name == contexts.DEFAULT else name), folder, count)
    sys.modules["__main__"] = session.main
    if saved.reasons or unreported:
        session.before_cell = tell_losses


def tell_losses(context: str, main: "ModuleType") -> None:
    """Report the losses once, and prepare a cell to say why a lost name is missing."""
    layers.report_losses(unreported)
    unreported.clear()
    lookups.namespace = vars(main)
    lookups.note_losses("" if main is session.main else context)
    watchers.wanted.clear()
    watchers.want(set())
    session.review, session.explain = watchers.review, lookups.explain
