"""A call, as internal/guest/call.go specifies it, and the parts of the process that it sets."""

import _struct
import os
import sys
import time

from _sealbox_zygote import linux

CALL_FD = 3
ANSWERS_FD = 6  # Of tools.
WORKSPACE = "/workspace"
CHUNK = 1 << 18
LENGTH = _struct.Struct("<I")


class Call:
    """The class's values stand for the fields that a header leaves out."""

    code = b""
    name = cwd = context = context_folder = saved = sandbox = task = language = tools = ""
    node = ""  # The program, if it is to run the code.
    node_files: tuple[bytes, ...] = ()
    bash = cell = rollback = shared = context_reset = name_variables = pytest = False
    cpus = count = 1
    saved_bytes = save_room = memory_mib = 0
    save_seconds = reading_seconds = 0.0
    role = names = ""  # In a grading.

    def __init__(self, header: bytes, stdin_fd: int | None) -> None:
        self.header, self.stdin_fd = header, stdin_fd
        self.variables: dict[str, str] = {}
        self.argv: list[str] = []
        self.inputs: list[str] = []
        at = 0
        while at < len(header):
            name, at = field(header, at)
            value, at = field(header, at)
            match name:
                case b"code":
                    self.code = value
                case b"language":
                    self.language, self.bash = decode(value), value == b"bash"
                case b"cpus" | b"count" | b"saved_bytes" | b"save_room" | b"memory_mib":
                    setattr(self, name.decode(), int(value))
                case b"save_seconds" | b"reading_seconds":
                    setattr(self, name.decode(), float(value))
                case b"role" | b"names":
                    setattr(self, name.decode(), decode(value))
                case b"cell" | b"rollback" | b"shared" | b"context_reset" | b"name_variables" | b"pytest":
                    setattr(self, name.decode(), True)
                case b"name" | b"cwd" | b"context" | b"context_folder" | b"saved" | b"sandbox" | b"task" | b"node":
                    setattr(self, name.decode(), decode(value))
                case b"tools":
                    self.tools = decode(value)
                case b"argument":
                    self.argv.append(decode(value))
                case b"input":
                    self.inputs.append(decode(value))
                case b"variable":
                    key, _, text = decode(value).partition("=")
                    self.variables[key] = text
                case b"node_file":
                    self.node_files += (value,)


def field(header: bytes, at: int) -> tuple[bytes, int]:
    """Return the field that begins at an offset, and the offset of the next."""
    end = at + 4 + LENGTH.unpack_from(header, at)[0]
    return header[at + 4 : end], end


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


def enter(cwd: str) -> None:
    try:
        os.chdir(cwd)
    except OSError as error:
        raise type(error)(error.errno, f"cannot enter the call's cwd: {error.strerror}", cwd) from None


def working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # It has been removed.
        return WORKSPACE


def return_to(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError:  # It has been removed.
        os.chdir(WORKSPACE)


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
