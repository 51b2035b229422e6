"""Carries layers of saved variables from the server and to it, as internal/guest/call.go specifies."""

import os

from _sealbox_zygote import linux

from . import report, saved
from .call import CALL_FD, CHUNK, Call, decode, take
from .locks import ForkLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from .saved import Layer, Lost, Namespace

MAX_PIECE = 1 << 20

# A process holds this while it reads an answer. Its file is empty unless one has been read in part.
turn: ForkLock | None = None
is_cut = False  # Whether a piece of the new layer could not be sent.


def share_with_forks() -> None:
    """Let forked children ask too, one at a time."""
    global turn
    turn, report.fork_lock = ForkLock(), ForkLock()


def load(call: Call, namespace_of: "Callable[[str], Namespace]", but: "set[str]") -> "Lost":
    """Ask for the saved variables, and load all but some keys."""
    if turn is None:
        return ask_and_load(call, namespace_of, but)
    if not turn.is_open():
        raise RuntimeError(f"the saved variables cannot be loaded: the code has closed descriptor {turn.fd}")
    turn.acquire()
    try:
        if os.fstat(turn.fd).st_size:
            raise RuntimeError("the saved variables cannot be loaded in this call: an earlier load was cut short")
        os.ftruncate(turn.fd, 1)
        lost = ask_and_load(call, namespace_of, but)
        os.ftruncate(turn.fd, 0)
        return lost
    finally:
        turn.release()


def ask_and_load(call: Call, namespace_of: "Callable[[str], Namespace]", but: "set[str]") -> "Lost":
    report.ask_for_variables()
    layers = answer(but)
    try:
        return saved.load(layers, namespace_of, sandbox=call.sandbox)
    finally:
        for _ in layers:  # The next thing on the pipe must find it empty.
            pass


def answer(but: "set[str]") -> "Iterator[Layer]":
    left = 0

    def readinto(buffer: memoryview) -> int:
        nonlocal left
        count = os.readv(CALL_FD, [buffer[:left]])
        if not count and left and buffer:
            os._exit(0)  # The sandbox is closing.
        left -= count
        return count

    while keys := take(int.from_bytes(take(4), "little")):
        left = int.from_bytes(take(8), "little")
        if left > MAX_PIECE:
            widen(CALL_FD)
        yield [key for key in decode(keys).split("\n") if key not in but], left, readinto
        while left:
            left -= len(take(min(left, CHUNK)))


def save(
    call: Call, namespaces: "dict[str, Namespace]", whole: bool, deleted: "Iterable[str]" = (), reported: bool = True
) -> None:
    """Send a new layer. If this raises, the server keeps the layers that it has."""
    global is_cut
    is_cut = False
    keys, lost = saved.save(
        namespaces,
        send,
        sandbox=call.sandbox,
        room=call.save_room - (0 if whole else call.saved_bytes),
        seconds=call.save_seconds,
        whole=whole,
        deleted=deleted,
        reported=reported,
    )
    if is_cut:
        raise OSError(f"the code has closed or changed descriptor {report.REPORT_FD}")
    if reported:
        report_losses(lost)
    report.write(report.record(b"S", [b"all" if whole else b"", report.encode("\n".join(keys))]))


def begin_saving() -> None:
    report.write(report.record(b"T", []))


def send(data: bytes | memoryview) -> None:
    global is_cut
    view = memoryview(data).cast("B")
    if len(view) > MAX_PIECE:
        widen(report.REPORT_FD)
    for start in range(0, len(view), MAX_PIECE):
        if not report.write(report.record(b"B", [view[start : start + MAX_PIECE]])):
            is_cut = True


def widen(pipe: int) -> None:
    """A wider pipe wakes its two ends less often. If this fails, it is only slower."""
    set_pipe_size = 1031
    linux.libc.fcntl(pipe, set_pipe_size, MAX_PIECE)


def report_losses(lost: "Lost") -> None:
    for key, reason in lost:
        report.write(report.record(b"L", [report.encode(key), report.encode(reason)]))
