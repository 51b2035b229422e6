"""Google ADK: a code executor, and an environment for commands and files.

Each session has one sandbox, which the two share. Its owner is the session's user, so the server keeps users apart.
"""

from __future__ import annotations

import asyncio
import base64
import mimetypes
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionInput, CodeExecutionResult, File
from google.adk.environment import BaseEnvironment, EnvironmentScope, ExecutionResult
from pydantic import PrivateAttr

from .._protocol import Options, already_gone
from .._result import Result
from .._sync import Client, Sandbox
from ._cells import succeeded, sync_client, transcript
from ._files import Files
from ._shell import IDLE_SECONDS, CommandTimeoutError, Shell, ShellOptions, checked_options

if TYPE_CHECKING:
    from google.adk.agents.context import Context
    from google.adk.agents.invocation_context import InvocationContext
    from google.adk.sessions import Session
    from typing_extensions import Unpack

__all__ = ["SealboxCodeExecutor", "SealboxEnvironment"]

_MOST_ARTIFACTS = 100
_creating = threading.Lock()  # agents of one session may run side by side


class _Sandboxes:
    """Finds a session's sandbox on the server. The session's state cannot hold its id, as end users can write there."""

    def __init__(self, client: Client | None, options: ShellOptions) -> None:
        self._client, self.options = sync_client(client), checked_options(options)

    def __deepcopy__(self, memo: object) -> _Sandboxes:
        return self  # ADK copies agents, and connections cannot be copied

    def client(self, session: Session) -> Client:
        return self._client.for_subject(session.user_id)

    def open(self, session: Session) -> Sandbox:
        options = self.options.copy()
        idle_seconds = options.setdefault("ttl_seconds", IDLE_SECONDS)
        for sandbox in self._find(session):
            with already_gone():
                sandbox.set_ttl(idle_seconds)
                return sandbox
        options["metadata"] = {**options.get("metadata", {}), **_labels(session)}
        with _creating:
            return next(self._find(session), None) or self.client(session).create_sandbox(state="memory", **options)

    def delete(self, session: Session) -> None:
        for sandbox in list(self._find(session)):
            with already_gone():
                sandbox.delete()

    def _find(self, session: Session) -> Iterator[Sandbox]:
        client = self.client(session)
        labels = {**self.options.get("metadata", {}), **_labels(session)}
        return (client.sandbox(info["id"]) for info in client.sandboxes(metadata=labels))


def _labels(session: Session) -> dict[str, str]:
    return {"adk_app": session.app_name, "adk_session": session.id}


class SealboxCodeExecutor(BaseCodeExecutor):
    """Runs the model's Python in the session's sandbox, or with `stateful=False` in a fresh one each time.

    It takes the fields of BaseCodeExecutor, and the options of `create_sandbox`.
    """

    stateful: bool = True
    _sandboxes: _Sandboxes = PrivateAttr()

    def __init__(self, client: Client | None = None, **options: Any) -> None:
        super().__init__(**{name: options.pop(name) for name in type(self).model_fields if name in options})
        if not self.stateful and "snapshot" in options:
            raise ValueError("a snapshot needs stateful=True")
        self._sandboxes = _Sandboxes(client, cast(ShellOptions, options))

    def execute_code(
        self, invocation_context: InvocationContext, code_execution_input: CodeExecutionInput
    ) -> CodeExecutionResult:
        result = self._run(invocation_context.session, code_execution_input)
        text = transcript(result)
        # Without a service, ADK raises an error at the first file.
        made = list(_artifacts(result)) if invocation_context.artifact_service else []
        saved = [file for file in made if file.content is not None][:_MOST_ARTIFACTS]
        if len(saved) < len(made):
            text += f"\n[sealbox] {len(made) - len(saved)} files were too large or too many to save as artifacts.\n"
        # ADK takes any stderr for a failure, and then shows the model nothing else.
        if succeeded(result):
            return CodeExecutionResult(stdout=text, output_files=saved, exit_code=0)
        return CodeExecutionResult(stderr=text or result.status, output_files=saved, exit_code=result.exit_code or 1)

    def release(self, session: Session) -> None:
        """Deletes a session's sandbox now, rather than when it has been idle for its `ttl_seconds`."""
        self._sandboxes.delete(session)

    def _run(self, session: Session, given: CodeExecutionInput) -> Result:
        files = {
            file.name: base64.b64decode(file.content) if isinstance(file.content, str) else file.content
            for file in given.input_files
        }
        options: Options = {"files": files}
        if self.timeout_seconds:
            options["timeout"] = self.timeout_seconds
        if self.stateful:
            return self._sandboxes.open(session).run(given.code, **options)
        of_sandbox = {name: value for name, value in self._sandboxes.options.items() if name in Options.__annotations__}
        return self._sandboxes.client(session).run(given.code, **cast(Options, of_sandbox | options))


def _artifacts(result: Result) -> Iterator[File]:
    """Yields a call's figures, and what it wrote in the workspace outside hidden folders."""
    for number, display in enumerate(result.displays, 1):
        with suppress(KeyError, TypeError, ValueError):  # the code chose what a display holds
            yield File(f"figure_{result.id}_{number}.png", base64.b64decode(display["image/png"]), "image/png")
    for file in result.files:
        if not file.path.startswith(("/", ".")) and "/." not in file.path:
            # An artifact whose name begins with "user:" would replace one that all of the user's sessions share.
            name = file.path.replace("user:", "user_")
            yield File(name, cast(bytes, file.content), mimetypes.guess_type(name)[0] or "application/octet-stream")


class SealboxEnvironment(BaseEnvironment):
    """Runs commands, and reads and writes files, in the session's sandbox. It is for EnvironmentToolset."""

    def __init__(self, client: Client | None = None, **options: Unpack[ShellOptions]) -> None:
        self._sandboxes = _Sandboxes(client, options)

    @property
    def scope(self) -> EnvironmentScope:
        return EnvironmentScope.SESSION

    @property
    def working_dir(self) -> Path:
        return Path("/workspace")

    async def execute(
        self, command: str, *, timeout: float | None = None, ctx: Context | None = None
    ) -> ExecutionResult:
        shell = await self._shell(ctx)
        try:
            done = await shell.run(["bash", "-c", command], timeout=timeout)
        except CommandTimeoutError as error:
            return ExecutionResult(124, error.result.stdout, error.result.stderr, timed_out=True)
        stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        return ExecutionResult(done.exit_code, stdout, stderr)

    async def read_file(self, path: Path, *, ctx: Context | None = None) -> bytes:
        return await Files(await self._shell(ctx)).read(os.fspath(path))

    async def write_file(self, path: Path, content: str | bytes, *, ctx: Context | None = None) -> None:
        data = content.encode() if isinstance(content, str) else content
        await Files(await self._shell(ctx)).write(os.fspath(path), data)

    async def release(self, ctx: Context) -> None:
        await asyncio.to_thread(self._sandboxes.delete, ctx.session)

    async def _shell(self, ctx: Context | None) -> Shell:
        if ctx is None:
            raise ValueError("each user has sandboxes of their own, so pass ctx=, which names the user")
        sandbox = await asyncio.to_thread(self._sandboxes.open, ctx.session)
        return Shell(self._sandboxes.client(ctx.session), {}, sandbox.id)
