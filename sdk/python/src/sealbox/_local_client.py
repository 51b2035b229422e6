"""Clients that bring their own server."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import httpx

from ._async import AsyncClient
from ._local_server import LocalOptions, LocalServer
from ._protocol import POOL
from ._sync import Client

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _OfLocalServer:
    _server: LocalServer

    @property
    def env(self) -> dict[str, str]:
        """The variables with which another client or program reaches this server."""
        server = self._server
        return {"SEALBOX_URL": server.url, "SEALBOX_TOKEN": server.token, "SEALBOX_PUBLIC_KEY": server.key}

    def server_log(self) -> str:
        """Returns the server's warnings and errors so far."""
        return self._server.log()


class LocalClient(Client, _OfLocalServer):
    """What `local` returns. Closing it ends its server."""

    def __init__(self, server: LocalServer, subject: str | None) -> None:
        http = httpx.Client(limits=POOL, trust_env=False)  # a proxy must not get the token
        super().__init__(server.url, token=server.token, key=server.key, subject=subject, http=http)
        self._server = server
        self._stop = weakref.finalize(http, server.stop)  # also at exit, or once nothing can reach the server

    def __enter__(self) -> LocalClient:
        return self

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._stop()


class AsyncLocalClient(AsyncClient, _OfLocalServer):
    """What `async_local` gives."""

    def __init__(self, server: LocalServer, subject: str | None) -> None:
        http = httpx.AsyncClient(limits=POOL, trust_env=False)
        super().__init__(server.url, token=server.token, key=server.key, subject=subject, http=http)
        self._server = server


def local(**options: Unpack[LocalOptions]) -> LocalClient:
    """Starts a private server on this machine, and returns its client. Guests get this Python and its packages.

    The server ends when the client is closed, as by `with`, or when this process ends in any way.
    """
    server = LocalServer(options)
    try:
        server.wait_until_ready()
        return LocalClient(server, options.get("subject"))
    except BaseException:
        server.stop()
        raise


@asynccontextmanager
async def async_local(**options: Unpack[LocalOptions]) -> AsyncIterator[AsyncLocalClient]:
    """`local` for asyncio: `async with sealbox.async_local() as client`."""
    server = LocalServer(options)
    try:
        await asyncio.to_thread(server.wait_until_ready)
        client = AsyncLocalClient(server, options.get("subject"))
        async with client:
            yield client
    finally:
        await asyncio.shield(asyncio.to_thread(server.stop))
