from __future__ import annotations

import asyncio
import copy
import json
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, closing
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

import httpx

from . import _grading as grading
from . import _ports as ports
from . import _protocol as protocol
from ._async_process import AsyncProcess, execute, launch
from ._commands import Command, ExecOptions, Job, ProcessInfo, StartOptions, start_body
from ._errors import Problem, TransportError
from ._install import Install, Manager
from ._local import Content, Destination, LocalPath, pieces, saving
from ._operators import ActivityReport, UsageReport, with_period
from ._pack import ArchiveInfo, Packer
from ._paths import SandboxPath
from ._receipt import KeySource, Receipt, check_chain
from ._result import CommandResult, Result
from ._threads import consume_in_thread, produce_in_thread
from ._tool_runners import AsyncRunner
from ._unpack import unpack

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncClient:
    """Client for asyncio, with the same methods. Cancelling a task cancels its call on the server."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        key: KeySource | None = None,
        subject: str | None = None,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        self._connection = protocol.Connection(url, token, key, subject)
        self._http = http or httpx.AsyncClient(limits=protocol.POOL)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    def for_subject(self, subject: str) -> AsyncClient:
        other = copy.copy(self)
        other._connection = self._connection.for_subject(subject)
        return other

    async def run(self, code: Content, **options: Unpack[protocol.Options]) -> Result:
        return await self._execute(protocol.Execution(self._connection, None, code, options))

    async def grade(self, code: str, **options: Unpack[grading.GradeOptions]) -> grading.Grading:
        body = grading.grade_body(code, options)
        document = (await self._call("POST", "/gradings", json=body)).content
        return grading.verify_grading(document, self._connection.keys, request=body, subject=self._connection.subject)

    async def grade_many(
        self, requests: Iterable[Mapping[str, Any]], *, concurrency: int = 8, return_errors: bool = False
    ) -> list[Any]:
        return await grading.grade_each_async(self.grade, requests, concurrency, return_errors)

    async def create_sandbox(self, **options: Unpack[protocol.SandboxOptions]) -> AsyncSandbox:
        body = protocol.body_of(**options)
        response = await self._call("POST", "/sandboxes", json=body)
        return AsyncSandbox(self, response.json()["id"], protocol.env_of_new(body))

    def sandbox(self, id: str) -> AsyncSandbox:
        return AsyncSandbox(self, id)

    def sandboxes(self, *, metadata: Mapping[str, str] | None = None) -> AsyncIterator[protocol.SandboxInfo]:
        return self._pages(protocol.with_metadata("/sandboxes", metadata), "sandboxes")

    def snapshots(self, *, metadata: Mapping[str, str] | None = None) -> AsyncIterator[protocol.SnapshotInfo]:
        return self._pages(protocol.with_metadata("/snapshots", metadata), "snapshots")

    async def snapshot(self, id: str) -> protocol.SnapshotInfo:
        return cast(protocol.SnapshotInfo, (await self._call("GET", protocol.route("snapshots", id))).json())

    async def delete_snapshot(self, id: str) -> None:
        await self._call("DELETE", protocol.route("snapshots", id))

    async def environments(self) -> list[protocol.Environment]:
        return list((await self._call("GET", "/environments")).json()["environments"])

    async def cancel(self, execution: str) -> None:
        await self._call("POST", protocol.route("executions", execution, "cancel"))

    async def receipt(self, id: str) -> Receipt:
        return self._connection.receipt((await self._call("GET", protocol.route("receipts", id))).content, id=id)

    async def execution_receipt(self, execution: str) -> Receipt:
        response = await self._call("GET", protocol.route("executions", execution, "receipt"))
        return self._connection.receipt(response.content, execution=execution)

    async def receipts(self, *, since: datetime | None = None, until: datetime | None = None) -> AsyncIterator[Receipt]:
        async for envelope in self._pages(with_period("/receipts", since, until), "receipts"):
            yield self._connection.receipt(json.dumps(envelope).encode())

    async def activity(self) -> ActivityReport:
        return cast(ActivityReport, (await self._call("GET", "/activity")).json())

    async def usage(self, *, since: datetime | None = None, until: datetime | None = None) -> UsageReport:
        return cast(UsageReport, (await self._call("GET", with_period("/usage", since, until))).json())

    async def history(self, last: Receipt) -> list[Receipt]:
        chain = [last]
        while previous := chain[-1].previous or chain[-1].parent:
            chain.append(await self.receipt(previous))
        chain.reverse()
        check_chain(chain)
        return chain

    async def _call(self, method: str, route: str, **arguments: Any) -> httpx.Response:
        with protocol.transport_errors():
            return protocol.checked(await self._http.send(self._connection.request(method, route, **arguments)))

    async def _pages(self, route: str, name: str) -> AsyncIterator[Any]:
        address: str | None = route
        while address is not None:
            page = (await self._call("GET", address)).json()
            for item in page[name]:
                yield item
            address = protocol.next_page(route, page)

    async def _open(self, route: str) -> httpx.Response:
        with protocol.transport_errors():
            response = await self._http.send(self._connection.request("GET", route), stream=True)
            if not response.is_success:
                await response.aread()
        return protocol.checked(response)

    async def _stream(self, route: str) -> AsyncGenerator[bytes, None]:
        with protocol.transport_errors():
            async with aclosing(await self._open(route)) as response:
                async for chunk in response.aiter_bytes():
                    yield chunk

    async def _execute(self, execution: protocol.Execution) -> Result:
        with protocol.transport_errors():
            async with aclosing(await self._http.send(execution.request, stream=True)) as response:
                if execution.streams(response):
                    with closing(AsyncRunner(lambda *sent: self._call(**execution.post(*sent)))) as tools:
                        async for chunk in response.aiter_bytes():
                            tools.check()
                            execution.feed(chunk, tools.start)
                else:
                    await response.aread()
        return execution.finish(response)


class AsyncSandbox(protocol.Handle):
    """Sandbox for asyncio, with the same methods. An `async with` block deletes it at its end."""

    def __init__(self, client: AsyncClient, id: str, env: Mapping[str, str] | None = None) -> None:
        super().__init__(id, env)
        self._client = client

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        with protocol.already_gone():
            await self.delete()

    async def run(self, code: Content, **options: Unpack[protocol.Options]) -> Result:
        return await self._client._execute(protocol.Execution(self._client._connection, self, code, options))

    async def exec(self, command: Command, **options: Unpack[ExecOptions]) -> CommandResult:
        return await execute(self, Job(command, options))

    async def start(self, command: Command, **options: Unpack[StartOptions]) -> AsyncProcess:
        return (await launch(self, start_body(command, options)))[0]

    async def install(self, *packages: str, manager: Manager = "pip", timeout: float | None = None) -> Result:
        install = Install(packages, manager, timeout)
        install.check_rule(await self.info())
        return install.checked(await self.run(install.code, **install.options))

    def process(self, id: str) -> AsyncProcess:
        return AsyncProcess(self, id)

    async def processes(self) -> list[ProcessInfo]:
        return list((await self._client._call("GET", self._route + "/processes")).json()["processes"])

    async def url(self, port: int, *, ttl_seconds: int | None = None) -> str:
        try:
            body = protocol.body_of(port=port, ttl_seconds=ttl_seconds)
            return str((await self._client._call("POST", self._route + "/previews", json=body)).json()["url"])
        except Problem as problem:
            ports.excuse_no_previews(problem)
            return self.port_url(port)

    def port_url(self, port: int, path: str = "/") -> str:
        return str(ports.request(self._client._connection, self, port, path, {}).url)

    async def fetch(self, port: int, path: str = "/", **options: Unpack[ports.FetchOptions]) -> httpx.Response:
        request = ports.request(self._client._connection, self, port, path, options)
        with protocol.transport_errors():
            return ports.from_guest(await self._client._http.send(request, follow_redirects=False))

    async def wait_for_port(self, port: int, timeout: float = 30) -> None:
        for pause in ports.pauses(port, timeout):
            with ports.not_yet():
                await self.fetch(port, method="OPTIONS", timeout=max(timeout, 1))
                return
            await asyncio.sleep(pause)

    @asynccontextmanager
    async def watch(
        self, path: SandboxPath | None = None, *, recursive: bool = False
    ) -> AsyncIterator[AsyncIterator[protocol.FileChange]]:
        async def changes(response: httpx.Response) -> AsyncGenerator[protocol.FileChange, None]:
            events = protocol.Events()
            with protocol.transport_errors():
                async for chunk in response.aiter_bytes():
                    for name, data in events.feed(chunk):
                        if name == "change":
                            yield json.loads(data)
            raise TransportError("the server ended the watch")

        async with aclosing(await self._client._open(self._watch(path, recursive))) as response:
            yield changes(response)

    async def info(self) -> protocol.SandboxInfo:
        return cast(protocol.SandboxInfo, (await self._client._call("GET", self._route)).json())

    async def set_ttl(self, seconds: int) -> None:
        await self._client._call("PATCH", self._route, json={"ttl_seconds": seconds})

    async def pause(self) -> protocol.SandboxInfo:
        return cast(protocol.SandboxInfo, (await self._client._call("POST", self._route + "/pause")).json())

    async def resume(self) -> protocol.SandboxInfo:
        return cast(protocol.SandboxInfo, (await self._client._call("POST", self._route + "/resume")).json())

    async def fork(
        self, count: int = 1, *, ttl_seconds: int | None = None, metadata: Mapping[str, str] | None = None
    ) -> list[AsyncSandbox]:
        body = protocol.body_of(count=count, ttl_seconds=ttl_seconds, metadata=metadata)
        response = await self._client._call("POST", self._route + "/forks", json=body)
        return [AsyncSandbox(self._client, made["id"], self._env) for made in response.json()["sandboxes"]]

    async def snapshot(
        self, *, ttl_seconds: int | None = None, metadata: Mapping[str, str] | None = None
    ) -> protocol.SnapshotInfo:
        body = protocol.body_of(ttl_seconds=ttl_seconds, metadata=metadata)
        response = await self._client._call("POST", self._route + "/snapshots", json=body)
        return cast(protocol.SnapshotInfo, response.json())

    async def delete(self) -> None:
        await self._client._call("DELETE", self._route)

    def files(self, path: SandboxPath | None = None, *, all: bool = False) -> AsyncIterator[protocol.FileInfo]:
        return self._client._pages(self._listing(path, all), "files")

    async def write(
        self, path: SandboxPath, content: Content | Iterable[bytes] | AsyncIterable[bytes], *, mode: int | None = None
    ) -> protocol.FileInfo:
        body = content if isinstance(content, str | bytes | AsyncIterable) else produce_in_thread(pieces(content))
        return cast(protocol.FileInfo, (await self._client._call("PUT", self._file(path, mode), content=body)).json())

    async def read(self, path: SandboxPath) -> bytes:
        return (await self._client._call("GET", self._file(path))).content

    def stream(self, path: SandboxPath) -> AsyncIterator[bytes]:
        return self._client._stream(self._file(path))

    async def download(self, path: SandboxPath, to: Destination) -> None:
        with saving(to) as file:
            async with aclosing(self._client._stream(self._file(path))) as chunks:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)

    async def upload_dir(self, local: LocalPath, path: SandboxPath | None = None) -> ArchiveInfo:
        packer = Packer(local)
        response = await self._client._call("PUT", self._archive(path), content=produce_in_thread(packer.pieces()))
        return packer.confirm(response.json())

    async def download_dir(self, local: LocalPath, path: SandboxPath | None = None) -> None:
        async with aclosing(self._client._stream(self._archive(path))) as chunks:
            await consume_in_thread(chunks, lambda received: unpack(received, local))

    async def remove(self, path: SandboxPath) -> None:
        await self._client._call("DELETE", self._file(path))
