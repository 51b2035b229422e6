"""Streams between the event loop and code that waits for the disk."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ._local import PIECE_BYTES


async def produce_in_thread(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (piece := await asyncio.to_thread(lambda: next(pieces, None))) is not None:
        yield piece


async def consume_in_thread(chunks: AsyncIterator[bytes], consume: Callable[[Iterator[bytes]], None]) -> None:
    """Returns only once `consume` has ended, which sees the stream stop short if it fails or is cancelled."""
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    ours.setblocking(False)

    def work() -> None:
        with theirs:
            consume(iter(lambda: theirs.recv(PIECE_BYTES), b""))

    # The loop's own threads also look up hosts, so these long waits must not take them all.
    executor = ThreadPoolExecutor(1)
    done = loop.run_in_executor(executor, work)
    executor.shutdown(wait=False)
    try:
        with ours, suppress(ConnectionError):  # which means that `consume` gave up, with its own error
            async for chunk in chunks:
                await loop.sock_sendall(ours, chunk)
    except BaseException:
        await asyncio.gather(done, return_exceptions=True)
        raise
    await done
