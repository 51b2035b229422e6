"""Reads layers, and binds the variables that this process has not."""

import gc
import io
import marshal

from .. import errors, notebook, session
from . import alarm, covered, modules, reasons, records
from .applying import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from . import Layer, Lost, Namespace

DAMAGED = "its saved form is damaged"
MAX_REASON = 300


class Damaged(Exception):
    pass


class Pipe(io.RawIOBase):
    def __init__(self, size: int, readinto: "Callable[[memoryview], int]") -> None:
        self.left, self.fill = size, readinto

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "Any") -> int:
        count = self.fill(memoryview(buffer)[: self.left]) if self.left else 0
        self.left -= count
        return count


class Input:
    def __init__(self, size: int, readinto: "Callable[[memoryview], int]") -> None:
        self.left, self.reader = size, io.BufferedReader(Pipe(size, readinto), records.BATCH)

    def expect(self, size: int) -> int:
        if type(size) is not int or not 0 <= size <= self.left:
            raise Damaged
        return size

    def read(self, size: int) -> bytes:
        data = self.reader.read(self.expect(size))
        self.advance(len(data), size)
        return data

    def readinto(self, buffer: memoryview) -> None:
        self.expect(len(buffer))
        self.advance(self.reader.readinto(buffer), len(buffer))

    def advance(self, count: int, wanted: int) -> None:
        self.left -= count
        if count < wanted:
            raise Damaged

    def skip(self, size: int) -> None:
        self.expect(size)
        while size:
            size -= len(self.read(min(size, records.BATCH)))

    def record(self) -> "Any":
        return marshal.loads(self.read(int.from_bytes(self.read(4), "little")))

    def drain(self) -> None:
        while self.reader.read(records.BATCH):
            pass


class Loading:
    def __init__(self, namespace_of: "Callable[[str], Namespace]", sandbox: str) -> None:
        self.namespace_of, self.sandbox = namespace_of, sandbox
        self.settings = Settings()
        self.lost: Lost = []
        self.wanted: set[str] = set()  # The keys of the layer at hand that are yet to be read.
        self.has_garbage = False

    def run(self, layers: "Iterable[Layer]") -> "Lost":
        for keys, size, readinto in layers:
            source = Input(size, readinto)
            self.wanted = {key for key in keys if not self.is_bound(key)}
            try:
                with alarm.Ticking():
                    self.read_layer(source)
            except Exception:
                pass  # What it has not given is named below.
            finally:
                source.drain()
            for key in [key for key in keys if key in self.wanted]:
                self.lose(key, DAMAGED)
        covered.clear()
        if self.has_garbage:
            gc.collect()  # A variable that has been replaced may hold a lock on a database.
        self.settings.finish()
        return self.lost

    def read_layer(self, source: Input) -> None:
        form, sandbox, seconds, contexts, modules.folders = source.record()
        if form != records.FORMAT:
            raise Damaged
        values = None
        while self.wanted:
            kind, key, *rest = source.record()
            if kind == records.DELETED:
                self.wanted.difference_update(key)
            elif kind == records.PLAIN:
                for each, value in key.items():
                    self.bind(each, lambda value=value: value)  # type: ignore[misc]
            elif kind == records.MODULE:
                self.bind(key, lambda description=rest[0]: modules.load(*description))  # type: ignore[misc]
            elif kind == records.LOST:
                if key in self.wanted:
                    self.lose(key, str(rest[0]), reported=rest[1])
            elif kind == records.VALUE:
                if values is None:
                    from .unpickling import Values

                    # The call's own timeout is about as long as the save had, and must not come first.
                    values = Values(source, [*map(self.namespace_of, contexts)], seconds / 2, sandbox != self.sandbox)
                # Even one that is not wanted may hold a part of one that is.
                self.has_garbage |= key not in self.wanted
                if outcome := values.read():
                    self.bind(key, outcome)
            else:
                raise Damaged

    def is_bound(self, key: str) -> bool:
        context, _, name = key.rpartition(" ")
        if key[:1] == "<" or name == "__annotations__" or name in session.tools:
            return False
        namespace = self.namespace_of(context)
        return dict.__contains__(namespace, name) and not notebook.is_ipythons(name, dict.get(namespace, name))

    def bind(self, key: str, get: "Callable[[], Any]") -> None:
        if key not in self.wanted:
            covered[key] = get
            return
        covered.pop(key, None)
        context, _, name = key.rpartition(" ")
        try:
            value = get()
            if key[0] == "<":
                self.settings.apply(key, value)
            elif name == "__annotations__":
                dict.__setitem__(namespace := self.namespace_of(context), name, value | dict.get(namespace, name, {}))
            elif name in session.tools:
                session.beneath_tools.setdefault(name, value)
            elif notebook.is_ipythons(name, dict.get(namespace := self.namespace_of(context), name)):
                session.displacing[name] = namespace[name] = value
            else:
                dict.setdefault(namespace, name, value)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.lose(key, reason_for(error), reported=key == "_")
        self.wanted.discard(key)

    def lose(self, key: str, reason: str, reported: bool = False) -> None:
        self.wanted.discard(key)
        if key[:1] != "<":
            reasons[key] = reason
        if not reported:
            self.lost.append((key, reason))


def reason_for(error: BaseException) -> str:
    if isinstance(error, alarm.TimedOut):
        return "it took too long to load"
    return f"loading it raised {type(error).__name__}: {errors.message(error)}"[:MAX_REASON]
