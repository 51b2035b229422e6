"""Turns a confined process into a command's program. The server's box/process.go encodes the command.

Each page that this touches is copied, so it keeps to bytes, and leaves the search for the program to the C library.
"""

import _signal
import ctypes
import errno
import os

from _sealbox_zygote import linux
from _sealbox_zygote.processes import COMMAND_FD, STARTUP_FD

from . import bash, children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

BASH = os.fsencode(bash.find())
execvp = linux.libc.execvp


def run() -> "NoReturn":
    status, name = 126, b"the command"
    try:
        cwd, count, *rest = os.pread(COMMAND_FD, os.fstat(COMMAND_FD).st_size, 0).split(b"\0")
        argv, name = rest[: int(count)], rest[0]
        enter(cwd)
        set_variables(rest[int(count) :])
        # Python ignores these, and init blocks SIGCHLD. A program would inherit both.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        linux.check(execvp(BASH if name == b"bash" else name, (ctypes.c_char_p * (len(argv) + 1))(*argv)))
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


def set_variables(pairs: list[bytes]) -> None:
    children.name_hook()
    if not os.access(f"{children.PATH}/sitecustomize.py", os.R_OK):
        children.prepare()
    variables = dict(os.fsdecode(pair).split("=", 1) for pair in pairs)
    children.keep_hook(variables, shared=False)
    for name, value in variables.items():
        os.putenv(name, value)
