"""A script's ending: what Python does after the last line, to the script's own objects alone.

Python's own finalization would take apart all that the zygote built, and so
copy most of its pages. The zygote froze its objects, so the collector sees
only what the script made.
"""

import _io
import _signal
import _thread
import atexit
import ctypes
import gc
import os
import sys

from . import errors, hooks, report, streams, values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# A file is closed before the one that it writes to.
LAYERS = (_io._TextIOBase, _io._BufferedIOBase, _io._RawIOBase)
FLUSH_FAILED = 120


def end(status: int, ended: bool) -> "NoReturn":
    """Exit with a code, or die of a signal's negative."""
    for step in (close_loop, join_threads, values.show_figures):
        try:
            step()
        except BaseException as error:
            errors.strip(error)
            streams.write_error(f"Exception ignored at exit:\n{errors.printed(error)}")
    atexit._run_exitfuncs()
    if not streams.flush():
        status, ended = FLUSH_FAILED, False
    if _thread._count() and status >= 0:
        # Only the interpreter can stop daemon threads before their objects go.
        if ended:
            report.end()
        ctypes.pythonapi.Py_Exit(status)

    free_objects()
    streams.flush()
    if ended:
        report.end()
    streams.flush_c(None)
    if status < 0:
        _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
        status = 128 - status
    if hooks.loaded_library:
        streams.libc.exit(status)  # A C library may have exit handlers of its own.
    os._exit(status)


def close_loop() -> None:
    if (awaiting := sys.modules.get("_sealbox.awaiting")) and report.is_owner():
        awaiting.close()


def join_threads() -> None:
    if threading := sys.modules.get("threading"):
        threading._shutdown()


def free_objects() -> None:
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        if name in vars(sys):
            delattr(sys, name)
    # As in Python, a first collection puts each object before those that it refers to.
    gc.collect()
    sys.modules.pop("__main__", None)
    gc.collect()
    if waiting := with_finalizers(gc.get_objects()):
        finalize(waiting)


def has_finalizer(kind: type) -> bool:
    return any("__del__" in vars(base) for base in kind.__mro__)


def with_finalizers(objects: list[object]) -> list[object]:
    kinds = set(filter(has_finalizer, set(map(type, objects))))
    return [thing for thing in objects if type(thing) in kinds and not gc.is_finalized(thing)] if kinds else []


def finalize(waiting: list[object]) -> None:
    """Run __del__ of what other modules still hold, which closes their files."""
    streams_in_use = [getattr(sys, name, None) for name in ("stdout", "stderr")] + [*streams.outputs.values()]
    for thing in sorted(waiting, key=layer):
        if layer(thing):
            streams.flush()
        elif any(thing is stream for stream in streams_in_use):
            continue
        try:
            type(thing).__del__(thing)  # type: ignore[attr-defined]
        except BaseException:
            pass  # Python ignores it too.


def layer(thing: object) -> int:
    """Order other objects first, then files from the outermost in. Wrappers such as gzip's precede plain buffers."""
    kind = type(thing)
    for number, base in enumerate(LAYERS, 1):
        if issubclass(kind, base):
            return 2 * number + (kind.__module__ == "_io")
    return 0
