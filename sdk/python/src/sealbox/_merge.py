"""Reading several streams at once, by threads or by tasks."""

import asyncio
import queue
import socket
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import TypeVar

import httpx

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Runs work where no interrupt reaches it. Unlike an executor's thread, it does not hold up Python's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 - the future passes it on
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def hang_up(response: httpx.Response) -> None:
    """Wakes a thread that waits for more of a response, which closing it would not."""
    stream = response.extensions.get("network_stream")
    if stream and response.http_version == "HTTP/1.1" and not response.is_closed:
        with suppress(OSError):
            stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def merge_threads(sources: Sequence[Generator[T, None, None]]) -> Generator[T, None, None]:
    """Yields the items of all sources as they come. None runs far ahead of the caller."""
    items: queue.SimpleQueue[T | Future[None]] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(len(sources)), threading.Event()

    def pump(source: Generator[T, None, None]) -> None:
        with closing(source):
            for item in source:
                items.put(item)
                if room.acquire() and stopped.is_set():
                    return

    try:
        for source in sources:
            in_thread(partial(pump, source)).add_done_callback(items.put)
        for _ in sources:
            while not isinstance(item := items.get(), Future):
                room.release()
                yield item
            item.result()
    finally:
        stopped.set()
        room.release(len(sources) + 1)


async def merge_tasks(sources: Sequence[AsyncGenerator[T, None]]) -> AsyncGenerator[T, None]:
    items: asyncio.Queue[T | asyncio.Task[None]] = asyncio.Queue()
    room = asyncio.Semaphore(len(sources))

    async def pump(source: AsyncGenerator[T, None]) -> None:
        async with aclosing(source):
            async for item in source:
                items.put_nowait(item)
                await room.acquire()

    tasks = [asyncio.create_task(pump(source)) for source in sources]
    try:
        for task in tasks:
            task.add_done_callback(items.put_nowait)
        for _ in tasks:
            while not isinstance(item := await items.get(), asyncio.Task):
                room.release()
                yield item
            item.result()
    finally:
        # httpx can lose a cancellation that comes as it connects, and would then read on for ever.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.5)
        await asyncio.gather(*tasks, return_exceptions=True)
