"""Files by way of commands. Unlike a download, what a command read has a receipt, and permissions hold for it."""

import re
from dataclasses import dataclass
from importlib.resources import files

from .._errors import SealboxError
from .._paths import text
from ._shell import MAX_OUTPUT_BYTES, Shell

MAX_FILE_BYTES = 100 << 20

_GUEST = (files(__package__) / "_files_guest.py").read_text()
# Isolated, so that no module in the workspace stands in for the standard library's.
_PYTHON = ("python3", "-I", "-S", "-X", "utf8", "-c")


@dataclass(frozen=True)
class Entry:
    name: str
    is_folder: bool
    size: int | None  # of a regular file


class Files:
    """Its methods raise the built-in errors, such as FileNotFoundError. Writing makes missing folders."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    async def read(self, path: str, max_bytes: int = MAX_FILE_BYTES) -> bytes:
        return await self._do("read", path, max_bytes=max_bytes)

    async def write(self, path: str, content: bytes) -> None:
        await self._do("write", path, str(len(content)), stdin=content)

    async def describe(self, path: str) -> Entry:
        [entry] = _entries(await self._do("describe", path))
        return entry

    async def exists(self, path: str) -> bool:
        return await self._do("exists", path) == b"True"

    async def list_folder(self, path: str) -> list[Entry]:
        return _entries(await self._do("list_folder", path))

    async def make_folder(self, path: str) -> None:
        await self._do("make_folder", path)

    async def resolve(self, path: str) -> str:
        return text(await self._do("resolve", path))

    async def remove(self, path: str) -> None:
        await self._do("remove", path)

    async def copy(self, source: str, path: str) -> None:
        await self._do("copy", source, path)

    async def move(self, source: str, path: str) -> None:
        await self._do("move", source, path)

    async def _do(
        self, operation: str, path: str, *more: str, stdin: bytes = b"", max_bytes: int = MAX_OUTPUT_BYTES
    ) -> bytes:
        argv = [*_PYTHON, _GUEST, operation, *map(_escaped, (path, *more))]
        done = await self._shell.run(argv, stdin=stdin, max_output_bytes=max_bytes)
        if done.exit_code == 0:
            return done.stdout
        reason = done.stderr.decode(errors="replace").strip()
        if failure := re.fullmatch(r"(\d{1,3}) (.*)", reason):
            raise OSError(int(failure[1]), failure[2], path)
        raise SealboxError(f"cannot {operation} {path!r}: python3 exited with {done.exit_code}: {reason}")


def _escaped(argument: str) -> str:
    """JSON cannot carry a name that is not UTF-8."""
    if "\0" in argument:
        raise ValueError(f"the path {argument!r} has a NUL")
    return argument.encode("unicode_escape").decode()


def _entries(listing: bytes) -> list[Entry]:
    records = (record.split("/") for record in text(listing).split("\0")[:-1])
    return [Entry(name, kind == "folder", int(size) if size else None) for kind, size, name in records]
