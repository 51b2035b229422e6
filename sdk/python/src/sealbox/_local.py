"""Files on this machine, as what is sent and where it is saved."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

LocalPath = str | os.PathLike[str]
# A str is the text itself, and a Path names a local file.
Content = str | bytes | os.PathLike[str] | IO[bytes] | IO[str]
Destination = LocalPath | IO[bytes]

PIECE_BYTES = 256 << 10


def pieces(content: Content | Iterable[bytes]) -> Iterator[bytes]:
    """Yields content as bytes. An open file is read from where it stands, and left open."""
    if isinstance(content, str):
        yield content.encode()
    elif isinstance(content, bytes | bytearray | memoryview):
        yield bytes(content)
    elif isinstance(content, os.PathLike):
        with open(content, "rb") as file:
            yield from pieces(file)
    elif hasattr(content, "read"):
        while piece := content.read(PIECE_BYTES):
            yield from pieces(piece)
    else:
        yield from content


def whole(content: Content) -> str | bytes:
    return content if isinstance(content, str | bytes) else b"".join(pieces(content))


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """Gives a new name beside a path, and then moves what was made there onto the path.

    The move replaces the name alone, and never writes to what that was linked to.
    """
    staged = os.path.join(os.path.dirname(path), f".sealbox-{secrets.token_hex(8)}")
    try:
        yield staged
        os.replace(staged, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(staged)


@contextmanager
def saving(to: Destination) -> Iterator[IO[bytes]]:
    if not isinstance(to, str | os.PathLike):
        yield to
        return
    path = Path(to)
    if path.exists() and not (path.is_file() or path.is_symlink()):
        raise FileExistsError(f"{path} is not a file: name a file, or pass an open one")
    with replacing(str(path)) as staged, open(staged, "xb") as file:
        if path.is_file() and not path.is_symlink():
            os.chmod(staged, path.stat().st_mode & 0o777)
        yield file
