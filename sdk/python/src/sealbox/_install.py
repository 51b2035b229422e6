"""What `install` is to both clients: a bash call, with a check before it and one after."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ._errors import SealboxError
from ._protocol import Options
from ._result import Result

Manager = Literal["pip", "npm"]

_RULES = {"pip": "@pypi", "npm": "@npm"}


class InstallError(SealboxError):
    """Packages were not installed. `result` is the installer's, if it ran."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class Install:
    def __init__(self, packages: Sequence[str], manager: Manager, timeout: float | None) -> None:
        if manager not in _RULES:
            raise ValueError(f"the manager is pip or npm, not {manager!r}")
        if not packages or not all(isinstance(package, str) for package in packages):
            raise TypeError("install() takes one package or more, each as a string of its own")
        self._manager = manager
        self.code = f'{manager} install -- "$@"'
        self.options: Options = {"language": "bash", "args": packages, "inline_files": False}
        if timeout is not None:
            self.options["timeout"] = timeout

    def check_rule(self, sandbox: Mapping[str, Any]) -> None:
        if (rule := _RULES[self._manager]) not in sandbox.get("network", {}).get("allow", []):
            raise InstallError(f'{self._manager} needs a sandbox that was made with network={{"allow": ["{rule}"]}}')

    def checked(self, result: Result) -> Result:
        if not result.ok:
            raise InstallError(f"{self._manager} ended as {result.status}: {result.stderr[-2000:].strip()}", result)
        return result
