"""sys.stdin, sys.stdout and sys.stderr, which lose nothing when the guest is killed.

Each line is written as it ends. So is each part of a line, until there are
threads or forks, whose lines would be mixed, or so many parts that it is slow.
Where code switches from one output to the other, what it wrote before is read first.
"""

import _thread
import ctypes
import io
import os
import sys

from . import order

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

EAGER_WRITES = 2000
ORDERED_SWITCHES = 1000
LINE_BUFFERED = 1  # _IOLBF

libc = ctypes.PyDLL(None)
flush_c = libc.fflush
outputs: dict[int, io.TextIOWrapper] = {}
eager_writers: "dict[int, EagerWriter]" = {}
eager_writes = 0
ordered_switches = 0
last_written = 0  # The descriptor.


def prepare() -> None:
    """Make the streams in the zygote, on the kinds of file that a guest will have."""
    reader, writer = os.pipe()
    null = os.open(os.devnull, os.O_RDONLY)
    for fd, stand_in in ((0, null), (1, writer), (2, writer)):
        real = os.dup(fd)
        os.dup2(stand_in, fd)
        reopen(fd)
        os.dup2(real, fd)
        os.close(real)
    for fd in (reader, writer, null):
        os.close(fd)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, LINE_BUFFERED, 0)


def reopen(fd: int) -> None:
    name = ("stdin", "stdout", "stderr")[fd]
    mode = "w" if fd else "r"
    raw = io.FileIO(fd, mode, closefd=False)
    raw.name = f"<{name}>"
    buffer = io.BufferedWriter(raw) if fd else io.BufferedReader(raw)
    errors = "backslashreplace" if fd == 2 else "surrogateescape"
    stream = io.TextIOWrapper(buffer, "utf-8", errors, "\n", line_buffering=fd > 0, write_through=fd > 0)
    stream.mode = mode  # type: ignore[misc]
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)
    if fd:
        outputs[fd] = stream


def write_eagerly() -> None:
    global eager_writes, ordered_switches, last_written
    eager_writes, ordered_switches, last_written = EAGER_WRITES, ORDERED_SWITCHES, 0
    set_write_through(not _thread._count())
    for fd, stream in outputs.items():
        if (buffer := stream.buffer) is not None:
            eager_writers[fd] = EagerWriter(fd, buffer)  # type: ignore[arg-type]
            eager_writers[fd].begin()


def stop_eager_writes() -> None:
    """Take EagerWriter away, as a tracer or a debugger would step into it."""
    while eager_writers:
        vars(eager_writers.popitem()[1].buffer).pop("write", None)


def set_write_through(at_once: bool) -> None:
    """Among threads this must be off: a part of a line would wait for a lock while another's line came between."""
    for stream in outputs.values():
        if stream.write_through != at_once:
            try:
                stream.reconfigure(write_through=at_once)
            except (OSError, ValueError, RuntimeError):
                pass  # It is closed, or in use.


def adapt_threading(threading: "Any") -> None:
    name = "_start_joinable_thread" if sys.version_info >= (3, 13) else "_start_new_thread"
    start = getattr(threading, name)

    def start_thread(*arguments: object, **options: object) -> object:
        set_write_through(False)
        return start(*arguments, **options)

    setattr(threading, name, start_thread)


class EagerWriter:
    """Replaces a buffer's write, and flushes each time. After EAGER_WRITES it only keeps the two outputs in order."""

    def __init__(self, fd: int, buffer: io.BufferedWriter) -> None:
        self.fd = fd
        self.buffer = buffer
        self.pid = os.getpid()

    def begin(self) -> None:
        self.buffer.write = self.write  # type: ignore[method-assign,assignment]

    def write(self, data: bytes, /) -> int:
        global eager_writes
        if last_written != self.fd:
            switch_to(self.fd)
        size = io.BufferedWriter.write(self.buffer, data)
        if eager_writes <= 0:
            vars(self.buffer).pop("write", None)
        elif not _thread._count() and os.getpid() == self.pid:
            self.buffer.flush()
            eager_writes -= 1
        return size


def switch_to(fd: int) -> None:
    global last_written, ordered_switches
    other, last_written = eager_writers.get(last_written), fd
    if other and ordered_switches > 0:
        ordered_switches -= 1
        other.begin()
        try:
            if not _thread._count():
                other.buffer.flush()
        except (OSError, ValueError, RuntimeError):
            pass  # It is closed, or in use.
        order.await_reader(other.fd)


def drain() -> None:
    """Wait until all that has been written has been read."""
    flush()
    flush_c(ctypes.c_void_p.in_dll(libc, "stdout"))
    order.await_reader(1)
    order.await_reader(2)


def flush() -> bool:
    """Flush what stands in for the streams, then the streams. Return whether stdout took it all."""
    flushed = True
    stdout = getattr(sys, "stdout", None)
    for stream in (stdout, getattr(sys, "stderr", None), *outputs.values()):
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except Exception:
            flushed = flushed and stream is not stdout
    return flushed


def write_error(text: str) -> None:
    try:
        order.await_reader(1)
        sys.stderr.write(text)
    except Exception:
        pass
