"""Carries calls of tools out and their answers in, for any thread or event loop."""

import _thread
import json
import os
import select

from .. import report
from ..call import ANSWERS_FD, CHUNK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # An answer's kind and its JSON.
    Answer = tuple[bytes, bytes]

RETURNED, RAISED, REFUSED = b"v", b"e", b"r"
POLL_MS = 100  # How soon a reader notices that its call has ended.


class ToolError(RuntimeError):
    """A tool has failed, or cannot be called. Its name is in `tool`."""

    __module__ = "__main__"
    tool = ""


class Answers:
    """Reads the pipe of answers, and keeps the whole lines that are for this call."""

    def __init__(self, key: str) -> None:
        self.prefix, self.parts = f"{key} ".encode(), [b""]

    def read(self) -> list[bytes]:
        if not (data := os.read(ANSWERS_FD, CHUNK)):
            raise EOFError
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0], self.parts = b"".join([*self.parts, lines[0]]), []
        self.parts.append(rest)
        return [line for line in lines if line.startswith(self.prefix)]


class Line:
    """A thread reads the answers, as an interrupt could make the code's own drop some. It lives while any is due."""

    def __init__(self, told: "dict[str, Any]") -> None:
        self.most_in_flight, self.most_bytes, self.answers = told["in_flight"], told["bytes"], Answers(told["key"])
        self.pid, self.pipe = os.getpid(), inode_of(ANSWERS_FD)
        self.lock = _thread.RLock()
        self.count = self.in_flight = 0
        self.unsent: dict[int, bytes] = {}  # Records, by number.
        self.waiters: dict[int, Callable[[Answer], object]] = {}
        self.is_reading, self.may_read = False, True
        self.why_closed = ""

    def call(self, name: str, arguments: "dict[str, object]") -> object:
        answers: list[Answer] = []
        (arrival := _thread.allocate_lock()).acquire()

        def deliver(answer: "Answer") -> None:
            answers.append(answer)
            arrival.release()

        number = self.begin(name, arguments, deliver)
        try:
            arrival.acquire()
        finally:
            self.forget(number)
        return outcome(name, *answers[0])

    async def call_async(self, name: str, arguments: "dict[str, object]") -> object:
        import asyncio

        loop = asyncio.get_running_loop()
        future: asyncio.Future[Answer] = loop.create_future()

        def deliver(answer: "Answer") -> None:
            try:
                loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(answer))
            except RuntimeError:
                pass  # The loop is closed.

        number = self.begin(name, arguments, deliver)
        try:
            answer = await future
        finally:
            self.forget(number)
        return outcome(name, *answer)

    def begin(self, name: str, arguments: "dict[str, object]", deliver: "Callable[[Answer], object]") -> int:
        if os.getpid() != self.pid:
            raise refusal(name, "this is a forked process: use threads, or call the tool in the parent")
        encoded = encode(name, arguments)
        if len(encoded) > self.most_bytes:
            raise refusal(name, f"its arguments have {len(encoded)} bytes, above the limit of {self.most_bytes}")
        with self.lock:
            if self.why_closed:
                raise refusal(name, self.why_closed)
            if not self.is_reading:
                _thread.start_new_thread(self.read, ())
                self.is_reading = True
            self.count = number = self.count + 1
            self.waiters[number] = deliver
            self.unsent[number] = report.record(b"O", [b"%d" % number, name.encode(), encoded])
            self.send()
        return number

    def forget(self, number: int) -> None:
        """A call that was given up before its turn is never made."""
        with self.lock:
            self.waiters.pop(number, None)
            self.unsent.pop(number, None)

    def send(self) -> None:
        while self.unsent and self.in_flight < self.most_in_flight:
            self.in_flight += 1
            if not report.write(self.unsent.pop(next(iter(self.unsent)))):
                self.close(f"the code has closed descriptor {report.REPORT_FD}")

    def read(self) -> None:
        poll = select.poll()
        poll.register(ANSWERS_FD, select.POLLIN)
        while True:
            is_ready = poll.poll(POLL_MS)
            with self.lock:
                if inode_of(ANSWERS_FD) != self.pipe:
                    self.close(f"the code has closed descriptor {ANSWERS_FD}")
                if is_ready and self.may_read:
                    self.take_answers()
                if not (self.in_flight and self.may_read):
                    self.is_reading = False
                    return

    def take_answers(self) -> None:
        try:
            lines = self.answers.read()
        except (OSError, EOFError, MemoryError) as error:
            return self.close(f"its answer cannot be read: {error!r}")
        for line in lines:
            _, number, kind, content = line.split(b" ", 3)
            self.in_flight -= 1
            if deliver := self.waiters.pop(int(number), None):
                deliver((kind, content))
        self.send()

    def close(self, why: str = "the call that offered it has ended", keep_reading: bool = False) -> None:
        with self.lock:
            self.why_closed, self.may_read = self.why_closed or why, self.may_read and keep_reading
            self.unsent.clear()
            while self.waiters:
                self.waiters.popitem()[1]((REFUSED, json.dumps(why).encode()))


def inode_of(fd: int) -> int | None:
    try:
        return os.fstat(fd).st_ino
    except OSError:
        return None


def encode(name: str, arguments: "dict[str, object]") -> bytes:
    try:
        return json.dumps(arguments, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"the arguments of the tool {name}() must be JSON: {error}") from None


def outcome(name: str, kind: bytes, content: bytes) -> object:
    value = json.loads(content)
    if kind == RETURNED:
        return value
    raise failure(name, value) if kind == RAISED else refusal(name, value)


def refusal(name: str, why: str) -> ToolError:
    return failure(name, f"the tool {name}() cannot be called: {why}")


def failure(name: str, message: str) -> ToolError:
    error = ToolError(message)
    error.tool = name
    return error
