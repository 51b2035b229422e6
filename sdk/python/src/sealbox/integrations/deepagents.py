"""LangChain's deepagents: a sandbox as an agent's backend."""

from __future__ import annotations

import asyncio
import errno
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from .._errors import OutputLimitError
from .._merge import in_thread
from .._sync import Client
from ._files import Files
from ._shell import CommandRefusedError, CommandTimeoutError, Shell, ShellOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SealboxSandbox", "sealbox_backend"]

T = TypeVar("T")

_FILE_ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


@contextmanager
def sealbox_backend(client: Client | None = None, **options: Unpack[ShellOptions]) -> Iterator[CompositeBackend]:
    """Gives the `backend` for `create_deep_agent`, on a new sandbox that ends with the block."""
    with SealboxSandbox(client, **options) as sandbox:
        # deepagents would save long results and old messages in /, which is read-only.
        yield CompositeBackend(default=sandbox, routes={}, artifacts_root="/home/sandbox")


class SealboxSandbox(BaseSandbox):
    """A new sandbox, or the one that `id` names. A `with` block deletes it at its end."""

    def __init__(self, client: Client | None = None, *, id: str | None = None, **options: Unpack[ShellOptions]) -> None:
        if not isinstance(client, Client | None):
            raise TypeError(f"deepagents calls from several threads, so pass a Client, not a {type(client).__name__}")
        self._shell = Shell(client, options, id)
        self._files = Files(self._shell)
        self._id = _wait_for(self._shell.open())

    def __enter__(self) -> SealboxSandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Deletes the sandbox. In deepagents, `delete` is for a file."""
        _wait_for(self._shell.delete())

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _wait_for(self.aexecute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """A ValueError, as a refusal is, reaches the model as its tool's error. Any other error ends the run."""
        try:
            # One stream, so that errors keep their place in the output.
            done = await self._shell.run(["bash", "-c", f"exec 2>&1; {command}"], timeout=timeout)
        except CommandTimeoutError as error:
            return ExecuteResponse(f"{error.result.stdout}\nError: timed out: {error}", exit_code=124)
        except OutputLimitError as error:
            raise ValueError(f"{error}: write it to a file, and read a part") from error
        return ExecuteResponse((done.stdout + done.stderr).decode(errors="replace"), done.exit_code)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return _wait_for(self.aupload_files(files))

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            with _noting_failure(response):
                await self._files.write(_absolute(path), content)
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return _wait_for(self.adownload_files(paths))

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            with _noting_failure(response):
                response.content = await self._files.read(_absolute(response.path))
        return responses


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Uses another thread, as this one may be running an event loop."""
    return in_thread(lambda: asyncio.run(work)).result()


class _InvalidPathError(Exception):
    pass


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise _InvalidPathError
    return path


@contextmanager
def _noting_failure(response: FileUploadResponse | FileDownloadResponse) -> Iterator[None]:
    """One file's failure does not stop the others."""
    try:
        yield
    except _InvalidPathError:
        response.error = "invalid_path"
    except OSError as error:
        response.error = _FILE_ERRORS.get(error.errno or 0, str(error))
    except OutputLimitError as error:
        response.error = f"the file is over the limit of {error.limit} bytes"
    except CommandRefusedError as error:
        response.error = str(error)
