"""Runs a call as `python file.py` or `bash file.sh` would."""

import _signal
import os
import sys
from _frozen_importlib_external import SourceFileLoader

from . import children, ending, errors, execute, paths, report, streams, values
from .call import SCRIPTS, WORKSPACE, Call, enter, make_scripts_folder, set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

FRAMES_BELOW = 9 if sys.version_info < (3, 12) else 7  # From the zygote's first line to the script's.
STICKY = 0o1000


def run(call: Call) -> "NoReturn":
    imports = call.bash or execute.may_import(call.code)
    try:
        path = set_up(call, imports)
    except OSError as refusal:
        os._exit(fail(refusal))
    if call.bash:
        run_bash(path, call.argv)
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


def set_up(call: Call, imports: bool) -> str:
    """Prepare the process for a script, and return the script's path."""
    folder = WORKSPACE
    if call.cwd:
        enter(call.cwd)
        folder = os.getcwd()
    if call.shared:
        paths.guard_against_older_files(call, imports)
    elif imports:
        children.prepare()
    if call.variables:
        children.keep_hook(call.variables, call.shared)
        set_variables(call.variables)
    if call.bash:
        create(path := f"{SCRIPTS}/{file_name(call, 'main.sh')}", as_bash_reads(call.code), 0o644)
        return path
    paths.begin_script(call, folder)
    return save(call, folder)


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


def save(call: Call, folder: str) -> str:
    """Give the script a file, for tracebacks, inspect and child interpreters, and return its path.

    That is outside the working folder, unless the script asks where it is. Then it
    expects its data beside it, and gets a file there that is marked for the
    orchestrator to remove: it is sticky, and was last changed at its inode's number.
    """
    name = file_name(call, "main.py")
    if b"__file__" in call.code or b"argv[0]" in call.code:
        if holds(path := f"{folder}/{name}", call.code):
            return path
        for prefix in ("", "_", "__"):
            try:
                create(path := f"{folder}/{prefix}{name}", call.code, 0o644 | STICKY)
            except OSError:
                continue  # The name is taken, or the folder is full.
            inode = os.stat(path).st_ino
            os.utime(path, (inode, inode))
            return path
    create(path := f"{SCRIPTS}/{name}", call.code, 0o644)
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


def create(path: str, content: bytes, mode: int) -> None:
    """Write a new file whole, or raise OSError and leave none."""
    make_scripts_folder()
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        while content:
            content = content[os.write(fd, content) :]
    except OSError as error:
        os.unlink(path)
        raise OSError(error.errno, f"cannot save the script: {error.strerror}", path) from None
    finally:
        os.close(fd)


def run_bash(path: str, argv: list[str]) -> "NoReturn":
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    report.end()
    try:
        os.execv(find_bash(), ["bash", path, *argv])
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
