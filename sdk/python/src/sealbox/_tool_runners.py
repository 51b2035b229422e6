"""Carries out the code's calls of tools side by side, and sends their answers."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ._errors import SealboxError
from ._tools import MOST_AT_ONCE, ToolCall


class _Runner:
    """If an answer cannot be sent, it cancels the execution, and `check` raises the cause."""

    def __init__(self) -> None:
        self._failure: SealboxError | None = None
        self._is_closed = False
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE, "sealbox-tool")

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """A thread cannot be stopped, so a plain function that still runs is left to end."""
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _on_thread(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        return self._threads.submit(contextvars.copy_context().run, function, *arguments)


class SyncRunner(_Runner):
    """`post` is given the end of a route below the execution, and a body."""

    def __init__(self, post: Callable[[str, bytes], object]) -> None:
        super().__init__()
        self._post = post
        self._lock = threading.Lock()
        self._loop: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None

    def start(self, call: ToolCall) -> None:
        self._on_thread(self._serve, call)

    def close(self) -> None:
        with self._lock:
            super().close()
            if self._loop:
                self._loop[0].call_soon_threadsafe(self._loop[1].set)

    def _serve(self, call: ToolCall) -> None:
        try:
            value = call.invoke()
            call.succeed(self._await(value) if inspect.isawaitable(value) else value)
        except BaseException as error:
            call.fail(error)
        try:
            self._send(call)
        except SealboxError as error:
            self._failure = error
            with suppress(SealboxError):
                self._post("cancel", b"")

    def _send(self, call: ToolCall) -> None:
        for pause in call.pauses():
            time.sleep(pause)
            try:
                if not self._is_closed:
                    self._post("tool_results", call.answer)
                return
            except SealboxError as error:
                if call.is_settled_by(error):
                    return

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        """All of an execution's coroutines share one event loop, which has a thread of its own."""

        async def wait() -> Any:
            return await awaitable

        async def keep_loop(started: Future[Any]) -> None:
            started.set_result((asyncio.get_running_loop(), stop := asyncio.Event()))
            await stop.wait()

        with self._lock:
            if self._is_closed:
                raise asyncio.CancelledError
            if not self._loop:
                started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
                threading.Thread(target=asyncio.run, args=(keep_loop(started),), daemon=True).start()
                self._loop = started.result()
            future = asyncio.run_coroutine_threadsafe(wait(), self._loop[0])
        return future.result()


class AsyncRunner(_Runner):
    def __init__(self, post: Callable[[str, bytes], Awaitable[object]]) -> None:
        super().__init__()
        self._post = post
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, call: ToolCall) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(call)))
        task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        super().close()
        for task in self._tasks:
            task.cancel()

    async def _serve(self, call: ToolCall) -> None:
        try:
            value = call.invoke() if call.is_async else await asyncio.wrap_future(self._on_thread(call.invoke))
            call.succeed(await value if inspect.isawaitable(value) else value)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            call.fail(error)
        try:
            await self._send(call)
        except SealboxError as error:
            self._failure = error
            with suppress(SealboxError):
                await self._post("cancel", b"")

    async def _send(self, call: ToolCall) -> None:
        for pause in call.pauses():
            await asyncio.sleep(pause)
            try:
                if not self._is_closed:
                    await self._post("tool_results", call.answer)
                return
            except SealboxError as error:
                if call.is_settled_by(error):
                    return
