"""A call, as call.go encodes it, and the parts of the process that it sets."""

import marshal
import os
import sys
import time

from _sealbox_zygote import linux

CALL_FD = 3
WORKSPACE = "/workspace"
# sealbox's own scripts. /dev/shm is never kept, so no earlier call can have put one there.
SCRIPTS = "/dev/shm/.script"
CHUNK = 1 << 18


class Call:
    __slots__ = (
        *("code", "name", "bash", "cell", "rollback", "cpus", "variables", "argv", "verb", "args"),
        *("cwd", "inputs", "shared", "header", "stdin_fd"),
    )

    def __init__(self, header: bytes, stdin_fd: int | None) -> None:
        code, name, bash, cell, rollback, cpus, variables, argv, verb, args, cwd, inputs, shared = marshal.loads(header)
        self.code: bytes = code
        self.name: str = decode(name)
        self.bash: bool = bash
        self.cell: bool = cell
        self.rollback: bool = rollback
        self.cpus: int = cpus
        self.variables = dict(decode(pair).split("=", 1) for pair in variables) if variables else {}
        self.argv = list(map(decode, argv))
        self.verb: str = decode(verb)
        self.args = list(map(decode, args))
        self.cwd: str = decode(cwd)
        self.inputs = list(map(decode, inputs))
        self.shared: bool = shared
        self.header = header
        self.stdin_fd = stdin_fd

    @property
    def stdin(self) -> bytes:
        """All of stdin, however much of it has been read."""
        if self.stdin_fd is None:
            return b""
        return os.pread(self.stdin_fd, os.fstat(self.stdin_fd).st_size, 0)


def decode(text: bytes) -> str:
    return text.decode("utf-8", "surrogateescape")


def read(lengths: bytes = b"") -> Call:
    """Wait for the next call, whose first bytes may be given. Its stdin becomes descriptor 0."""
    lengths += take(12 - len(lengths))
    total, size = int.from_bytes(lengths[:8], "little"), int.from_bytes(lengths[8:], "little")
    header = take(size)
    left = total - 4 - size
    if not left:
        return Call(header, None)
    fd = memory_file(b"stdin")
    while left:
        left -= os.write(fd, take(min(left, CHUNK)))
    os.lseek(fd, 0, os.SEEK_SET)
    make_stdin(fd)
    return Call(header, 0)


def take(size: int) -> bytes:
    parts = []
    while size:
        part = os.read(CALL_FD, min(size, CHUNK))
        if not part:
            os._exit(0)  # The sandbox is closing.
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def memory_file(name: bytes) -> int:
    """Portable builds of Python, such as conda's, lack os.memfd_create."""
    return linux.check(linux.libc.memfd_create(name, 0), "making a file in memory")


def make_stdin(fd: int) -> None:
    if fd == 0:
        os.set_inheritable(0, True)
    else:
        os.dup2(fd, 0)
        os.close(fd)


def make_scripts_folder() -> None:
    try:
        os.mkdir(SCRIPTS)
    except FileExistsError:
        pass


def enter(cwd: str) -> None:
    try:
        os.chdir(cwd)
    except OSError as error:
        raise type(error)(error.errno, f"cannot enter the call's cwd: {error.strerror}", cwd) from None


def share_cpus(cpus: int) -> None:
    """OpenBLAS, MKL, BLIS and numexpr all fall back on this variable, which the zygote set to 1."""
    if cpus != 1:
        os.environ["OMP_NUM_THREADS"] = str(cpus)


def set_variables(variables: "dict[str, str] | dict[str, str | None]") -> "dict[str, str | None]":
    """Set variables, or with None remove them, as if at start-up. Return what they replaced."""
    replaced = {name: os.environ.get(name) for name in variables}
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables or "TZDIR" in variables:
        time.tzset()
    if "TMPDIR" in variables and "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    if not variables.keys().isdisjoint(("LANG", "LC_ALL", "LC_CTYPE")):
        follow_locale()
    return replaced


def follow_locale() -> None:
    import _locale

    # Python itself replaces the C locale, and any that is not installed, with C.UTF-8.
    try:
        if _locale.setlocale(_locale.LC_CTYPE, "") == "C":
            _locale.setlocale(_locale.LC_CTYPE, "C.UTF-8")
    except _locale.Error:  # type: ignore[attr-defined]
        pass
