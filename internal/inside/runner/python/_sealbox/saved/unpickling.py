"""Unpickles a layer's variables one by one, with one memo."""

import io

from . import alarm, modules, records
from .loading import Damaged, Input
from .records import given_objects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from . import Namespace
    from .salvage import Salvager

forked = False  # Whether another sandbox saved the layer that is being loaded.


class Unpickler(modules.import_pickle().Unpickler):  # type: ignore[misc]
    def find_class(self, module: str, name: str) -> object:
        return modules.find(module, name)


class Failed:
    """Stands for an object that could not be loaded."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def raise_error(self) -> None:
        raise self.error


class Pickle:
    """One variable's records, as a file for an unpickler."""

    def __init__(self, source: Input, seconds: float) -> None:
        self.source, self.seconds = source, seconds
        self.left = self.size = 0  # Of the PICKLE record at hand, and of all so far.
        self.kept: list[bytes] = []  # What has been read, for a second try.
        self.buffers: list[object] = []
        self.entries: int | None = None  # From the END record.

    def take(self, size: int, into: memoryview | None = None) -> bytes:
        """The variable is making progress, so its time begins again."""
        alarm.allow(alarm.NEVER)
        while not self.left and self.entries is None:
            self.next_record()
        if size > self.left:
            raise EOFError("the pickle ends early")
        if into is None:
            data = self.source.read(size)
        else:
            self.source.readinto(into)
            data = bytes(into) if self.size <= records.MAX_HELD else b""
        self.left -= size
        if self.size <= records.MAX_HELD:
            self.kept.append(data)
        alarm.allow(self.seconds)
        return data

    def next_record(self) -> None:
        kind, size, *rest = self.source.record()
        if kind == records.PICKLE:
            self.left = self.source.expect(size)
            self.size += size
        elif kind == records.BUFFER:
            self.buffers.append(self.read_buffer(self.source.expect(size), rest[0]))
        elif kind == records.END:
            self.entries = size
        else:
            raise Damaged

    def read_buffer(self, size: int, layout: "Any") -> object:
        made: object
        try:
            if layout is None:
                memory = memoryview(bytearray(size))
                made = memory.obj
            else:
                from . import arrays

                made, memory = arrays.allocate(*layout)
        except Exception as error:
            self.source.skip(size)
            return Failed(error)
        if len(memory) != size:
            raise Damaged
        self.source.readinto(memory)
        return made

    def finish(self) -> int:
        """Read to the END record, and return the memo's size."""
        while self.entries is None:
            if self.left:
                self.take(min(self.left, records.BATCH))
                alarm.allow(alarm.NEVER)
            else:
                self.next_record()
        return self.entries


class File:
    """An unpickler keeps its file and its buffers. This passes on those of the variable at hand."""

    def __init__(self, read: "Callable[..., bytes]", buffers: "list[Any]") -> None:
        self.turn_to(read, buffers)

    def turn_to(self, read: "Callable[..., bytes]", buffers: "list[Any]") -> None:
        self.take, self.buffers, self.taken = read, buffers, 0

    def read(self, size: int) -> bytes:
        return self.take(size)

    def readinto(self, buffer: memoryview) -> int:
        self.take(len(buffer), buffer)
        return len(buffer)

    def readline(self) -> bytes:
        raise Damaged  # No instruction of protocol 5 has a line.

    def __iter__(self) -> "File":
        return self

    def __next__(self) -> object:
        self.taken += 1
        if isinstance(buffer := self.buffers[self.taken - 1], Failed):
            buffer.raise_error()
        return buffer


class Values:
    def __init__(self, source: Input, namespaces: "list[Namespace]", seconds: float, is_forked: bool) -> None:
        global forked
        self.source, self.seconds, forked = source, seconds, is_forked
        self.salvager: Salvager | None = None
        given = given_objects(namespaces)
        self.entries = len(given)
        # This pickle puts them in the memo: NEXT_BUFFER, MEMOIZE and POP for each, and then NONE and STOP.
        self.file = File(io.BytesIO(b"\x97\x940" * len(given) + b"N.").read, given)
        self.unpickler: Any = Unpickler(self.file, buffers=self.file)
        self.unpickler.load()

    def read(self) -> "Callable[[], Any] | None":
        """Read a variable. Return a function that gives it or raises its error, or None if it was abandoned."""
        pickle = Pickle(self.source, self.seconds)
        self.file.turn_to(pickle.take, pickle.buffers)
        outcome = self.attempt()
        entries = pickle.finish()
        if isinstance(outcome, Failed) and not self.salvager:
            from .salvage import Salvager

            memo = {index: each for index, each in self.unpickler.memo.copy().items() if index < self.entries}
            self.unpickler = self.salvager = Salvager(self.file, memo, self.seconds)
            if entries and pickle.size <= records.MAX_HELD:
                # Later variables may share those of its parts that do load.
                self.file.turn_to(io.BytesIO(b"".join(pickle.kept)).read, pickle.buffers)
                outcome = self.attempt()
        if self.salvager and isinstance(outcome, Failed):
            self.salvager.give_up(self.entries, entries or self.entries, outcome)
        if not entries:
            return None
        self.entries = entries
        value = outcome if type(outcome) is Failed else outcome[0]
        return value.raise_error if type(value) is Failed else lambda: value

    def attempt(self) -> "Any":
        try:
            try:
                alarm.allow(self.seconds)
                return self.unpickler.load()
            finally:
                alarm.allow(alarm.NEVER)
        except (KeyboardInterrupt, Damaged):
            raise
        except BaseException as error:
            return Failed(error)
