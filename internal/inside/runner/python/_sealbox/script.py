"""Runs a call as `python file.py`, `bash file.sh` or `node file.js` would."""

import _signal
import os
import sys

from . import bash, children, ending, errors, execute, paths, script_file, streams, values
from .call import WORKSPACE, Call, enter, set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

FRAMES_BELOW = 9 if sys.version_info < (3, 12) else 7  # From the zygote's first line to the script's.
# Audit events. Code that starts a program in any other way must import a module or call C first.
STARTING = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
TRACING = ("sys.settrace", "sys.setprofile")
PYTEST = b"import sys, pytest\nsys.exit(int(pytest.main([__file__, '-p', 'no:cacheprovider'])))"
AUDITED = frozenset(("open", "import", "ctypes.dlsym", *STARTING, *TRACING))


def run(call: Call) -> "NoReturn":
    try:
        path = set_up(call)
        if call.node:
            from .node import script

            script.replace_process(call, path)
    except OSError as refusal:
        os._exit(fail(refusal))
    if call.bash:
        bash.replace_process(path, call.argv)
    sys.argv = [path, *call.argv]
    sys.orig_argv = [sys.executable, *sys.argv]
    sys.modules["__main__"] = main = execute.new_script_main(path)
    if call.tools:
        from . import tools

        tools.offer(call, vars(main))
    execute.give_full_depth(FRAMES_BELOW)
    streams.write_eagerly()
    sys.addaudithook(audit)
    if call.role == "tests":
        from .grading import tests

        tests.run(call, path, main)
    if call.role == "solution":
        from .grading import solution

        solution.run(call, path, main)

    if call.pytest:
        script_file.make()
        call.code, path = PYTEST, "<pytest>"

    value = error = None
    try:
        try:
            value = execute.run(execute.build(call.code, path), vars(main))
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
    ending.end(status, ended)


def set_up(call: Call) -> str:
    """Prepare the process for a script, and return the script's path."""
    folder = WORKSPACE
    if call.cwd:
        enter(call.cwd)
        folder = os.getcwd()
    children.name_hook()
    if call.shared:
        paths.guard_against_older_files(call)
    if call.variables:
        children.keep_hook(call.variables, call.shared)
        set_variables(call.variables)
    if call.bash:
        children.prepare()
        return bash.save(file_name(call, "main.sh"), call.code)
    if call.node:
        from .node import script

        return script.place(folder, file_name(call, "main"), call)
    paths.begin_script(call, folder)
    return script_file.place(folder, file_name(call, "main.py"), call.code)


def audit(event: str, arguments: "tuple[Any, ...]") -> None:
    """Do the work that few scripts need, just before the step that needs it."""
    if event not in AUDITED:
        return
    if event == "open":
        if not arguments[2] & os.O_CREAT:
            script_file.make_if_meant(arguments[0])
    elif event in TRACING:
        streams.stop_eager_writes()
    else:
        children.prepare()
        if event in STARTING and script_file.path and repr(script_file.path)[1:-1] in repr(arguments):
            script_file.make()


def fail(error: BaseException) -> int:
    """Do what Python does with an uncaught exception. Return the exit code, or a signal's negative."""
    streams.flush()
    if isinstance(error, SystemExit):
        return errors.exit_code(error)
    text = errors.report_error(error, from_files=True)
    hook = getattr(sys, "excepthook", errors.print_exception)
    if hook is errors.print_exception:
        streams.write_error(text)
    else:
        try:
            hook(type(error), error, error.__traceback__)
        except SystemExit as leaving:
            return errors.exit_code(leaving)
        except BaseException as second:
            errors.strip(second)
            streams.write_error(f"Error in sys.excepthook:\n{errors.printed(second)}\nOriginal exception was:\n{text}")
    return -_signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def file_name(call: Call, default: str) -> str:
    name = call.name.rpartition("/")[2]
    usable = name not in ("", ".", "..", children.FOLDER) and "\0" not in name and len(os.fsencode(name)) < 250
    return name if usable else default
