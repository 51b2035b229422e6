from __future__ import annotations

import copy
import json
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

import httpx

from . import _grading as grading
from . import _ports as ports
from . import _protocol as protocol
from ._commands import Command, ExecOptions, Job, ProcessInfo, StartOptions, start_body
from ._errors import Problem, TransportError
from ._install import Install, Manager
from ._local import Content, Destination, LocalPath, pieces, saving
from ._operators import ActivityReport, UsageReport, with_period
from ._pack import ArchiveInfo, Packer
from ._paths import SandboxPath
from ._receipt import KeySource, Receipt, check_chain
from ._result import CommandResult, Result
from ._sync_process import Process, execute, launch
from ._tool_runners import SyncRunner
from ._unpack import unpack

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Client:
    """A sealbox server. The arguments default to SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY.

    `key` is the server's public key, as PEM or the path of a file; `subject` is the end user for whom you act.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        key: KeySource | None = None,
        subject: str | None = None,
        http: httpx.Client | None = None,
    ) -> None:
        self._connection = protocol.Connection(url, token, key, subject)
        self._http = http or httpx.Client(limits=protocol.POOL)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def for_subject(self, subject: str) -> Client:
        """Returns a client that acts for an end user. It shares this one's connections, so closing it closes both."""
        other = copy.copy(self)
        other._connection = self._connection.for_subject(subject)
        return other

    def run(self, code: Content, **options: Unpack[protocol.Options]) -> Result:
        """Runs code in a fresh one-shot sandbox."""
        return self._execute(protocol.Execution(self._connection, None, code, options))

    def grade(self, code: str, **options: Unpack[grading.GradeOptions]) -> grading.Grading:
        """Judges a solution by tests or cases that it cannot reach."""
        body = grading.grade_body(code, options)
        document = self._call("POST", "/gradings", json=body).content
        return grading.verify_grading(document, self._connection.keys, request=body, subject=self._connection.subject)

    def grade_many(
        self, requests: Iterable[Mapping[str, Any]], *, concurrency: int = 8, return_errors: bool = False
    ) -> list[Any]:
        """Returns a Grading for each mapping of `grade`'s arguments, in order. It waits while the server is busy.

        With `return_errors`, a request that is refused has its Problem in the list.
        """
        return grading.grade_each(self.grade, requests, concurrency, return_errors)

    def create_sandbox(self, **options: Unpack[protocol.SandboxOptions]) -> Sandbox:
        """Makes a sandbox that keeps its files. `state` can have it keep variables too, or its whole interpreter."""
        body = protocol.body_of(**options)
        response = self._call("POST", "/sandboxes", json=body)
        return Sandbox(self, response.json()["id"], protocol.env_of_new(body))

    def sandbox(self, id: str) -> Sandbox:
        """Returns a handle on a sandbox that exists."""
        return Sandbox(self, id)

    def sandboxes(self, *, metadata: Mapping[str, str] | None = None) -> Iterator[protocol.SandboxInfo]:
        """Lists your sandboxes, or those whose metadata has all of the given pairs."""
        return self._pages(protocol.with_metadata("/sandboxes", metadata), "sandboxes")

    def snapshots(self, *, metadata: Mapping[str, str] | None = None) -> Iterator[protocol.SnapshotInfo]:
        """Lists your snapshots, or those whose metadata has all of the given pairs."""
        return self._pages(protocol.with_metadata("/snapshots", metadata), "snapshots")

    def snapshot(self, id: str) -> protocol.SnapshotInfo:
        return cast(protocol.SnapshotInfo, self._call("GET", protocol.route("snapshots", id)).json())

    def delete_snapshot(self, id: str) -> None:
        self._call("DELETE", protocol.route("snapshots", id))

    def environments(self) -> list[protocol.Environment]:
        return list(self._call("GET", "/environments").json()["environments"])

    def cancel(self, execution: str) -> None:
        """Ends a running call, given the id that on_started got."""
        self._call("POST", protocol.route("executions", execution, "cancel"))

    def receipt(self, id: str) -> Receipt:
        return self._connection.receipt(self._call("GET", protocol.route("receipts", id)).content, id=id)

    def execution_receipt(self, execution: str) -> Receipt:
        response = self._call("GET", protocol.route("executions", execution, "receipt"))
        return self._connection.receipt(response.content, execution=execution)

    def receipts(self, *, since: datetime | None = None, until: datetime | None = None) -> Iterator[Receipt]:
        """Lists your receipts, oldest first, and verifies each. That cannot show that none was left out."""
        for envelope in self._pages(with_period("/receipts", since, until), "receipts"):
            yield self._connection.receipt(json.dumps(envelope).encode())

    def activity(self) -> ActivityReport:
        """Reports your sandboxes and running calls, or for an administrator all of the tenant's."""
        return cast(ActivityReport, self._call("GET", "/activity").json())

    def usage(self, *, since: datetime | None = None, until: datetime | None = None) -> UsageReport:
        """Reports your totals, or for an administrator those of each of the tenant's subjects."""
        return cast(UsageReport, self._call("GET", with_period("/usage", since, until)).json())

    def history(self, last: Receipt) -> list[Receipt]:
        """Returns the verified chain that ends in `last`, oldest first: all that could have shaped a result.

        A fork's begins with its parent's.
        """
        chain = [last]
        while previous := chain[-1].previous or chain[-1].parent:
            chain.append(self.receipt(previous))
        chain.reverse()
        check_chain(chain)
        return chain

    def _call(self, method: str, route: str, **arguments: Any) -> httpx.Response:
        with protocol.transport_errors():
            return protocol.checked(self._http.send(self._connection.request(method, route, **arguments)))

    def _pages(self, route: str, name: str) -> Iterator[Any]:
        address: str | None = route
        while address is not None:
            page = self._call("GET", address).json()
            yield from page[name]
            address = protocol.next_page(route, page)

    def _open(self, route: str, **arguments: Any) -> httpx.Response:
        """Returns a successful response, for the caller to read and close."""
        with protocol.transport_errors():
            response = self._http.send(self._connection.request("GET", route, **arguments), stream=True)
            if not response.is_success:
                response.read()
        return protocol.checked(response)

    def _stream(self, route: str) -> Generator[bytes, None, None]:
        with protocol.transport_errors(), closing(self._open(route)) as response:
            yield from response.iter_bytes()

    def _execute(self, execution: protocol.Execution) -> Result:
        with protocol.transport_errors(), closing(self._http.send(execution.request, stream=True)) as response:
            if execution.streams(response):
                with closing(SyncRunner(lambda *sent: self._call(**execution.post(*sent)))) as tools:
                    for chunk in response.iter_bytes():
                        tools.check()
                        execution.feed(chunk, tools.start)
            else:
                response.read()
        return execution.finish(response)


