from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, cast

from ._commands import KILL_SECONDS, Job, Log, ProcessHandle, ProcessInfo, Reading, Stream, input_pieces, may_not_read
from ._local import Content, pieces
from ._merge import merge_tasks
from ._result import CommandResult, Exit

if TYPE_CHECKING:
    from ._async import AsyncSandbox

# The event loop keeps no task alive that nobody awaits.
_killing: set[asyncio.Task[None]] = set()


class AsyncProcess(ProcessHandle):
    """Process for asyncio, with the same methods."""

    def __init__(self, sandbox: AsyncSandbox, id: str, body: Mapping[str, Any] | None = None) -> None:
        super().__init__(sandbox._client._connection, sandbox, id, body)
        self._client = sandbox._client

    async def info(self) -> ProcessInfo:
        return cast(ProcessInfo, (await self._client._call("GET", self._route)).json())

    async def wait(self, timeout: float | None = None) -> Exit:
        polls = self._polls(timeout)
        while not (end := self._ending((await self._client._call("GET", next(polls))).content)):
            pass
        return end

    def logs(
        self, stream: Stream | None = None, *, offset: int | None = 0, follow: bool = True
    ) -> AsyncGenerator[Log, None]:
        return self._read(self._readings(stream, offset, follow))

    async def send(self, data: Content = b"", *, close: bool = False) -> None:
        await self._client._call("POST", self._input(close), content=b"".join(pieces(data)))

    async def signal(self, signal: str | int) -> None:
        await self._client._call("POST", self._route + "/signal", json={"signal": str(getattr(signal, "name", signal))})

    async def kill(self) -> None:
        await self.signal("KILL")

    async def resize(self, cols: int, rows: int) -> None:
        await self._client._call("POST", self._route + "/resize", json={"cols": cols, "rows": rows})

    def _read(self, readings: Sequence[Reading], stdin: bytes = b"") -> AsyncGenerator[Log, None]:
        async def read(reading: Reading) -> AsyncGenerator[Log, None]:
            while not reading.done:
                async with aclosing(await self._client._open(reading.route())) as response:
                    with reading.attempt(response):
                        async for chunk in response.aiter_bytes():
                            for log in reading.take(chunk):
                                yield log
            for log in reading.take(b""):
                yield log

        async def feed() -> AsyncGenerator[Log, None]:
            with may_not_read():
                for piece, last in input_pieces(stdin):
                    await self.send(piece, close=last)
            return
            yield

        return merge_tasks([*map(read, readings), *([feed()] if stdin else [])])

    async def _finish(self, job: Job, end: Exit | None) -> CommandResult:
        readings = [Reading(self._route, name, 0, follow=not end) for name in job.written(end)]
        async with aclosing(self._read(readings, job.stdin)) as logs:
            async for log in logs:
                job.add(log)
        return job.finish(end or await self.wait())


async def launch(sandbox: AsyncSandbox, body: Mapping[str, Any], wait: float = 0) -> tuple[AsyncProcess, bytes]:
    response = await sandbox._client._call("POST", f"{sandbox._route}/processes?wait={wait}", json=body)
    return AsyncProcess(sandbox, response.json()["id"], body), response.content


async def execute(sandbox: AsyncSandbox, job: Job) -> CommandResult:
    async def kill() -> None:
        with suppress(Exception):  # the caller is told of the first failure
            await (await starting)[0].kill()

    # A cancellation must not lose the reply that says which process to kill.
    starting = asyncio.create_task(launch(sandbox, job.body, job.wait))
    try:
        process, reply = await asyncio.shield(starting)
        return await process._finish(job, process._ending(reply))
    except BaseException:
        _killing.add(task := asyncio.create_task(kill()))
        task.add_done_callback(_killing.discard)
        await asyncio.wait([task], timeout=KILL_SECONDS)
        raise
