"""Turns a confined process into a command's program. The server's box/process.go encodes the command."""

import _signal
import os

from _sealbox_zygote.processes import COMMAND_FD, STARTUP_FD

from . import bash, children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def run() -> "NoReturn":
    status, name = 126, "the command"
    try:
        command = os.pread(COMMAND_FD, os.fstat(COMMAND_FD).st_size, 0)
        cwd, count, *rest = command.decode("utf-8", "surrogateescape").split("\0")
        argv, variables = rest[: int(count)], dict(pair.split("=", 1) for pair in rest[int(count) :])
        name = argv[0]
        enter(cwd)
        children.name_hook()
        children.prepare()
        children.keep_hook(variables, shared=False)
        # Python ignores these, and init blocks SIGCHLD. A program would inherit both.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        os.execvpe(bash.find() if name == "bash" else name, argv, os.environ | variables)
    except Exception as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        os.write(2, f"{name}: {getattr(error, 'strerror', None) or error}\n".encode("utf-8", "surrogateescape"))
    finally:
        os._exit(status)


def enter(cwd: str) -> None:
    try:
        os.chdir(cwd)
    except OSError:
        os.write(STARTUP_FD, b"D")  # The orchestrator then refuses the command's folder.
        os._exit(1)