class Sandbox(protocol.Handle):
    """A sandbox that is kept between calls. A `with` block deletes it at its end."""

    def __init__(self, client: Client, id: str, env: Mapping[str, str] | None = None) -> None:
        super().__init__(id, env)
        self._client = client

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        with protocol.already_gone():
            self.delete()

    def run(self, code: Content, **options: Unpack[protocol.Options]) -> Result:
        return self._client._execute(protocol.Execution(self._client._connection, self, code, options))

    def exec(self, command: Command, **options: Unpack[ExecOptions]) -> CommandResult:
        """Runs a line for bash, or a list of a program and its arguments, to its end. An interrupt kills it."""
        return execute(self, Job(command, options))

    def start(self, command: Command, **options: Unpack[StartOptions]) -> Process:
        """Starts a command that runs on beside the cells, whatever becomes of this client."""
        return launch(self, start_body(command, options))[0]

    def install(self, *packages: str, manager: Manager = "pip", timeout: float | None = None) -> Result:
        """Installs packages, or raises InstallError. The sandbox needs the rule @pypi, or @npm."""
        install = Install(packages, manager, timeout)
        install.check_rule(self.info())
        return install.checked(self.run(install.code, **install.options))

    def process(self, id: str) -> Process:
        """Returns a handle on a process that exists."""
        return Process(self, id)

    def processes(self) -> list[ProcessInfo]:
        """Lists those that run or have ended lately, oldest first."""
        return list(self._client._call("GET", self._route + "/processes").json()["processes"])

    def url(self, port: int, *, ttl_seconds: int | None = None) -> str:
        """Returns an expiring link to a port, for a browser. On a server without previews it is `port_url`."""
        try:
            body = protocol.body_of(port=port, ttl_seconds=ttl_seconds)
            return str(self._client._call("POST", self._route + "/previews", json=body).json()["url"])
        except Problem as problem:
            ports.excuse_no_previews(problem)
            return self.port_url(port)

    def port_url(self, port: int, path: str = "/") -> str:
        """Returns where the API serves a port, to HTTP and WebSocket clients that send the token."""
        return str(ports.request(self._client._connection, self, port, path, {}).url)

    def fetch(self, port: int, path: str = "/", **options: Unpack[ports.FetchOptions]) -> httpx.Response:
        """Sends a request to a port, and returns the reply whatever its status. No receipt covers it."""
        request = ports.request(self._client._connection, self, port, path, options)
        with protocol.transport_errors():
            return ports.from_guest(self._client._http.send(request, follow_redirects=False))

    def wait_for_port(self, port: int, timeout: float = 30) -> None:
        """Returns once a port answers an OPTIONS request, with any status."""
        for pause in ports.pauses(port, timeout):
            with ports.not_yet():
                self.fetch(port, method="OPTIONS", timeout=max(timeout, 1))
                return
            time.sleep(pause)

    @contextmanager
    def watch(
        self, path: SandboxPath | None = None, *, recursive: bool = False
    ) -> Iterator[Iterator[protocol.FileChange]]:
        """Gives the changes in a folder, or the workspace, from the start of the `with` block on."""

        def changes(response: httpx.Response) -> Iterator[protocol.FileChange]:
            events = protocol.Events()
            with protocol.transport_errors():
                for chunk in response.iter_bytes():
                    yield from (json.loads(data) for name, data in events.feed(chunk) if name == "change")
            raise TransportError("the server ended the watch")

        with closing(self._client._open(self._watch(path, recursive))) as response:
            yield changes(response)

    def info(self) -> protocol.SandboxInfo:
        return cast(protocol.SandboxInfo, self._client._call("GET", self._route).json())

    def set_ttl(self, seconds: int) -> None:
        """Makes the sandbox end that long from now."""
        self._client._call("PATCH", self._route, json={"ttl_seconds": seconds})

    def pause(self) -> protocol.SandboxInfo:
        """Stops the sandbox where it stands, and saves it. `resume` or the next call wakes it."""
        return cast(protocol.SandboxInfo, self._client._call("POST", self._route + "/pause").json())

    def resume(self) -> protocol.SandboxInfo:
        return cast(protocol.SandboxInfo, self._client._call("POST", self._route + "/resume").json())

    def fork(
        self, count: int = 1, *, ttl_seconds: int | None = None, metadata: Mapping[str, str] | None = None
    ) -> list[Sandbox]:
        """Makes sandboxes that begin with this one's files and variables."""
        body = protocol.body_of(count=count, ttl_seconds=ttl_seconds, metadata=metadata)
        response = self._client._call("POST", self._route + "/forks", json=body)
        return [Sandbox(self._client, made["id"], self._env) for made in response.json()["sandboxes"]]

    def snapshot(
        self, *, ttl_seconds: int | None = None, metadata: Mapping[str, str] | None = None
    ) -> protocol.SnapshotInfo:
        """Keeps the files and variables as they are now, past the sandbox's end, for `create_sandbox(snapshot=)`."""
        body = protocol.body_of(ttl_seconds=ttl_seconds, metadata=metadata)
        return cast(protocol.SnapshotInfo, self._client._call("POST", self._route + "/snapshots", json=body).json())

    def delete(self) -> None:
        self._client._call("DELETE", self._route)

    def files(self, path: SandboxPath | None = None, *, all: bool = False) -> Iterator[protocol.FileInfo]:
        """Lists the files below a folder, or in the workspace. With `all`, it lists folders and links too."""
        return self._client._pages(self._listing(path, all), "files")

    def write(
        self, path: SandboxPath, content: Content | Iterable[bytes], *, mode: int | None = None
    ) -> protocol.FileInfo:
        """Writes a file. A Path, an open file or an iterable is streamed. Without `mode`, a file keeps its own."""
        body = content if isinstance(content, str | bytes) else pieces(content)
        return cast(protocol.FileInfo, self._client._call("PUT", self._file(path, mode), content=body).json())

    def read(self, path: SandboxPath) -> bytes:
        return b"".join(self.stream(path))

    def stream(self, path: SandboxPath) -> Iterator[bytes]:
        """Reads a file in pieces. They are not signed: a result has the digests of the files that it made."""
        return self._client._stream(self._file(path))

    def download(self, path: SandboxPath, to: Destination) -> None:
        """Streams a file to a local path, which is replaced once all has come, or to an open file."""
        with saving(to) as file, closing(self._client._stream(self._file(path))) as chunks:
            file.writelines(chunks)

    def upload_dir(self, local: LocalPath, path: SandboxPath | None = None) -> ArchiveInfo:
        """Merges what a local folder holds into a folder of the sandbox, or the workspace, all or nothing."""
        packer = Packer(local)
        return packer.confirm(self._client._call("PUT", self._archive(path), content=packer.pieces()).json())

    def download_dir(self, local: LocalPath, path: SandboxPath | None = None) -> None:
        """Merges what a folder of the sandbox, or the workspace, holds into a local folder, and nowhere else."""
        with closing(self._client._stream(self._archive(path))) as chunks:
            unpack(chunks, local)

    def remove(self, path: SandboxPath) -> None:
        self._client._call("DELETE", self._file(path))
