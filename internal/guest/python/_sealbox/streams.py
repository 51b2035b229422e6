"""sys.stdin, sys.stdout and sys.stderr, which lose nothing when the guest is killed.

Each line is written as it ends. So is each part of a line, until there are
threads or forks, whose lines would be mixed, or so many parts that it is slow.
"""

import _thread
import ctypes
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

EAGER_WRITES = 2000
LINE_BUFFERED = 1  # _IOLBF

libc = ctypes.PyDLL(None)
flush_c = libc.fflush
outputs: dict[int, io.TextIOWrapper] = {}
eager_writes = 0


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


def may_write_parts(code: bytes) -> bool:
    """Without an import or these words, code can only print whole lines."""
    return b"write" in code or b"end" in code or b"input" in code


def is_traced(code: bytes) -> bool:
    """Whether code may trace or step through its calls, and so would meet EagerWrite."""
    return b"settrace" in code or b"setprofile" in code or b"pdb" in code or b"breakpoint" in code


def write_eagerly() -> None:
    global eager_writes
    eager_writes = EAGER_WRITES
    pass_parts_on(not _thread._count())
    for stream in outputs.values():
        if (buffer := stream.buffer) is not None:
            buffer.write = EagerWrite(buffer).write  # type: ignore[method-assign,arg-type]


def pass_parts_on(at_once: bool) -> None:
    """A part that is passed on may wait for a lock, and another thread's line then comes between."""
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
        pass_parts_on(False)
        return start(*arguments, **options)

    setattr(threading, name, start_thread)


class EagerWrite:
    def __init__(self, buffer: io.BufferedWriter) -> None:
        self.buffer = buffer
        self.pid = os.getpid()

    def write(self, data: bytes, /) -> int:
        global eager_writes
        size = io.BufferedWriter.write(self.buffer, data)
        if eager_writes <= 0:
            vars(self.buffer).pop("write", None)
        elif not _thread._count() and os.getpid() == self.pid:
            self.buffer.flush()
            eager_writes -= 1
        return size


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


def complain(text: str) -> None:
    try:
        sys.stderr.write(text)
    except Exception:
        pass
