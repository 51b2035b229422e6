"""Pydantic AI: a sandbox as an agent's workspace."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceCommand,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from .._errors import OutputLimitError
from ._clients import AnyClient
from ._files import Entry, Files
from ._shell import CommandTimeoutError, SandboxGoneError, Shell, ShellOptions, checked_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SealboxBackend", "SealboxWorkspace"]

_PROVIDER = "sealbox"
_WORKING_DIR = "/workspace"


class SealboxWorkspace(AbstractCapability[Any]):
    """Gives each conversation a sandbox of its own. An `async with` block deletes those made during it."""

    def __init__(self, client: AnyClient | None = None, **options: Unpack[ShellOptions]) -> None:
        super().__init__()
        self._client, self._options = client, checked_options(options)
        self._made: list[SealboxBackend] | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        """A client has no place in an agent's spec."""

    def get_workspace(self, ctx: RunContext[Any], *, ref: WorkspaceRef | None) -> SealboxBackend | None:
        if ref is not None and ref.provider != _PROVIDER:
            return None
        backend = SealboxBackend(self._client, ref=ref, **self._options)
        if ref is None and self._made is not None:
            self._made.append(backend)
        return backend

    async def delete(self, ref: WorkspaceRef) -> None:
        await SealboxBackend(self._client, ref=ref).delete()

    async def __aenter__(self) -> SealboxWorkspace:
        if self._made is not None:
            raise RuntimeError("this SealboxWorkspace is already in an `async with` block")
        self._made = []
        return self

    async def __aexit__(self, *_: object) -> None:
        made, self._made = self._made or [], None
        async with AsyncExitStack() as stack:  # it goes on past a failure
            for backend in made:
                stack.push_async_callback(backend.delete)


class SealboxBackend:
    """One sandbox, made on first use or named by `ref`. An `async with` block deletes it at its end."""

    def __init__(
        self, client: AnyClient | None = None, *, ref: WorkspaceRef | None = None, **options: Unpack[ShellOptions]
    ) -> None:
        if ref is not None and ref.provider != _PROVIDER:
            raise ValueError(f"the workspace is one of {ref.provider!r}, not of sealbox")
        self._shell = Shell(client, options, ref.id if ref else None)
        self._files = Files(self._shell)

    async def __aenter__(self) -> SealboxBackend:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def delete(self) -> None:
        await self._shell.delete()

    @property
    def ref(self) -> WorkspaceRef | None:
        return None if self._shell.id is None else WorkspaceRef(provider=_PROVIDER, id=self._shell.id)

    async def working_dir(self) -> str:
        with _workspace_errors():
            await self._shell.sandbox()
        return _WORKING_DIR

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("pass a string with shell=True, or a list of arguments without it")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError(f"the timeout is {timeout}, and must be a positive number of seconds")
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        with _workspace_errors():
            done = await self._shell.run(argv, env=env, timeout=timeout)
        stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        return CommandResult(exit_code=done.exit_code, stdout=stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        with _workspace_errors():
            return await self._files.read(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        with _workspace_errors():
            await self._files.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        with _workspace_errors():
            return _file_entry(path, await self._files.describe(path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        with _workspace_errors():
            entries = await self._files.list_folder(path)
        return [_file_entry(posixpath.join(path, entry.name), entry) for entry in entries]

    async def make_dir(self, path: str) -> None:
        with _workspace_errors():
            await self._files.make_folder(path)

    async def remove(self, path: str) -> None:
        folder, name = posixpath.split(path)
        target = posixpath.normpath(posixpath.join(await self.realpath(folder), name))
        if target in ("/", _WORKING_DIR):
            raise ValueError(f"cannot remove {path!r}, which is or holds the working directory")
        with _workspace_errors():
            await self._files.remove(target)

    async def exists(self, path: str) -> bool:
        with _workspace_errors():
            return await self._files.exists(path)

    async def realpath(self, path: str) -> str:
        with _workspace_errors():
            return await self._files.resolve(path)

    async def move(self, src: str, dst: str) -> None:
        with _workspace_errors():
            await self._files.move(src, dst)

    async def copy(self, src: str, dst: str) -> None:
        with _workspace_errors():
            await self._files.copy(src, dst)


def _file_entry(path: str, entry: Entry) -> FileEntry:
    return FileEntry(name=entry.name, path=path, is_dir=entry.is_folder, size=entry.size)


@contextmanager
def _workspace_errors() -> Iterator[None]:
    try:
        yield
    except SandboxGoneError as error:
        raise WorkspaceUnavailableError(str(error)) from error
    except CommandTimeoutError as error:
        raise WorkspaceTimeoutError(str(error), stdout=error.result.stdout, stderr=error.result.stderr) from error
    except OutputLimitError as error:
        raise WorkspaceOutputLimitError(str(error), limit=error.limit) from error
