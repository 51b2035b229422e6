"""Inspect: `sandbox="sealbox"` gives each sample a sandbox. The SEALBOX_ variables name the server."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, cast, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from .._errors import OutputLimitError
from ._clients import as_async
from ._files import Files
from ._shell import CommandLostError, CommandRefusedError, CommandTimeoutError, SandboxGoneError, Shell, ShellOptions

__all__ = ["SealboxConfig", "SealboxEnvironment"]

_USERS = (None, "sandbox", "1000")
_MARK = {"framework": "inspect"}


class SealboxConfig(BaseModel, frozen=True, extra="forbid"):
    """As for `create_sandbox`. Inspect writes it to its logs, so keep secrets out of `env`."""

    environment: str | None = None
    ttl_seconds: int | None = None
    limits: dict[str, int | float] | None = None
    network: dict[str, list[str]] | None = None
    snapshot: str | None = None
    metadata: dict[str, str] | None = None
    env: dict[str, str] | None = None

    def __hash__(self) -> int:
        """Inspect keeps configurations in sets, and a dict has no hash."""
        return hash((self.environment, self.snapshot))


@sandboxenv(name="sealbox")
class SealboxEnvironment(SandboxEnvironment):
    def __init__(self, shell: Shell) -> None:
        super().__init__()
        self._shell, self._files = shell, Files(shell)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> SealboxConfig:
        return SealboxConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if config is None or isinstance(config, str):
            config = SealboxConfig(environment=config)
        if not isinstance(config, SealboxConfig):
            raise TypeError(f"sealbox takes a SealboxConfig or an environment's name, not a {type(config).__name__}")
        options = cast(ShellOptions, config.model_dump(exclude_none=True))
        options["metadata"] = {**options.get("metadata", {}), **_MARK, "task": task_name}
        shell = Shell(None, options)
        await shell.open()
        return {"default": cls(shell)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._shell.delete()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        left = [info["id"] async for info in as_async(None).sandboxes(metadata=_MARK)]
        if id is not None and id not in left:
            raise ValueError(f"Inspect has no sandbox {id!r} on this server")
        for each in left if id is None else [id]:
            await Shell(None, {}, each).delete()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _check_user(user)
        limits = SandboxEnvironmentLimits
        with _inspect_errors(limits.MAX_EXEC_OUTPUT_SIZE_STR):
            done = await self._shell.run(
                cmd,
                stdin=_encoded(input or b""),
                cwd=cwd,
                env=env,
                timeout=timeout,
                max_output_bytes=limits.MAX_EXEC_OUTPUT_SIZE,
            )
        stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        if done.exit_code == 126 and stderr == f"{cmd[0]}: Permission denied\n":
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        return ExecResult(done.exit_code == 0, done.exit_code, stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        _check_user(user)
        with _inspect_errors(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR):
            await self._files.write(file, _encoded(contents))

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        _check_user(user)
        with _inspect_errors(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR):
            content = await self._files.read(file, SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        return content.decode() if text else content


def _encoded(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _check_user(user: str | None) -> None:
    if user not in _USERS:
        raise SandboxUserUnsupportedError(f"sealbox runs everything as the user 'sandbox', never as {user!r}")


@contextmanager
def _inspect_errors(output_limit: str) -> Iterator[None]:
    try:
        yield
    except (SandboxGoneError, CommandLostError) as error:
        raise SandboxUnavailableError(str(error)) from error
    except CommandRefusedError as error:
        if error.code == "policy_denied":
            raise PermissionError(errno.EACCES, str(error)) from error
        raise
    except CommandTimeoutError as error:
        raise SandboxTimeoutError(str(error), error.result.stdout + error.result.stderr, reason="command") from error
    except OutputLimitError as error:
        raise OutputLimitExceededError(output_limit, None) from error
