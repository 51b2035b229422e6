"""A local folder as a streamed tar."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypedDict

from ._errors import VerificationError
from ._local import PIECE_BYTES, LocalPath


class ArchiveInfo(TypedDict):
    entries: int
    size: int
    sha256: str
    skipped: list[str]  # the sockets, FIFOs and devices that were left out


class Packer:
    """Sends links as links, and keeps modes, times and hard links."""

    def __init__(self, folder: LocalPath) -> None:
        self._folder = folder
        self._sent = hashlib.sha256()
        self._first: dict[tuple[int, int], str] = {}  # the name under which a file with several was sent
        self._skipped: list[str] = []

    def pieces(self) -> Iterator[bytes]:
        pending = bytearray()
        for part in self._below(""):
            self._sent.update(part)
            pending += part
            if len(pending) >= PIECE_BYTES:
                yield bytes(pending)
                pending.clear()
        end = bytes(2 * tarfile.BLOCKSIZE)
        self._sent.update(end)
        yield bytes(pending) + end

    def confirm(self, answer: dict[str, Any]) -> ArchiveInfo:
        if answer["sha256"] != self._sent.hexdigest():
            raise VerificationError("sha256", "is not that of the archive that was sent")
        return ArchiveInfo(
            entries=answer["entries"], size=answer["size"], sha256=answer["sha256"], skipped=self._skipped
        )

    def _below(self, prefix: str) -> Iterator[bytes]:
        folder = os.path.join(self._folder, prefix)
        for name in sorted(os.listdir(folder)):
            path = os.path.join(folder, name)
            if (entry := self._describe(path, prefix + name)) is None:
                self._skipped.append(prefix + name)
                continue
            yield entry.tobuf(tarfile.PAX_FORMAT, "utf-8")
            if entry.isdir():
                yield from self._below(f"{entry.name}/")
            elif entry.isreg():
                yield from _content(path, entry.size)

    def _describe(self, path: str, name: str) -> tarfile.TarInfo | None:
        status = os.lstat(path)
        entry = tarfile.TarInfo(name)
        entry.mode = status.st_mode & 0o777
        entry.mtime = max(0, int(status.st_mtime))
        entry.pax_headers = {"mtime": f"{Decimal(f'{status.st_mtime_ns}e-9'):f}"}  # a float would lose nanoseconds
        if stat.S_ISDIR(status.st_mode):
            entry.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(status.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path).replace(os.sep, "/")
        elif not stat.S_ISREG(status.st_mode):
            return None
        elif status.st_nlink > 1 and (first := self._first.setdefault((status.st_dev, status.st_ino), name)) != name:
            entry.type, entry.linkname = tarfile.LNKTYPE, first
        else:
            entry.size = status.st_size
        return entry


def _content(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while left := size - file.tell():
            if not (piece := file.read(min(left, PIECE_BYTES))):
                raise OSError(f"{path} shrank while it was read")
            yield piece
    yield bytes(-size % tarfile.BLOCKSIZE)
