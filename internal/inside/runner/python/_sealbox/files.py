"""Writes sealbox's own files in a sandbox."""

import os

# /dev/shm is never kept, so no earlier call can have put a file here.
SCRIPTS = "/dev/shm/.script"


def make_folder(path: str = SCRIPTS) -> None:
    try:
        os.mkdir(path)
    except FileExistsError:
        pass


def create(path: str, content: bytes, mode: int = 0o644) -> None:
    """Write a new file whole, or raise OSError and leave none."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        while content:
            content = content[os.write(fd, content) :]
    except OSError:
        os.unlink(path)
        raise
    finally:
        os.close(fd)


def replace(path: str, content: bytes) -> None:
    """Write a file at one stroke, as another process may be reading the last one."""
    create(draft := f"{path}.{os.getpid()}", content)
    os.rename(draft, path)


def save_script(name: str, content: bytes) -> str:
    """Write a script in SCRIPTS, and return its path."""
    make_folder()
    if os.access(path := f"{SCRIPTS}/{name}", os.F_OK, follow_symlinks=False):
        os.unlink(path)  # An earlier cell's script may still be reading it.
    try:
        create(path, content)
    except OSError as error:
        raise OSError(error.errno, f"cannot save the script: {error.strerror}", path) from None
    return path
