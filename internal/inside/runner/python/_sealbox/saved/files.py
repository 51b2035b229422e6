"""Files, which are opened again at their offset, and the readers and writers of csv."""

import fcntl
import gc
import io
import os
import stat

from . import alarm
from .reducing import Unsaveable, part_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from . import Reduced
    from .reducers import Reducers

KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND
DIALECT = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict".split()


def is_subclassed(file: object) -> bool:
    """A subclass holds more than is known here, so its own __reduce__ must speak for it."""
    return type(file).__module__ != "_io"


def reduce_raw(raw: "Any", reducers: "Reducers") -> "Reduced | None":
    if is_subclassed(raw):
        return None
    if raw.closed:
        return make_closed, (type(raw), raw.name, raw.mode, None)
    if (fd := raw.fileno()) <= 2:
        return io.FileIO, (fd, raw.mode, False)
    status, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL) & KEPT_FLAGS
    if not (stat.S_ISREG(status.st_mode) or os.path.samestat(status, os.stat(os.devnull))):
        raise Unsaveable("an open pipe or device")
    path = os.readlink(link := f"/proc/self/fd/{fd}")
    if os.path.exists(path) and os.path.samestat(status, os.stat(path)):
        return reopen, (path, flags, raw.mode, raw.name, raw.tell())
    try:
        with open(link, "rb") as file:
            contents = file.read()
    except OSError:  # gVisor cannot open a file that has no name.
        contents = os.pread(fd, status.st_size, 0)
    return make_unnamed, (contents, flags, raw.mode, raw.name, raw.tell())


def reopen(path: str, flags: int, mode: str, name: object, offset: int) -> io.FileIO:
    return at_offset(os.open(path, flags), mode, name, offset)


def make_unnamed(contents: bytes, flags: int, mode: str, name: object, offset: int) -> io.FileIO:
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(contents)
        fd = os.dup(file.fileno())
    fcntl.fcntl(fd, fcntl.F_SETFL, flags)
    return at_offset(fd, mode, name, offset)


def at_offset(fd: int, mode: str, name: object, offset: int) -> io.FileIO:
    raw = io.FileIO(fd, mode)  # Given a descriptor, it neither creates nor truncates.
    raw.seek(offset)
    if not isinstance(name, int):
        raw.name = name
    return raw


def make_closed(kind: "Any", name: object, mode: str, encoding: str | None) -> object:
    raw = io.FileIO(os.open(os.devnull, os.O_RDWR), mode.replace("t", ""))
    raw.name = name
    file: Any = raw if kind is io.FileIO else kind(raw, encoding) if encoding else kind(raw)
    if encoding:
        file.mode = mode
    file.close()
    return file


def reduce_buffered(file: "Any", reducers: "Reducers") -> "Reduced | None":
    if is_subclassed(file):
        return None
    if file.closed:
        return make_closed, (type(file), getattr(file, "name", None), mode_of(file), None)
    if file.writable():
        file.flush()
    return make_buffered, (type(file), file.raw, file.tell() if file.seekable() else None)


def mode_of(file: object) -> str:
    mode = getattr(file, "mode", None)
    return mode if isinstance(mode, str) else "r+"


def make_buffered(kind: "Any", raw: "Any", offset: int | None) -> object:
    if offset is not None:
        raw.seek(offset)
    return kind(raw)


def reduce_text(file: "Any", reducers: "Reducers") -> "Reduced | None":
    if is_subclassed(file):
        return None
    if file.closed:
        return make_closed, (type(file), getattr(file, "name", None), mode_of(file), file.encoding)
    position = None
    if file.writable():
        file.flush()
    if file.seekable():
        with alarm.Paused():
            position = position_in(file)
            # With nothing decoded, the only other text that it holds is the newline that it was opened with.
            file.seek(0)
            newline = newline_of(file)
            file.seek(position)
    else:
        newline = newline_of(file)
    options = (file.encoding, file.errors, newline, file.line_buffering, file.write_through)
    return make_text, (file.buffer, options, position, vars(file).get("mode"))


def newline_of(file: "Any") -> "Any":
    return next((part for part in gc.get_referents(file) if type(part) is str and part in "\r\n"), None)


def make_text(buffer: "Any", options: "Any", position: int | None, mode: str | None) -> object:
    file: Any = io.TextIOWrapper(buffer, *options)
    if position is not None:
        file.seek(position)
    if mode:
        file.mode = mode
    return file


def position_in(file: "Any") -> "Any":
    """Return what tell() should. In a loop over the lines it refuses, and after a flush there it is wrong."""
    file.flush()
    if not (end := file.buffer.tell()) or not file.readable():
        return end
    unread = characters_until(file, end)
    if not unread and not file.buffer.read(1):
        return end
    # Decode the last stretch again, from the start of a line, and stop as many characters short of its end.
    start = 0
    if "\n".encode(file.encoding).endswith(b"\n") and "2022" not in file.encoding:
        start = file.buffer.seek(max(end - 4 * unread - (1 << 14), 0))
        start += len(file.buffer.readline(1 << 14)) if start else 0
        file.buffer.seek(max(start - 1, 0))
        start = start if file.buffer.read(1) == b"\n" else 0
    file.seek(start)
    count = characters_until(file, end) - unread
    file.seek(start)
    file.read(count)
    return file.tell()


def characters_until(file: "Any", end: int) -> int:
    """Read the characters that the bytes before an offset make, and count them."""
    buffer, count = file.buffer, 0

    def read1(size: int) -> "Any":
        if buffer.tell() >= end:
            raise EOFError
        return buffer.read(min(size, end - buffer.tell()))

    buffer.read1 = read1
    try:
        # A read that meets the end loses what it had, so the last ones take a character each.
        while text := file.read(1024 if end - buffer.tell() > 1 << 14 else 1):
            count += len(text)
    except EOFError:
        pass
    finally:
        del buffer.read1
    return count


def reduce_in_memory(file: "Any", reducers: "Reducers") -> "Reduced | None":
    if is_subclassed(file) or not file.closed:
        return None
    return make_closed_in_memory, (type(file),)


def make_closed_in_memory(kind: "Any") -> object:
    with kind() as file:
        return file


def dialect_of(thing: "Any") -> dict[str, object]:
    return {name: getattr(thing.dialect, name) for name in DIALECT}


def reduce_csv_reader(reader: "Any", reducers: "Reducers") -> "Reduced":
    lines = part_of(reader, lambda part: hasattr(part, "__next__"))
    return make_csv_reader, (lines.lines if type(lines) is Lines else lines, dialect_of(reader), reader.line_num)


class Lines:
    """Gives a reader blank lines first, which is the only way to set its line_num."""

    def __init__(self, lines: "Iterator[str]", blanks: int) -> None:
        self.lines, self.blanks = lines, blanks

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        if not self.blanks:
            return next(self.lines)
        self.blanks -= 1
        return ""


def make_csv_reader(lines: "Iterator[str]", dialect: "dict[str, Any]", count: int) -> object:
    import _csv

    reader = _csv.reader(Lines(lines, count), **dialect)
    for _ in range(count):
        next(reader)
    return reader


def reduce_csv_writer(writer: "Any", reducers: "Reducers") -> "Reduced":
    return make_csv_writer, (part_of(writer, callable), dialect_of(writer))


def make_csv_writer(write: object, dialect: "dict[str, Any]") -> object:
    import _csv
    from types import SimpleNamespace

    return _csv.writer(SimpleNamespace(write=write), **dialect)
