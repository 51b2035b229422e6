"""A server of the caller's own, as a child process. `sealbox local` is its other half."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypedDict

from ._errors import SealboxError
from ._local import LocalPath

# Other variables are meant for another server, and could hand this one its database or open it to the network.
_INHERITED = ("SEALBOX_BACKEND", "SEALBOX_POLICY")


class StartError(SealboxError):
    """The local server could not start. The text gives the cause, and the cure where there is one."""


class LocalOptions(TypedDict, total=False):
    """The keyword arguments of `local`."""

    allow: Sequence[str]  # the hosts that calls may ask for
    backend: Literal["namespaces", "gvisor"]
    python: LocalPath  # the guests' Python, in place of this one
    home: LocalPath  # a folder in which keys, receipts and sandboxes outlast the server
    settings: Mapping[str, object]  # any other flag of `sealbox serve`, such as {"max_memory": "8GiB"}
    binary: LocalPath
    subject: str


class LocalServer:
    url: str
    token: str
    key: str

    def __init__(self, options: LocalOptions) -> None:
        if unknown := options.keys() - LocalOptions.__annotations__.keys():
            raise TypeError(f"there is no option {min(unknown)!r}: pass other flags of `sealbox serve` in settings=")
        if sys.platform != "linux":
            raise StartError("sandboxes need Linux: run `sealbox serve` on a Linux machine, and use sealbox.Client")
        command = [os.fspath(options.get("binary") or _find_binary()), "local", *_flags(options)]
        env = {
            name: value
            for name, value in os.environ.items()
            if name in _INHERITED or not name.startswith(("SEALBOX_", "OTEL_"))
        }
        if home := options.get("home"):
            env["SEALBOX_HOME"] = os.path.abspath(os.path.expanduser(home))
        self._keeps_home = bool(home)
        self._temporary_home: str | None = None
        self._owner = os.getpid()
        self._log = tempfile.TemporaryFile()
        try:
            # In a session of its own, it outlasts a Ctrl-C that the caller catches.
            self._process = subprocess.Popen(
                command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, bufsize=0,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            self._log.close()
            raise StartError(f"cannot run {command[0]}: {error.strerror}") from error

    def wait_until_ready(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as announcement:
            line = announcement.readline()
        if not line:
            code = self._process.wait()
            reason = self.log().split("\nsealbox: ")[-1].removeprefix("sealbox: ").strip()  # warnings may precede it
            raise StartError(reason or f"sealbox ended with code {code}, and gave no reason")
        given = json.loads(line)
        self.url, self.token, self.key = given["url"], given["token"], given["key"]
        self._temporary_home = None if self._keeps_home else given["home"]

    def log(self) -> str:
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def stop(self) -> None:
        """Returns once the server and its sandboxes have gone. In a fork of the caller it does nothing."""
        if os.getpid() != self._owner:
            return
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin as lifeline:
            if self._process.poll() is None:
                lifeline.write(b"\n")  # to close it is not enough while a fork has a copy
        self._process.wait()
        self._log.close()
        if self._temporary_home:  # which is still there only if the server was killed
            shutil.rmtree(self._temporary_home, ignore_errors=True)


def _flags(options: LocalOptions) -> list[str]:
    settings: dict[str, object] = {"listen": "127.0.0.1:0", "log-level": "warn"}
    settings |= {name.replace("_", "-"): value for name, value in options.get("settings", {}).items()}
    settings |= {name: value for name, value in options.items() if name in ("allow", "backend", "python") and value}
    if "env" not in settings:
        settings.setdefault("python", sys.executable)
    return [
        f"--{name}={value}"
        for name, values in settings.items()
        for value in (values if isinstance(values, list | tuple | set) else [values])
    ]


def _find_binary() -> str:
    """Prefers the one that was installed with this package, whose environment need not be activated."""
    from importlib import metadata  # which is slow to import

    site = Path(__file__).parent.parent
    carried = [
        place
        for distribution in metadata.distributions(name="sealbox")
        for file in distribution.files or []
        if file.parts[-2:] == ("bin", "sealbox")
        for place in (str(file.locate()), str(site / "bin/sealbox"))  # the second is where `pip --target` puts it
    ]
    for candidate in [*carried, "sealbox"]:
        if found := shutil.which(candidate):
            return os.path.realpath(found)
    raise StartError(
        "this copy of the sealbox package has no binary, and there is no `sealbox` on PATH: install a release's "
        "wheel for Linux, or install Go and then this package again, or pass binary="
    )
