"""Lets an adapter use either kind of client as an AsyncClient."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from contextlib import closing
from functools import lru_cache
from typing import cast

import httpx

from .._async import AsyncClient
from .._merge import in_thread
from .._sync import Client

AnyClient = Client | AsyncClient
_Part = httpx.Response | bytes | Exception | None

# Each has up to 64 KiB.
_CHUNKS_AHEAD = 256


def as_async(client: AnyClient | None) -> AsyncClient:
    """Returns a client for the same server. Unless it was given an AsyncClient, that works in any event loop."""
    if isinstance(client, AsyncClient):
        return client
    if client is None:
        client = _default_client(os.getpid(), *map(os.getenv, ("SEALBOX_URL", "SEALBOX_TOKEN", "SEALBOX_PUBLIC_KEY")))
    return _Borrowed(client)


@lru_cache(maxsize=1)
def _default_client(*_cache_key: object) -> Client:
    return Client()


class _Borrowed(AsyncClient):
    """Sends through a Client's own connections, so that its proxy and TLS settings hold."""

    def __init__(self, client: Client) -> None:
        self._connection = client._connection
        self._http = httpx.AsyncClient(transport=_ThreadTransport(client._http), trust_env=False)


class _ThreadTransport(httpx.AsyncBaseTransport):
    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        reply = _Reply()
        in_thread(lambda: reply.fetch(self._http, request))
        try:
            head = cast(httpx.Response, await reply.take())
        except BaseException:
            await reply.aclose()
            raise
        return httpx.Response(head.status_code, headers=head.headers, stream=reply)


class _Reply(httpx.AsyncByteStream):
    """A thread passes on the response, then its chunks, and last None or an error. Only it touches the socket."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parts: asyncio.Queue[_Part] = asyncio.Queue()
        self._room = threading.Semaphore(_CHUNKS_AHEAD)
        self._closed = False

    def fetch(self, http: httpx.Client, request: httpx.Request) -> None:
        try:
            with closing(http.send(request, stream=True)) as response:
                self._give(response)
                for chunk in response.iter_raw():
                    if self._closed:
                        return
                    self._give(chunk)
            self._give(None)
        except Exception as error:
            self._give(error)

    def _give(self, part: _Part) -> None:
        self._loop.call_soon_threadsafe(self._parts.put_nowait, part)
        self._room.acquire()

    async def take(self) -> _Part:
        part = await self._parts.get()
        self._room.release()
        if isinstance(part, Exception):
            raise part
        return part

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(chunk := await self.take(), bytes):
            yield chunk

    async def aclose(self) -> None:
        self._closed = True
        self._room.release(_CHUNKS_AHEAD)
