"""Commands that outlive the call which starts them, and the streams that watch them.

A sandbox runs one call at a time, so a stream is a series of calls to
`Watcher.follow`. Threads collect a command's output meanwhile. The main thread
shares no lock with them, as an interrupt can reach it anywhere.
"""

import base64
import collections
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import IO, Any

Event = dict[str, Any]

BACKLOG_BYTES = 4 << 20  # unsent to a watcher, or unread by a command, before the writer must wait
TURN_BYTES = 4 << 20  # sent by one call
TURN_BATCHES = 900  # likewise; a call keeps 1,000 displays
TURN_SECONDS = 0.1  # how long a busy watcher keeps the sandbox while another has news
LINGER_SECONDS = 1.0  # how long an ended command's children may go on adding to its output

commands: dict[int, "Command"] = {}
watchers: dict[str, "Watcher"] = {}
_bell: "queue.SimpleQueue[None]" = queue.SimpleQueue()  # safe in a signal handler


def _ring() -> None:
    if _bell.empty():
        _bell.put(None)


def _thread(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="sealbox-command", daemon=True)
    thread.start()
    return thread


class Command:
    """A bash command in a session of its own, which a cell's interrupt does not reach."""

    def __init__(self, script: bytes, variables: dict[str, str], settings: Event) -> None:
        stdin = settings["stdin"]
        self.process = subprocess.Popen(
            ["bash", "-c", script],
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            cwd=settings["cwd"],
            env=variables,
            start_new_session=True,
        )
        self.pid = self.process.pid
        self.listing = settings["listing"] | {"pid": self.pid}
        self._seconds, self._output_bytes = settings["seconds"], settings["output_bytes"]
        self._late = False
        self.gone = threading.Event()
        self.end: Event | None = None
        self.takes_input = stdin
        self._input: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._given = self._written = 0

    def collect(self) -> None:
        """Start passing output to the watchers."""
        commands[self.pid] = self
        try:
            pipes = {"stdout": self.process.stdout, "stderr": self.process.stderr}
            readers = [_thread(self._read, name, pipe) for name, pipe in pipes.items()]
            if self.process.stdin:
                _thread(self._write, self.process.stdin)
            _thread(self._time)
            _thread(self._wait, readers)
        except RuntimeError:  # the sandbox is at its limit of processes
            self.signal(signal.SIGKILL)
            self.process.wait()
            self.gone.set()
            self._input.put(None)
            del commands[self.pid]
            raise

    def signal(self, number: int) -> None:
        try:
            os.killpg(self.pid, number)
        except ProcessLookupError:
            pass

    def give(self, data: bytes) -> bool:
        """Queue data for stdin, unless too much is waiting there."""
        if self._given - self._written > BACKLOG_BYTES:
            return False
        self._given += len(data)
        self._input.put(data)
        return True

    def close_input(self) -> None:
        self.takes_input = False
        self._input.put(None)

    def _watchers(self) -> list["Watcher"]:
        return [watcher for watcher in list(watchers.values()) if watcher.command is self]

    def _held_up(self) -> bool:
        return any(watcher.backlog() > BACKLOG_BYTES for watcher in self._watchers())

    def _tell(self, stream: str, data: bytes) -> None:
        if self.end is None:
            event = {stream: base64.b64encode(data).decode()}
            for watcher in self._watchers():
                watcher.add(event, len(data))

    def _time(self) -> None:
        if not self.gone.wait(self._seconds):
            self._late = True
            self.signal(signal.SIGKILL)

    def _read(self, stream: str, pipe: IO[bytes]) -> None:
        room = self._output_bytes
        with pipe:
            while data := pipe.read(1 << 16):
                if room > 0:
                    self._tell(stream, data[:room])
                if 0 <= room < len(data):
                    note = f"\n[sealbox] Only the first {self._output_bytes} bytes of {stream} were kept.\n"
                    self._tell("stderr", note.encode())
                room -= len(data)
                while self.end is None and self._held_up():
                    time.sleep(0.02)

    def _write(self, pipe: IO[bytes]) -> None:
        with pipe:
            try:
                while (data := self._input.get()) is not None:
                    rest = memoryview(data)
                    while rest:
                        rest = rest[pipe.write(rest) :]
                    self._written += len(data)
            except BrokenPipeError:
                self.takes_input = False

    def _wait(self, readers: list[threading.Thread]) -> None:
        code = self.process.wait()
        commands.pop(self.pid, None)
        self.gone.set()
        self.close_input()
        for reader in readers:
            reader.join(LINGER_SECONDS)
            while reader.is_alive() and self._held_up():
                while self._held_up():
                    time.sleep(0.02)
                reader.join(LINGER_SECONDS)
        self.end = {"end": code, "late": self._late}
        for watcher in self._watchers():
            watcher.add(self.end, 0)


class Watcher:
    """One client's stream of a command's output and end."""

    def __init__(self, name: str, command: Command) -> None:
        self.name = name
        self.command = command
        self._events: collections.deque[tuple[Event, int, float]] = collections.deque()
        self._added = self._taken = 0
        self._adding = threading.Lock()
        self._gave_way = 0.0
        watchers[name] = self

    def backlog(self) -> int:
        return self._added - self._taken

    def add(self, event: Event, size: int) -> None:
        size += 256  # what holding it costs
        with self._adding:
            self._added += size
            self._events.append((event, size, time.monotonic()))
        _ring()

    def follow(self, send: Callable[[list[Event]], None], seconds: float) -> None:
        """Send events until the end, a nudge, a call's worth, or another watcher's turn."""
        interrupted = False

        def interrupt(_number: int, _frame: object) -> None:
            nonlocal interrupted
            interrupted = True
            _ring()

        previous = {number: signal.signal(number, interrupt) for number in (signal.SIGURG, signal.SIGINT)}
        try:
            began, taken, batches = time.monotonic(), self._taken, 0
            while not interrupted and batches < TURN_BATCHES and self._taken - taken < TURN_BYTES:
                if time.monotonic() >= began + seconds:
                    return
                if batch := self._take():
                    send(batch)
                    batches += 1
                    if "end" in batch[-1]:
                        del watchers[self.name]
                        return
                    time.sleep(0.005)  # lets a stream of small writes gather
                if self._should_give_way(time.monotonic() - began, busy=batches > 0):
                    self._gave_way = time.monotonic()
                    return
                if not self._events:
                    try:
                        _bell.get(timeout=TURN_SECONDS)
                    except queue.Empty:
                        pass
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _take(self) -> list[Event]:
        batch: list[Event] = []
        bound = self._taken + TURN_BYTES // 4
        while self._events and self._taken < bound:
            event, size, _ = self._events.popleft()
            self._taken += size
            batch.append(event)
            if "end" in event:
                break
        return batch

    def _should_give_way(self, held: float, busy: bool) -> bool:
        waiting = [other._events[0][2] for other in list(watchers.values()) if other is not self and other._events]
        if not waiting:
            return False
        # News that was already there when this watcher last gave way belongs to
        # a slow client. Each call is a receipt, so its next offer comes twice as late.
        return held >= max(self._gave_way - max(waiting), TURN_SECONDS if busy else 0)
