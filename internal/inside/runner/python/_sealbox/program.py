"""Turns a confined process into a command's program. The server's box/process.go encodes the command."""

import _signal
import ctypes
import errno
import os

from _sealbox_zygote import linux

from . import bash, children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

STARTUP_FD, COMMAND_FD = 3, 4  # As the zygote's processes.py has put them.
BASH = os.fsencode(bash.find())
execvp = linux.libc.execvp


def read(fd: int) -> tuple[bytes, list[bytes], dict[str, str]]:
    """Return a command's folder, its arguments, and the variables that it adds to the zygote's."""
    cwd, count, *rest = os.pread(fd, os.fstat(fd).st_size, 0).split(b"\0")
    variables = dict(os.fsdecode(pair).split("=", 1) for pair in rest[int(count) :])
    children.keep_hook(variables, shared=False)
    variables.setdefault("PYTHONPATH", children.with_hook(os.environ.get("PYTHONPATH")))
    return cwd, rest[: int(count)], variables


def has_hook() -> bool:
    return os.access(f"{children.PATH}/sitecustomize.py", os.R_OK)


def find(name: bytes, variables: dict[str, str]) -> bytes:
    """Return the path of a command's program. As in a shell, a file that cannot be run is the last choice."""
    if name == b"bash":
        return BASH
    if b"/" in name:
        return name
    folders = os.fsencode(variables.get("PATH", os.environ.get("PATH", os.defpath))).split(b":")
    unusable = []
    for path in filter(os.path.isfile, (os.path.join(folder or b".", name) for folder in folders)):
        if os.access(path, os.X_OK):
            return path
        unusable.append(path)
    if not unusable:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return unusable[0]


def plan(fd: int) -> tuple[bytes, list[bytes], list[bytes]]:
    """Enter a command's folder, and return what to spawn there. Raise OSError if it needs run. This writes no file."""
    cwd, argv, variables = read(fd)
    os.chdir(cwd)
    if not has_hook():
        raise FileNotFoundError
    pairs = [os.fsencode(f"{key}={value}") for key, value in (os.environ | variables).items()]
    return find(argv[0], variables), argv, pairs


def run() -> "NoReturn":
    status, name = 126, b"the command"
    try:
        cwd, argv, variables = read(COMMAND_FD)
        name = argv[0]
        if os.isatty(0):
            from . import terminal

            terminal.ensure_signals(STARTUP_FD)
        enter(cwd)
        if not has_hook():
            children.prepare()
        for key, value in variables.items():
            os.putenv(key, value)
        # Python ignores these, and init blocks SIGCHLD. A program would inherit both.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        # Unlike execv, this gives a script without a #! line to sh.
        linux.check(execvp(find(name, variables), (ctypes.c_char_p * (len(argv) + 1))(*argv)))
    except OSError as error:
        status = 127 if error.errno == errno.ENOENT else 126
        os.write(2, b"%s: %s\n" % (name, str(error.strerror).encode()))
    finally:
        os._exit(status)


def enter(cwd: bytes) -> None:
    try:
        os.chdir(cwd)
    except OSError:
        os.write(STARTUP_FD, b"D")  # The orchestrator then refuses the command's folder.
        os._exit(1)
