"""A sandbox as frameworks want one: made on first use, kept while it is used, and running commands."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypedDict

import anyio

from .._async import AsyncSandbox
from .._commands import ExecOptions
from .._errors import Problem, SealboxError
from .._protocol import Limits, Network, already_gone
from .._result import CommandResult
from ._clients import AnyClient, as_async

MAX_OUTPUT_BYTES = 10 << 20
# Longer than a command may run by default.
IDLE_SECONDS = 2 * 3600
# In a sandbox's metadata, so that whoever attaches to it keeps it alive too.
_IDLE_KEY = "sealbox_idle_seconds"
_DELETE_SECONDS = 60

# The event loop keeps no task alive that nobody awaits.
_deleting: set[asyncio.Task[None]] = set()


class ShellOptions(TypedDict, total=False):
    """As for `create_sandbox`, but `ttl_seconds` counts from the last use."""

    environment: str
    ttl_seconds: int
    limits: Limits
    network: Network
    snapshot: str
    metadata: Mapping[str, str]
    env: Mapping[str, str]


class SandboxGoneError(SealboxError):
    """The sandbox was deleted or has expired, or is another owner's."""


class CommandRefusedError(Problem, ValueError):
    """The server would not run this command: it is invalid, too large or against the policy. Another may do."""


class CommandLostError(SealboxError):
    """The server ended a command for a reason of its own, such as its stop. The sandbox's files are kept."""


class CommandTimeoutError(SealboxError, TimeoutError):
    """A command ran out of time. `result` has what it wrote, verified."""

    def __init__(self, result: CommandResult) -> None:
        super().__init__(f"the command was ended at its limit of {result.limit_hit}")
        self.result = result


@dataclass(frozen=True)
class Finished:
    exit_code: int  # as a shell has it: after a signal, 128 and its number
    stdout: bytes
    stderr: bytes


def checked_options(options: ShellOptions) -> ShellOptions:
    if unknown := options.keys() - ShellOptions.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    return options


class Shell:
    """With an `id` it attaches to that sandbox, and never makes another."""

    def __init__(self, client: AnyClient | None, options: ShellOptions, id: str | None = None) -> None:
        self.id = id
        self._client, self._options = client, checked_options(options)
        self._opening: asyncio.Task[AsyncSandbox] | None = None
        self._idle_seconds = 0
        self._renew_at = 0.0
        self._deleted = False

    async def sandbox(self) -> AsyncSandbox:
        if self._deleted:
            raise self._gone()
        if self._opening is None or _failed(self._opening):
            self._opening = asyncio.create_task(self._attach(self.id) if self.id is not None else self._create())
        # A cancellation must not lose the reply that says which sandbox to delete.
        return self._opening.result() if self._opening.done() else await asyncio.shield(self._opening)

    async def open(self) -> str:
        """Returns the sandbox's id. If this is cancelled, a sandbox that it was making is deleted."""
        is_new = self.id is None
        try:
            return (await self.sandbox()).id
        except asyncio.CancelledError:
            if is_new:
                await self.delete()
            raise

    async def delete(self) -> None:
        """Deletes the sandbox, if there is one, even in a task that is being cancelled."""
        self._deleted = True
        _deleting.add(task := asyncio.create_task(self._delete()))
        task.add_done_callback(_deleting.discard)
        with anyio.fail_after(_DELETE_SECONDS, shield=True):
            await asyncio.shield(task)

    async def exists(self) -> bool:
        try:
            with already_gone():
                await (await self.sandbox()).info()
                return True
        except SandboxGoneError:
            pass
        return False

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
    ) -> Finished:
        """Returns all that a program wrote, verified, or raises."""
        if any("\0" in word for word in argv):
            raise CommandRefusedError("invalid_request", 400, "the command has an embedded null byte")
        options: ExecOptions = {"stdin": stdin, "max_output_bytes": max_output_bytes}
        if cwd:
            options["cwd"] = cwd
        if env:
            options["env"] = env
        if timeout:
            options["timeout"] = timeout
        sandbox = await self.sandbox()
        try:
            await self._keep_alive(sandbox)
            return self._finished(await sandbox.exec(argv, **options))
        except Problem as problem:
            if not await self.exists():
                raise self._gone() from problem
            if problem.code in ("invalid_request", "too_large", "policy_denied"):
                raise CommandRefusedError(*problem.args) from None
            raise

    def _finished(self, result: CommandResult) -> Finished:
        if result.status == "timeout":
            raise CommandTimeoutError(result)
        if result.reason == "sandbox_deleted":
            raise self._gone()
        if result.reason:
            raise CommandLostError(f"the server ended the command: {result.reason}")
        stderr = result.stderr_bytes
        if result.status == "out_of_memory":
            stderr += b"\nKilled: the sandbox ran out of memory\n"
        code = result.exit_code if result.exit_code is not None else 128 + (result.signal or 9)
        return Finished(code, result.stdout_bytes, stderr)

    async def _create(self) -> AsyncSandbox:
        options = self._options.copy()
        self._idle_seconds = options.setdefault("ttl_seconds", IDLE_SECONDS)
        options["metadata"] = {**options.get("metadata", {}), _IDLE_KEY: str(self._idle_seconds)}
        self._plan_renewal()
        sandbox = await as_async(self._client).create_sandbox(state="memory", **options)
        self.id = sandbox.id
        return sandbox

    async def _attach(self, id: str) -> AsyncSandbox:
        sandbox = as_async(self._client).sandbox(id)
        with already_gone():
            self._idle_seconds = int((await sandbox.info()).get("metadata", {}).get(_IDLE_KEY, 0))
            return sandbox
        raise self._gone()

    async def _keep_alive(self, sandbox: AsyncSandbox) -> None:
        if self._idle_seconds and time.time() >= self._renew_at:
            await sandbox.set_ttl(self._idle_seconds)
            self._plan_renewal()

    def _plan_renewal(self) -> None:
        self._renew_at = time.time() + self._idle_seconds / 100

    async def _delete(self) -> None:
        if self._opening and not self._opening.done():
            with suppress(Exception):  # whoever began it is told
                await self._opening
        if self.id is not None:
            with already_gone():
                await as_async(self._client).sandbox(self.id).delete()

    def _gone(self) -> SandboxGoneError:
        return SandboxGoneError(f"the sandbox {self.id} is gone: it was deleted, or has expired")


def _failed(task: asyncio.Task[AsyncSandbox]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)
