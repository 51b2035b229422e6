"""Uncaught exceptions, worded as Python words them and with only the code's own frames."""

import io
import sys

from . import files, report, script_file, streams
from .sources import is_ours

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType

MAGIC_RUNNERS = ("IPython.core.interactiveshell", "IPython.core.magic", "IPython.core.alias", "IPython.utils.py3compat")

print_exception = sys.__excepthook__


class Thrown(Exception):
    """What a JavaScript cell did not catch: its name, message and stack."""


def exit_code(leaving: SystemExit) -> int:
    """Do what Python does with SystemExit's argument."""
    code = leaving.code
    if code is None:
        return 0
    if isinstance(code, int):
        return code & 0xFF if -sys.maxsize <= code <= sys.maxsize else 0xFF
    streams.write_error(f"{message(code)}\n")
    return 1


def report_error(error: BaseException, from_files: bool) -> str:
    """Report an exception, and return its traceback. A cell's lines are in no file."""
    strip(error)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    if sys.version_info >= (3, 12):
        sys.last_exc = error
    text = printed(error) if from_files else formatted(error)
    report.exception(type(error).__name__, message(error), text)
    return text


def message(thing: object) -> str:
    try:
        return str(thing)
    except Exception:
        return "<exception str() failed>"


def printed(error: BaseException) -> str:
    """Use the interpreter's own printer, which imports nothing before Python 3.13."""
    stderr = getattr(sys, "stderr", None)
    sys.stderr = text = io.StringIO()
    # Before 3.13 the printer looks along sys.path for a source that is missing. So the script's file need not be made.
    unmade, script_file.path, search = script_file.path, "", getattr(sys, "path", [])
    if unmade and sys.version_info < (3, 13):
        sys.path = [files.SCRIPTS, *search]
    try:
        print_exception(type(error), error, error.__traceback__)
    finally:
        sys.stderr, sys.path, script_file.path = stderr, search, unmade
    return text.getvalue()


def formatted(error: BaseException) -> str:
    try:
        import traceback

        return "".join(traceback.format_exception(error))
    except Exception:
        return printed(error)


def strip(error: BaseException) -> None:
    """Take our frames out of an exception, and out of all that it holds."""
    waiting: list[object] = [error]
    seen = set()
    while waiting:
        one = waiting.pop()
        if isinstance(one, BaseException) and id(one) not in seen:
            seen.add(id(one))
            BaseException.with_traceback(one, without_ours(one.__traceback__))
            waiting += one.__cause__, one.__context__
            if sys.version_info >= (3, 11) and isinstance(one, BaseExceptionGroup):  # noqa: F821
                waiting += one.exceptions


def runs_magic(frame: "FrameType") -> bool:
    return str(frame.f_globals.get("__name__")).startswith(MAGIC_RUNNERS)


def without_ours(entry: "TracebackType | None") -> "TracebackType | None":
    kept: list[TracebackType] = []
    while entry is not None:
        if not is_ours(entry.tb_frame) and not runs_magic(entry.tb_frame):
            kept.append(entry)
        else:
            # Python drops its import machinery from a traceback, unless it ends in another's loader.
            while kept and kept[-1].tb_frame.f_code.co_filename.startswith("<frozen importlib"):
                kept.pop()
        entry = entry.tb_next
    for earlier in reversed(kept):
        earlier.tb_next, entry = entry, earlier
    return entry
