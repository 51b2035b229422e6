"""Pickles variables one by one with one memo, so that aliases hold and a variable that fails leaves no trace."""

import time
from types import FunctionType

from .. import errors, execute
from . import alarm, modules, records, settings
from .records import record
from .reducers import Reducers
from .reducing import Unsaveable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from . import Namespace

DEPTH = 4000  # The stack holds this much of the pickler's recursion, whatever limit the code has set.
IGNORE_ALL = ("ignore", None, Warning, None, 0)
FRAME = 0x95
MANY = 100_000
END_SIZE = len(record(records.END, 0))


class TooLarge(BaseException):
    pass


class Pickler(modules.import_pickle().Pickler):  # type: ignore[misc]
    reducer_override: "Callable[[Any], Any]"


def write_all(
    values: "dict[str, Any]",
    namespaces: "list[Namespace]",
    output: records.Output,
    deadline: float,
    lose: "Callable[[str, str], None]",
) -> None:
    """Write each value or lose it. One that needs much of the room or the time waits for the others."""
    writer = Writer(output, namespaces)
    waiting = [(key, 0) for key in sorted(values, key=lambda key: rank(key, values[key]))]
    limit = execute.get_limit()
    execute.set_limit(DEPTH)
    filters = settings.warning_filters()
    filters.insert(0, IGNORE_ALL)
    try:
        with alarm.Ticking(), modules.Muted():
            for index, (key, tries) in enumerate(waiting):
                others = len(waiting) - index - 1
                room = output.room // 2 if others and not tries else output.room
                seconds = (deadline - time.monotonic()) / min(others + 1, 4)
                writer.may_stream = bool(tries or not others)
                # The last try takes only what a view shows, as the whole array has not fitted.
                writer.reducers.copy_views = tries == 2
                error = writer.try_to_write(key, values[key], room, seconds)
                if type(error) is TooLarge and tries < 2 or type(error) is alarm.TimedOut and others and not tries:
                    waiting.append((key, tries + 1))
                elif error:
                    lose(key, reason_for(error, values[key], room))
    finally:
        execute.set_limit(limit)
        filters.remove(IGNORE_ALL)
        writer.reducers.tidy()
        del writer.pickler  # The two hold each other, and its memo may be large.


def rank(key: str, value: object) -> int:
    """Settings and definitions come first, as an object's own code may need them in order to load."""
    if key[0] == "<":
        return 0
    return 1 if type(value) is FunctionType or issubclass(type(value), type) else 2


def reason_for(error: BaseException, value: object, room: int) -> str:
    if isinstance(error, Unsaveable):
        return f"it {'is' if error.thing is value else 'holds'} {error}, which cannot be saved"
    if isinstance(error, TooLarge):
        return f"it is too large for the {max(room, 0) / (1 << 20):,.1f} MiB that the sandbox had left"
    if isinstance(error, alarm.TimedOut):
        return "it took too long to save"
    if isinstance(error, RecursionError):
        return "it is nested too deeply to be saved"
    return f"saving it raised {type(error).__name__}: {errors.message(error)}"


class Writer:
    """The pickler's file. It holds a variable's records back until the variable is known to be whole and to fit."""

    def __init__(self, output: records.Output, namespaces: "list[Namespace]") -> None:
        self.output, self.reducers = output, Reducers(namespaces)
        self.pickler = Pickler(self, 5, buffer_callback=self.write_buffer)
        self.pickler.reducer_override = self.reducers.reduce
        given = records.given_objects(namespaces)
        self.pickler.memo = {id(each): (index, each) for index, each in enumerate(given)}
        self.entries = len(given)  # Of the memo, after the last variable that was written.
        self.streaming = False
        # A pickle that is too long to hold cannot be tried twice at a load, so it waits until others have their parts.
        self.may_stream = False
        self.echo: Any = None
        self.before: dict[int, Any] | None = None  # The memo as it was before this variable, if that has been noted.

    def try_to_write(self, key: str, value: object, room: int, seconds: float) -> BaseException | None:
        deadline = time.monotonic() + seconds
        self.reducers.flat = False
        # Once a large variable is in the memo, a copy of that would take several times the variable's own memory.
        is_long = type(value) in (list, dict, set, tuple) and value.__sizeof__() > 8 * MANY
        self.before = self.pickler.memo.copy() if (is_long or self.may_stream) and self.entries < MANY else None
        error = self.attempt(key, value, room, deadline) if seconds > 0 else alarm.TimedOut()
        if isinstance(error, RecursionError):
            self.reducers.flat = True
            error = self.attempt(key, value, room, deadline)
        if not error and self.pickled > records.MAX_HELD:
            # That only measured it.
            self.forget()
            self.streaming = True
            error = self.attempt(key, value, room, deadline)
            self.streaming = False
            if error:
                self.output.write(record(records.END, 0))
        if not error:
            for part in self.held:
                self.output.write(part)
            self.entries = self.entries_now
            self.output.write(record(records.END, self.entries))
            self.reducers.commit()
        return error

    def attempt(self, key: str, value: object, room: int, deadline: float) -> BaseException | None:
        self.held: list[bytes | memoryview] = []
        self.room, self.pickled = room - END_SIZE, 0
        box = self.reducers.box(value)
        try:
            try:
                self.add(record(records.VALUE, key))
                alarm.allow(deadline - time.monotonic())
                self.pickler.dump(box)
            finally:
                alarm.allow(alarm.NEVER)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            # To forget takes a pass over the memo, which a value that was refused at once has not touched.
            if self.reducers.accepted or not isinstance(error, Unsaveable) or error.thing is not value:
                self.forget()
            return error.with_traceback(None)
        self.entries_now = self.index_of(box) + 1
        return None

    def forget(self) -> None:
        memo = self.before or self.pickler.memo.copy()
        self.pickler.memo = {key: entry for key, entry in memo.items() if entry[0] < self.entries}

    def index_of(self, memoized: object) -> int:
        """The memo has no length. But a pickle of something that is in it is just its index."""
        self.echo = b""
        self.pickler.dump(memoized)
        data, self.echo = self.echo[2:], None
        return int.from_bytes((data[9:] if data[0] == FRAME else data)[1:-1], "little")

    def write(self, data: bytes | bytearray) -> None:
        if self.echo is not None:
            self.echo += data
            return
        self.pickled += len(data)
        if self.pickled > records.MAX_HELD and not self.may_stream:
            raise TooLarge
        self.add(record(records.PICKLE, len(data)), memoryview(data))

    def write_buffer(self, buffer: "Any") -> None:
        layout, data = self.reducers.layouts.pop(id(buffer), None) or (None, buffer.raw())
        self.add(record(records.BUFFER, len(data), layout), data)

    def add(self, *parts: bytes | memoryview) -> None:
        self.room -= sum(map(len, parts))
        if self.room < 0:
            raise TooLarge
        if self.streaming:
            with alarm.Paused():
                for part in parts:
                    self.output.write(part)
        elif self.pickled <= records.MAX_HELD:
            self.held += parts
