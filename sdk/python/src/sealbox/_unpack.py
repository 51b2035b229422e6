"""Unpacking a tar whose names and links a guest chose.

tarfile only reads it: its own extraction follows links, and its filters are not in every Python.
"""

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import PurePath
from typing import IO, Any, cast

from ._errors import ArchiveError
from ._local import LocalPath, replacing

Name = tuple[str, ...]


def unpack(chunks: Iterator[bytes], folder: LocalPath) -> None:
    """Makes links that lead anywhere, and follows none."""
    unpacker = _Unpacker(os.fspath(folder))
    try:
        with tarfile.open(fileobj=_Reader(chunks), mode="r|", encoding="utf-8") as archive:
            os.makedirs(folder, exist_ok=True)
            for entry in archive:
                unpacker.add(archive, entry)
            # tarfile takes a cut or a damaged header for the end, which is two empty blocks. It has read one.
            if cast(IO[bytes], archive.fileobj).read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no proper end")
    except tarfile.TarError as error:
        raise ArchiveError(f"the archive is damaged: {error}") from error
    finally:
        unpacker.finish_folders()


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._left = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


class _Unpacker:
    """It never removes a folder, so one that it has checked stays a folder."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._folders: dict[Name, tarfile.TarInfo | None] = {(): None}  # those checked, each with its entry if any
        self._files: set[Name] = set()  # those written, which alone a hard link may name

    def add(self, archive: tarfile.TarFile, entry: tarfile.TarInfo) -> None:
        if not (name := _local_name(entry.name)):
            return
        self._enter(name[:-1])
        path = self._path(name)
        kind = _kind(path)
        if entry.isdir():
            if kind not in (None, stat.S_IFDIR):
                os.unlink(path)
            self._enter(name)
            self._folders[name] = entry
            os.chmod(path, 0o700)  # its own mode may not let it be filled
            return
        if kind == stat.S_IFDIR:
            raise IsADirectoryError(f"a folder is in the way of {entry.name!r}")
        with replacing(path) as staged:
            if entry.isreg():
                with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    shutil.copyfileobj(cast(IO[bytes], archive.extractfile(entry)), file)
                _restore(staged, entry)
            elif entry.issym():
                os.symlink(entry.linkname, staged)
                if os.utime in os.supports_follow_symlinks:
                    os.utime(staged, ns=_times(entry), follow_symlinks=False)
            elif entry.islnk():
                os.link(self._written(entry.linkname), staged)
            else:
                raise ArchiveError(f"{entry.name!r} is no file, folder or link")
        self._files.add(name)

    def finish_folders(self) -> None:
        """Comes last, as filling a folder changes its time. It does each before its parent."""
        for name in sorted(self._folders, reverse=True):
            if entry := self._folders[name]:
                _restore(self._path(name), entry)

    def _path(self, name: Name) -> str:
        return os.path.join(self._root, *name)

    def _enter(self, folder: Name) -> None:
        """Makes sure that a folder, and each above it, is one and no link."""
        for name in (folder[: depth + 1] for depth in range(len(folder))):
            if name in self._folders:
                continue
            if (kind := _kind(self._path(name))) is None:
                os.mkdir(self._path(name))
            elif kind != stat.S_IFDIR:
                raise ArchiveError(f"{'/'.join(name)!r} is not a folder, yet the archive has entries below it")
            self._folders[name] = None

    def _written(self, target: str) -> str:
        name = _local_name(target)
        if name not in self._files or _kind(self._path(name)) != stat.S_IFREG:
            raise ArchiveError(f"a hard link names {target!r}, which is not a file of this archive")
        return self._path(name)


def _local_name(name: str) -> Name:
    path = PurePath(name)
    # On Windows a colon names a drive or a stream, and dots and spaces at the end are dropped.
    odd = os.name == "nt" and any(":" in part or part != part.rstrip(". ") for part in path.parts)
    if path.anchor or ".." in path.parts or odd:
        raise ArchiveError(f"{name!r} leaves the folder")
    return path.parts


def _kind(path: str) -> int | None:
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    junction = getattr(status, "st_reparse_tag", 0) == getattr(stat, "IO_REPARSE_TAG_MOUNT_POINT", None)
    return stat.S_IFLNK if junction else stat.S_IFMT(status.st_mode)


def _times(entry: tarfile.TarInfo) -> tuple[int, int]:
    nanoseconds = int(Fraction(entry.pax_headers.get("mtime", entry.mtime)) * 10**9)
    return nanoseconds, nanoseconds


def _restore(path: str, entry: tarfile.TarInfo) -> None:
    os.utime(path, ns=_times(entry))
    os.chmod(path, entry.mode & 0o777)
