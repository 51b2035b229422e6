"""Runs in the sandbox, as `python3 -c SOURCE OPERATION ARGUMENT...`. A failure is "ERRNO REASON" on stderr."""

import errno
import os
import stat
import sys

PIECE_BYTES = 1 << 20
out = sys.stdout.buffer


def fail(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def need_regular(mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise fail(errno.EISDIR)
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file")


def make_parents(path: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except FileExistsError:
        raise fail(errno.ENOTDIR) from None


def beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), ".sealbox-" + os.urandom(8).hex())


def read(path: str) -> None:
    need_regular(os.stat(path).st_mode)
    with open(path, "rb") as file:
        while piece := file.read(PIECE_BYTES):
            out.write(piece)


def write(path: str, size: str) -> None:
    """The old content stays until all of the new has come."""
    piece = sys.stdin.buffer.read(PIECE_BYTES)
    if path.endswith("/"):
        raise fail(errno.EISDIR)
    path = os.path.realpath(path)
    make_parents(path)
    mode = os.stat(path).st_mode if os.path.lexists(path) else None
    if mode is not None:
        need_regular(mode)
        os.close(os.open(path, os.O_WRONLY))  # a rename would ignore the file's permissions
    staged = beside(path)
    try:
        with open(staged, "xb") as file:
            if mode is not None:
                os.chmod(staged, stat.S_IMODE(mode))
            while piece:
                file.write(piece)
                piece = sys.stdin.buffer.read(PIECE_BYTES)
        if os.path.getsize(staged) != int(size):
            raise fail(errno.EIO)
        os.replace(staged, path)
    finally:
        if os.path.lexists(staged):
            os.unlink(staged)


def print_entry(name: str, status: "os.stat_result | None") -> None:
    size = status.st_size if status and stat.S_ISREG(status.st_mode) else ""
    kind = "folder" if status and stat.S_ISDIR(status.st_mode) else "other"
    out.write(os.fsencode(f"{kind}/{size}/{name}\0"))


def describe(path: str) -> None:
    print_entry(os.path.basename(os.path.normpath(path)), os.stat(path))


def exists(path: str) -> None:
    out.write(str(os.path.exists(path)).encode())


def list_folder(path: str) -> None:
    for name in sorted(os.listdir(path)):
        try:
            status = os.stat(os.path.join(path, name))
        except OSError:  # a link that leads nowhere
            status = None
        print_entry(name, status)


def make_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def resolve(path: str) -> None:
    out.write(os.fsencode(os.path.realpath(path)))


def remove(path: str) -> None:
    if stat.S_ISDIR(os.lstat(path).st_mode):
        import shutil  # slow to load

        shutil.rmtree(path)
    else:
        os.unlink(path)


def copy(source: str, path: str) -> None:
    import shutil

    make_parents(path)
    staged = beside(path)
    try:
        if stat.S_ISDIR(os.lstat(source).st_mode):
            shutil.copytree(source, staged, symlinks=True)
        else:
            shutil.copy2(source, staged, follow_symlinks=False)
        os.replace(staged, path)
    finally:
        if os.path.lexists(staged):
            remove(staged)


def move(source: str, path: str) -> None:
    make_parents(path)
    try:
        os.replace(source, path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy(source, path)
        remove(source)


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*(argument.encode().decode("unicode_escape") for argument in sys.argv[2:]))
    except OSError as error:
        sys.exit(f"{error.errno or errno.EIO} {error.strerror or error}")
