"""Writes the report, whose format is in internal/guest/call.go."""

import _signal
import _struct
import _thread
import os

from . import order, streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .locks import ForkLock

REPORT_FD = 4
# This pipe tells the orchestrator that a cell has ended, with its count, or that a standby takes over, with its pid.
MARKER_FD, MARKER = 7, _struct.Struct("<II")
CELL_ENDED, TAKING_OVER = 1, 2
ATOMIC = 4096  # A pipe takes this much whole, or not at all.
# Displays and the value leave room for an exception and the end in the 64 MiB that the server keeps.
ROOM = 56 << 20
MAX_TEXT = 16 << 20
MAX_ERROR_TEXT = 1 << 20
MAX_FORMATS = 32

lock = _thread.RLock()
owner = 0
pipe = 0
room = ROOM
fork_lock: "ForkLock | None" = None  # It keeps a forked child's record out of the middle of a long one.


def claim() -> None:
    """Make this process the one that reports."""
    global owner, pipe, lock
    owner, pipe, lock = os.getpid(), os.fstat(REPORT_FD).st_ino, _thread.RLock()
    order.note_pipes(1, 2, REPORT_FD)


def is_owner() -> bool:
    return os.getpid() == owner


def begin() -> None:
    global room
    room, order.given_up = ROOM, False


def end() -> None:
    write(b"\x1eE\0\0\0\0")


def mark(kind: int, number: int) -> None:
    os.write(MARKER_FD, MARKER.pack(kind, number))


def ask_for_variables() -> None:
    """This is the one record that a forked child may write."""
    if os.fstat(REPORT_FD).st_ino != pipe:
        raise RuntimeError(f"the saved variables cannot be loaded: the code has closed descriptor {REPORT_FD}")
    # A thread that held the lock has not come along into a fork.
    with lock if is_owner() else _thread.RLock():
        write_whole(record(b"A", []))


def exit_code(code: int) -> None:
    write(record(b"Q", [b"%d" % code]))


def exception(name: str, message: str, traceback: str) -> None:
    write(record(b"X", [encode(shorten(text, MAX_ERROR_TEXT)) for text in (name, message, traceback)]))


def display(bundle: "Mapping[str, object]") -> None:
    """Send an object's forms by MIME type: text, bytes for an image, or what JSON can hold."""
    streams.drain()
    send_bundle(b"D", bundle)
    order.await_reader(REPORT_FD)


publish = display  # %%capture and IPython put their own function here.


def value(bundle: "Mapping[str, object]") -> None:
    send_bundle(b"V", bundle)


def send_bundle(kind: bytes, bundle: "Mapping[str, object]") -> None:
    global room
    fields: list[bytes] = []
    for mime, form in bundle.items():
        if mime == "text/plain" and isinstance(form, str):
            form = shorten(form, MAX_TEXT)
        encoding, content = encode_form(mime, form)
        if len(content) + 512 > room or len(fields) == 3 * MAX_FORMATS:
            report_cut()
        elif encoding:
            room -= len(content) + len(mime) + 32
            fields += encode(mime), encoding, content
    if fields:
        write(record(kind, fields))


def encode_form(mime: str, form: object) -> tuple[bytes, bytes]:
    """Return how a form is encoded, which is empty if it cannot be, and its bytes."""
    if isinstance(form, str):
        return b"t", encode(form)
    if isinstance(form, bytes | bytearray | memoryview):
        if mime.startswith("text/") or mime.endswith(("xml", "json", "javascript")):
            return b"t", bytes(form)
        import binascii

        return b"t", binascii.b2a_base64(form, newline=False)
    import json

    try:
        text = json.dumps(form, default=plain)
        # JSON has no NaN.
        if "NaN" in text or "Infinity" in text:
            text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    except (TypeError, ValueError, RecursionError):
        report_cut()
        return b"", b""
    return b"j", text.encode()


def plain(thing: object) -> object:
    for method in ("tolist", "isoformat"):
        if hasattr(thing, method):
            return getattr(thing, method)()
    return list(thing) if isinstance(thing, set | frozenset) else str(thing)


def shorten(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    report_cut()
    return f"{text[: most // 2]}\n[{len(text) - most} characters left out]\n{text[-most // 2 :]}"


def report_cut() -> None:
    global room
    if room > 0:
        room -= 6
        write(b"\x1eC\0\0\0\0")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def record(kind: bytes, fields: "Sequence[bytes | memoryview]") -> bytes:
    parts: list[bytes | memoryview] = [b"\x1e", kind, b""]
    for field in fields:
        parts += len(field).to_bytes(4, "little"), field
    parts[2] = (sum(map(len, parts)) - 2).to_bytes(4, "little")
    return b"".join(parts)


def write(data: bytes) -> bool:
    """Return whether the record has gone out."""
    try:
        # The code may have closed the pipe, and opened a file of its own in its place.
        if os.getpid() != owner or os.fstat(REPORT_FD).st_ino != pipe:
            return False
        with lock:
            if len(data) <= ATOMIC:
                os.write(REPORT_FD, data)
            else:
                write_whole(data)
    except OSError:
        return False
    return True


def write_whole(data: bytes) -> None:
    """Put an interrupt off until the record is out, as half of one would hide all that follow."""
    interrupts: list[int] = []
    handler = _signal.getsignal(_signal.SIGINT)
    try:
        if callable(handler):
            _signal.signal(_signal.SIGINT, lambda number, _: interrupts.append(number))
    except ValueError:  # Only the main thread is interrupted.
        handler = None
    try:
        if fork_lock:
            fork_lock.acquire()
        left = memoryview(data)
        while left:
            left = left[os.write(REPORT_FD, left) :]
    finally:
        if fork_lock:
            fork_lock.release()
        if callable(handler):
            _signal.signal(_signal.SIGINT, handler)
            if interrupts:
                _signal.raise_signal(_signal.SIGINT)
