from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from concurrent import futures
from contextlib import closing
from typing import TYPE_CHECKING, Any, cast

import httpx

from ._commands import KILL_SECONDS, Job, Log, ProcessHandle, ProcessInfo, Reading, Stream, input_pieces, may_not_read
from ._local import Content, pieces
from ._merge import hang_up, in_thread, merge_threads
from ._result import CommandResult, Exit

if TYPE_CHECKING:
    from ._sync import Sandbox


class Process(ProcessHandle):
    """A command that runs in a sandbox. Get one from `Sandbox.start` or `Sandbox.process`."""

    def __init__(self, sandbox: Sandbox, id: str, body: Mapping[str, Any] | None = None) -> None:
        super().__init__(sandbox._client._connection, sandbox, id, body)
        self._client = sandbox._client

    def info(self) -> ProcessInfo:
        return cast(ProcessInfo, self._client._call("GET", self._route).json())

    def wait(self, timeout: float | None = None) -> Exit:
        """Returns how it ended. After `timeout` seconds it raises TimeoutError, and the process runs on."""
        polls = self._polls(timeout)
        while not (end := self._ending(self._client._call("GET", next(polls)).content)):
            pass
        return end

    def logs(
        self, stream: Stream | None = None, *, offset: int | None = 0, follow: bool = True
    ) -> Generator[Log, None, None]:
        """Yields one stream, or both, up to the process's end, or without `follow` as far as it has come.

        Output that the server no longer holds is an error; `offset=None` begins with what it has. It is not verified.
        """
        return self._read(self._readings(stream, offset, follow))

    def send(self, data: Content = b"", *, close: bool = False) -> None:
        """Writes to its stdin, and waits while that is full."""
        self._client._call("POST", self._input(close), content=b"".join(pieces(data)))

    def signal(self, signal: str | int) -> None:
        """Sends its process group a signal, such as "TERM"."""
        self._client._call("POST", self._route + "/signal", json={"signal": str(getattr(signal, "name", signal))})

    def kill(self) -> None:
        """Ends it, with all that it started."""
        self.signal("KILL")

    def resize(self, cols: int, rows: int) -> None:
        self._client._call("POST", self._route + "/resize", json={"cols": cols, "rows": rows})

    def _read(self, readings: Sequence[Reading], stdin: bytes = b"") -> Generator[Log, None, None]:
        followed: dict[Reading, httpx.Response] = {}
        stopped = False

        def read(reading: Reading) -> Generator[Log, None, None]:
            while not (reading.done or stopped):
                if reading.follow:  # no later request may use a connection that this one can hang up
                    response = followed[reading] = self._client._open(reading.route(), headers={"Connection": "close"})
                else:
                    response = self._client._open(reading.route())
                with closing(response), reading.attempt(response):
                    for chunk in () if stopped else response.iter_bytes():
                        yield from reading.take(chunk)
            yield from reading.take(b"")

        def feed() -> Generator[Log, None, None]:
            with may_not_read():
                for piece, last in input_pieces(stdin):
                    self.send(piece, close=last)
            yield from ()

        try:
            yield from merge_threads([*map(read, readings), *([feed()] if stdin else [])])
        finally:
            stopped = True
            for response in list(followed.values()):
                hang_up(response)

    def _finish(self, job: Job, end: Exit | None) -> CommandResult:
        readings = [Reading(self._route, name, 0, follow=not end) for name in job.written(end)]
        with closing(self._read(readings, job.stdin)) as logs:
            for log in logs:
                job.add(log)
        return job.finish(end or self.wait())


def launch(sandbox: Sandbox, body: Mapping[str, Any], wait: float = 0) -> tuple[Process, bytes]:
    response = sandbox._client._call("POST", f"{sandbox._route}/processes?wait={wait}", json=body)
    return Process(sandbox, response.json()["id"], body), response.content


def execute(sandbox: Sandbox, job: Job) -> CommandResult:
    # An interrupt must not lose the reply that says which process to kill.
    starting = in_thread(lambda: launch(sandbox, job.body, job.wait))
    try:
        process, reply = starting.result()
        return process._finish(job, process._ending(reply))
    except BaseException:
        futures.wait([in_thread(lambda: starting.result()[0].kill())], KILL_SECONDS)
        raise
