"""The OpenAI Agents SDK: a sandbox client for `SandboxRunConfig`."""

from __future__ import annotations

import io
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from agents.sandbox.errors import (
    ExecNonZeroError,
    ExecTimeoutError,
    ExecTransportError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
    WorkspaceStartError,
)
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import SandboxSession, SandboxSessionState
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User

from .._errors import OutputLimitError
from .._local import pieces
from ._clients import AnyClient
from ._files import Files
from ._shell import (
    CommandLostError,
    CommandRefusedError,
    CommandTimeoutError,
    SandboxGoneError,
    Shell,
    ShellOptions,
    checked_options,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SealboxSandboxClient", "SealboxSessionState"]

# A snapshot passes through this process's memory.
_MAX_ARCHIVE_BYTES = 1 << 30


class SealboxSessionState(SandboxSessionState):
    """It has no options, so that a saved state holds no secret and cannot ask for a network."""

    type: Literal["sealbox"] = "sealbox"
    sandbox_id: str


class SealboxSandboxClient(BaseSandboxClient[None]):
    """Gives each session a sandbox, which is deleted when the session ends."""

    backend_id = "sealbox"
    supports_default_options = True

    def __init__(self, client: AnyClient | None = None, **options: Unpack[ShellOptions]) -> None:
        self._client, self._options = client, checked_options(options)

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        if options is not None:
            raise TypeError("give the sandbox's options to SealboxSandboxClient itself")
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        session_id = uuid.uuid4()
        snapshot = resolve_snapshot(snapshot, str(session_id))
        shell = Shell(self._client, self._options)
        id = await shell.open()
        state = SealboxSessionState(session_id=session_id, manifest=manifest, snapshot=snapshot, sandbox_id=id)
        return self._wrap_session(_Session(state, shell))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Attaches to the state's sandbox. If that is gone, a new one gets the state's snapshot."""
        if not isinstance(state, SealboxSessionState):
            raise TypeError(f"the session is one of {state.type!r}, not of sealbox")
        state.assert_path_grants_rebound()
        shell = Shell(self._client, self._options, state.sandbox_id)
        if not (preserved := await shell.exists()):
            shell = Shell(self._client, self._options)
            state.sandbox_id, state.workspace_root_ready = await shell.open(), False
        session = _Session(state, shell)
        session._set_start_state_preserved(preserved)
        return self._wrap_session(session)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        if not isinstance(state := session.state, SealboxSessionState):
            raise TypeError(f"the session is one of {state.type!r}, not of sealbox")
        await Shell(self._client, {}, state.sandbox_id).delete()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, SealboxSessionState)


class _Session(BaseSandboxSession):
    def __init__(self, state: SealboxSessionState, shell: Shell) -> None:
        self.state = state
        self._shell, self._files = shell, Files(shell)

    async def _prepare_backend_workspace(self) -> None:
        root = self.state.manifest.root
        try:
            await self._files.make_folder(root)
        except OSError as error:
            message = f"cannot make the manifest's root: {error}. Choose one in /workspace, /tmp or /home/sandbox"
            raise WorkspaceStartError(path=Path(root), cause=error, message=message) from error

    async def _after_start_failed(self) -> None:
        if not self._workspace_state_preserved_on_start():
            await self._shell.delete()

    async def _shutdown_backend(self) -> None:
        await self._shell.delete()

    async def running(self) -> bool:
        return self.state.workspace_root_ready and await self._shell.exists()

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _check_user(user)
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        manifest = self.state.manifest
        env = await manifest.environment.resolve()
        if timeout is not None:
            timeout = max(timeout, 0.1)  # a model may ask for 0, which to sealbox means the longest
        try:
            done = await self._shell.run([str(word) for word in command], cwd=manifest.root, env=env, timeout=timeout)
        except CommandTimeoutError as error:
            raise ExecTimeoutError(command=command, timeout_s=timeout, cause=error) from error
        except (CommandRefusedError, OutputLimitError) as error:  # the model is told, and can try something else
            return ExecResult(stdout=b"", stderr=f"sealbox: {error}\n".encode(), exit_code=126)
        except (SandboxGoneError, CommandLostError) as error:
            retryable = isinstance(error, CommandLostError)
            raise ExecTransportError(command=command, message=str(error), cause=error, retryable=retryable) from error
        return ExecResult(stdout=done.stdout, stderr=done.stderr, exit_code=done.exit_code)

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _check_user(user)
        allowed = await self._validate_path_access(path)
        try:
            return io.BytesIO(await self._files.read(allowed.as_posix()))
        except FileNotFoundError as error:
            raise WorkspaceReadNotFoundError(path=path, cause=error) from error
        except (OSError, OutputLimitError, CommandRefusedError) as error:
            raise WorkspaceArchiveReadError(path=path, context={"reason": str(error)}, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _check_user(user)
        allowed = await self._validate_path_access(path, for_write=True)
        try:
            await self._files.write(allowed.as_posix(), b"".join(pieces(data)))
        except (OSError, CommandRefusedError) as error:
            raise WorkspaceArchiveWriteError(path=path, message=str(error), cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        skipped = [f"--exclude=./{path.as_posix()}" for path in sorted(self._persist_workspace_skip_relpaths())]
        # tar exits with 1 if a file changed as it was read, as a running server's log does.
        return io.BytesIO(await self._tar("--anchored", "--no-wildcards", *skipped, "-cf", "-", ".", good=(0, 1)))

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._tar("-xpf", "-", stdin=b"".join(pieces(data)))

    async def _tar(self, *arguments: str, stdin: bytes = b"", good: tuple[int, ...] = (0,)) -> bytes:
        argv = ["tar", "-C", self.state.manifest.root, *arguments]
        done = await self._shell.run(argv, stdin=stdin, max_output_bytes=_MAX_ARCHIVE_BYTES)
        if done.exit_code not in good:
            raise ExecNonZeroError(ExecResult(stdout=b"", stderr=done.stderr, exit_code=done.exit_code), command=argv)
        return done.stdout


def _check_user(user: str | User | None) -> None:
    name = user.name if isinstance(user, User) else user
    if name not in (None, "sandbox"):
        raise ValueError(f"sealbox runs everything as the user 'sandbox', never as {name!r}")
