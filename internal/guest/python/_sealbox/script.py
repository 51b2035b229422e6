"""Runs a call as `python file.py` or `bash file.sh` would."""

import _signal
import os
import sys
from _frozen_importlib_external import SourceFileLoader

from . import children, ending, errors, execute, report, streams, values
from .call import HOME, WORKSPACE, Call, set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

FRAMES_BELOW = 9 if sys.version_info < (3, 12) else 7  # From the zygote's first line to the script's.
STICKY = 0o1000


def run(call: Call) -> "NoReturn":
    if call.variables:
        set_variables(call.variables)
    if call.bash:
        run_bash(call)
    path = save(call)
    imports = execute.may_import(call.code)
    if imports:
        children.prepare()
    sys.argv = [path, *call.argv]
    sys.orig_argv = [sys.executable, *sys.argv]
    sys.modules["__main__"] = main = new_main(path)
    execute.give_full_depth(FRAMES_BELOW)

    value = error = None
    try:
        try:
            pieces = execute.build(call.code, path)
            if (imports or streams.may_write_parts(call.code)) and not streams.is_traced(pieces):
                streams.write_eagerly()
            value = execute.run(pieces, vars(main))
        finally:
            if sys.gettrace() or sys.getprofile():
                sys.settrace(None)
                sys.setprofile(None)
        values.report_value(value, strict=False)
    except BaseException as caught:
        error = caught
    ended = error is None
    status = 0 if error is None else fail(error)
    # The ending frees the script's variables, so nothing here may hold them.
    del value, error, main
    ending.end(status, ended, imports)


def new_main(path: str) -> "Any":
    main = execute.new_main()
    vars(main).update(__file__=path, __loader__=SourceFileLoader("__main__", path))
    if sys.version_info < (3, 15):
        vars(main)["__cached__"] = None
    return main


def fail(error: BaseException) -> int:
    """Do what Python does with an uncaught exception. Return the exit code, or a signal's negative."""
    streams.flush()
    if isinstance(error, SystemExit):
        return errors.exit_code(error)
    text = errors.tell(error, from_files=True)
    hook = getattr(sys, "excepthook", errors.print_exception)
    if hook is errors.print_exception:
        streams.complain(text)
    else:
        try:
            hook(type(error), error, error.__traceback__)
        except SystemExit as leaving:
            return errors.exit_code(leaving)
        except BaseException as second:
            errors.strip(second)
            streams.complain(f"Error in sys.excepthook:\n{errors.printed(second)}\nOriginal exception was:\n{text}")
    return -_signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def save(call: Call) -> str:
    """Give the script a file, for tracebacks, inspect and child interpreters, and return its path.

    That is outside the workspace, unless the script asks where it is. Then it
    expects its data beside it, and gets a file there that is marked for the
    orchestrator to remove: it is sticky, and was last changed at its inode's number.
    """
    name = file_name(call, "main.py")
    if b"__file__" in call.code or b"argv[0]" in call.code:
        if holds(path := f"{WORKSPACE}/{name}", call.code):
            return path
        for prefix in ("", "_", "__"):
            if create(path := f"{WORKSPACE}/{prefix}{name}", call.code, 0o644 | STICKY):
                inode = os.stat(path).st_ino
                os.utime(path, (inode, inode))
                return path
    create(path := f"{HOME}/{name}", call.code, 0o644)
    return path


def holds(path: str, content: bytes) -> bool:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) != len(content):
            return False
        with open(path, "rb") as file:
            return file.read() == content
    except OSError:
        return False


def file_name(call: Call, default: str) -> str:
    name = call.name.rpartition("/")[2]
    usable = name not in ("", ".", "..", children.FOLDER) and "\0" not in name and len(os.fsencode(name)) < 250
    return name if usable else default


def create(path: str, content: bytes, mode: int) -> bool:
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except OSError:
        return False
    try:
        whole = os.write(fd, content) == len(content)
    except OSError:
        whole = False
    os.close(fd)
    if not whole:
        os.unlink(path)
    return whole


def run_bash(call: Call) -> "NoReturn":
    path = f"{HOME}/{file_name(call, 'main.sh')}"
    create(path, as_bash_reads(call.code), 0o644)
    children.prepare()
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    report.end()
    try:
        os.execv(find_bash(), ["bash", path, *call.argv])
    except OSError as error:
        streams.complain(f"bash: {error.strerror}: this environment has no usable bash\n")
        os._exit(127)


def find_bash() -> str:
    """The call's PATH is not asked: a file in the workspace must not stand in for bash."""
    return next(filter(os.path.exists, ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash")), "/bin/bash")


def as_bash_reads(code: bytes) -> bytes:
    """Undo what a Windows editor does to a script."""
    code = code.removeprefix(b"\xef\xbb\xbf")
    return code.replace(b"\r\n", b"\n") if code.count(b"\r\n") == code.count(b"\n") else code
