"""State `variables`: one cell in a new process, which loads the saved variables only if it asks for one."""

import _io
import gc
import os

from . import cell, ending, errors, layers, lookups, saved, session, streams
from .call import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

# What these write is not whole until they are closed, and no later call can close them.
ARCHIVES = frozenset(("GzipFile", "BZ2File", "LZMAFile", "ZstdFile", "ZipFile", "TarFile"))
ARCHIVERS = frozenset(("gzip", "bz2", "lzma", "compression", "zipfile", "tarfile"))


def run(call: Call) -> "NoReturn":
    try:
        cell.begin(call)
    except OSError as refusal:
        errors.report_error(refusal, from_files=False)
        os._exit(0)
    session.count = call.count
    saved.exclude(call.variables, bool(call.cwd))
    lookups.namespace = vars(session.main)
    if call.saved:
        watch(call)
    cell.run_and_report(call)
    try:
        save(call)
    except BaseException as error:
        report_unsaved(error)
    streams.flush()
    os._exit(0)


def watch(call: Call) -> None:
    from . import watchers

    def fetch() -> None:
        watchers.want(set())  # The code of a saved object may miss a name that a later layer covers.
        layers.report_losses(layers.load(call, lambda context: lookups.namespace, but=lookups.deleted))
        lookups.note_losses()

    layers.share_with_forks()
    lookups.expect(set(call.saved.split("\n")), fetch)
    watchers.begin(session.main, call.code.decode("utf-8", "replace"))
    session.review, session.explain = watchers.review, lookups.explain


def save(call: Call) -> None:
    layers.begin_saving()
    # A thread that is loading finishes first, and none begins: a call must not load in order to save.
    with lookups.lock:
        deleted = [name for name in lookups.deleted & lookups.unloaded if name not in dict.keys(lookups.namespace)]
        whole = lookups.replaces_all
        lookups.settle()
        files = open_files()
        for file in files:
            attempt(file, "flush")
        layers.save(call, {"": lookups.namespace}, whole, deleted)
    for file in files:
        if is_archive(type(file)):
            attempt(file, "close")


def report_unsaved(error: BaseException) -> None:
    """Nothing goes to stderr, which is the code's own: the cause may be an earlier call's doing."""
    from .saved.saving import MAX_REASON, variables_in

    reason = f"the call's changes to variables were undone: {errors.message(error) or type(error).__name__}"
    names = [name for name, _ in variables_in(lookups.namespace) if type(name) is str and name != "_"]
    layers.report_losses([(name, reason[:MAX_REASON]) for name in names])


def open_files() -> "list[Any]":
    """Return the code's files, each before the one that it writes to. gc leaves out the zygote's objects."""
    objects = gc.get_objects()
    kinds = {id(kind): kind for kind in map(type, objects)}
    wanted = {key for key, kind in kinds.items() if issubclass(kind, _io._IOBase) or is_archive(kind)}
    return sorted((each for each in objects if id(type(each)) in wanted), key=ending.layer) if wanted else []


def is_archive(kind: type) -> bool:
    return kind.__name__ in ARCHIVES and kind.__module__.partition(".")[0] in ARCHIVERS


def attempt(file: object, method: str) -> None:
    try:
        getattr(file, method)()
    except Exception:
        pass  # It is closed, or is not for writing.
