"""Paths in a sandbox."""

import os
import posixpath
from pathlib import PurePath

# Relative to the workspace, or absolute within /workspace, /tmp or /home/sandbox. Bytes can spell any name.
SandboxPath = str | bytes | os.PathLike[str]


def text(path: SandboxPath) -> str:
    name = path.as_posix() if isinstance(path, PurePath) else os.fspath(path)
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def raw(path: SandboxPath) -> bytes:
    return text(path).encode(errors="surrogateescape")


def normalized(path: str) -> str:
    """Returns a path as a receipt has it."""
    return posixpath.normpath(path).replace("//", "/")  # POSIX lets two slashes at the start stand
