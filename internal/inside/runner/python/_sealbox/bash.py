"""Runs a call's code under bash."""

import _signal
import os

from . import files, report, streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def find() -> str:
    """The call's PATH is not asked: a file in the workspace must not stand in for bash."""
    return next(filter(os.path.exists, ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash")), "/bin/bash")


def save(name: str, code: bytes) -> str:
    """Write a script without what a Windows editor adds, and return its path."""
    text = code.decode("utf-8-sig", "surrogateescape")
    if text.count("\r\n") == text.count("\n"):
        text = text.replace("\r\n", "\n")
    return files.save_script(name, text.encode("utf-8", "surrogateescape"))


def replace_process(path: str, argv: list[str]) -> "NoReturn":
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    report.end()
    try:
        os.execv(find(), ["bash", path, *argv])
    except OSError as error:
        streams.write_error(f"bash: {error.strerror}: this environment has no usable bash\n")
        os._exit(127)
