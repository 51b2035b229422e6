"""The verbs behind the E2B door: cells in contexts, and commands.

What a verb runs or feeds to a command is always its call's code, stdin and
variables, which the policy has judged. Its arguments only say where.
"""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import cell, formats, report
from .call import Call

if TYPE_CHECKING:
    from .e2b_process import Command

MIME = "application/vnd.sealbox.e2b+json"  # for the door, which shows it to no client
TABLE_MIME = "e2b/data"
MAX_TABLE_CELLS = 100_000
HOME = "/home/user"
NATIVE_HOME = "/home/sandbox"

Answer = dict[str, object]


class Context:
    """Variables, a working directory and a count of cells. Imported modules are shared."""

    def __init__(self, main: ModuleType, cwd: str) -> None:
        self.main = main
        self.cwd = cwd
        self.count = 0


contexts: dict[str, Context] = {}
default_is_used = False


def table(thing: Any) -> Answer | None:
    if not formats.is_instance(thing, "pandas", "DataFrame") or thing.size > MAX_TABLE_CELLS:
        return None
    try:
        texts = (column.to_json(orient="values", date_format="iso", double_precision=15) for _, column in thing.items())
        columns = map(json.loads, texts)
        return {TABLE_MIME: dict(zip(map(str, thing.columns), columns, strict=True))}
    except Exception:  # Its other forms are still shown.
        return None


def plain_data(thing: Any) -> Answer | None:
    if type(thing) not in (dict, list) or len(thing) > MAX_TABLE_CELLS:
        return None
    try:
        return {"application/json": json.loads(json.dumps(thing, allow_nan=False))}
    except (TypeError, ValueError, RecursionError):
        return None


def home_for(call: Call) -> dict[str, str]:
    """Make ~ the workspace, as it is on E2B, unless the caller has chosen."""
    return {"HOME": HOME} if "HOME" not in call.variables and os.environ.get("HOME") == NATIVE_HOME else {}


@contextlib.contextmanager
def as_on_e2b(call: Call, context: Context) -> Iterator[None]:
    """Give one cell its context's folder, and E2B's home and formats. Calls through other doors find none of them."""
    folder, home = working_directory(), home_for(call)
    try:
        os.environ.update(home)
        formats.extras.update(table=table, plain_data=plain_data)
        enter(context.cwd)
        yield
    finally:
        del formats.extras["table"], formats.extras["plain_data"]
        if home and os.environ.get("HOME") == HOME:
            os.environ["HOME"] = NATIVE_HOME
        context.cwd = working_directory()
        enter(folder)


def working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # It has been removed.
        return HOME


def enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError:  # It has been removed.
        os.chdir(HOME)


def run(call: Call) -> None:
    """Run a cell. The arguments are its context's name, and where that begins."""
    global default_is_used
    name, cwd = call.args
    if name not in contexts:
        # The first default context shares its variables with calls through other doors.
        shared = name == "default" and not default_is_used
        default_is_used |= shared
        contexts[name] = Context(cell.session.main if shared else cell.new_main(), cwd)
        os.makedirs(cwd, exist_ok=True)
    context = contexts[name]
    context.count += 1
    report.display({MIME: {"count": context.count}})
    with as_on_e2b(call, context):
        cell.run(call, context.main)


def forget(call: Call) -> None:
    """Drop a context's variables."""
    global default_is_used
    (name,) = call.args
    contexts.pop(name, None)
    if name == "default":
        default_is_used = True
        cell.session.main = cell.new_main()
    sys.modules["__main__"] = cell.session.main


def sync(call: Call) -> None:
    """Do nothing: every call exchanges the workspace's changes with the server."""


def refusal(code: str, message: str) -> Answer:
    return {MIME: {"refusal": {"code": code, "message": message}}}


def find(selector: str) -> "Command | None":
    from .e2b_process import commands

    wanted = json.loads(selector)
    return next((c for c in list(commands.values()) if wanted.items() <= c.listing.items()), None)


def no_command() -> Answer:
    return refusal("not_found", "no such command is running")


def start(call: Call) -> Answer:
    """Start the code under bash. The arguments are a watcher's name, and the command's settings as JSON."""
    from .e2b_process import Command, Watcher, watchers

    watcher, settings = call.args[0], json.loads(call.args[1])
    cwd = settings["cwd"]
    if not os.path.isdir(cwd):
        return refusal("invalid_argument", f"the working directory {cwd} does not exist")
    try:
        command = Command(call.code, {**os.environ, **home_for(call), "PWD": cwd}, settings)
        Watcher(watcher, command)
        command.collect()
    except (OSError, RuntimeError, ValueError) as error:
        watchers.pop(watcher, None)
        code = "resource_exhausted" if isinstance(error, BlockingIOError | RuntimeError) else "invalid_argument"
        return refusal(code, f"the command could not start: {error}")
    return {MIME: {"pid": command.pid}}


def watch(call: Call) -> Answer:
    """Add a watcher to a running command."""
    from .e2b_process import Watcher

    name, selector = call.args
    if (command := find(selector)) is None:
        return no_command()
    watcher = Watcher(name, command)
    if command.end:  # It ended just now.
        watcher.add(command.end, 0)
    return {MIME: {"pid": command.pid}}


def follow(call: Call) -> Answer:
    """Display a watcher's events as they come, for some seconds at most."""
    from .e2b_process import watchers

    name, seconds = call.args
    if name not in watchers:
        return refusal("aborted", "the command was lost when the sandbox's interpreter was restarted")
    watchers[name].follow(lambda events: report.display({MIME: {"events": events}}), float(seconds))
    return {MIME: {}}


def leave(call: Call) -> Answer:
    """Remove a watcher whose client has gone, and with "kill" end its command."""
    from .e2b_process import watchers

    name, kill = call.args
    watcher = watchers.pop(name, None)
    if watcher and kill and watcher.command.end is None:
        watcher.command.signal(signal.SIGKILL)
    return {MIME: {}}


def send_input(call: Call) -> Answer:
    if (command := find(call.args[0])) is None:
        return no_command()
    if not command.takes_input:
        return refusal("failed_precondition", "the command's stdin is closed: start it with the option stdin")
    if not command.give(call.stdin):
        return refusal("resource_exhausted", "the command has not read what it was sent before")
    return {MIME: {}}


def close_input(call: Call) -> Answer:
    if (command := find(call.args[0])) is None:
        return no_command()
    command.close_input()
    return {MIME: {}}


def send_signal(call: Call) -> Answer:
    selector, name = call.args
    if (command := find(selector)) is None:
        return no_command()
    command.signal(signal.Signals[name])
    if name == "SIGKILL":
        command.gone.wait(5)  # So that the next list does not have it.
    return {MIME: {}}


def listing(call: Call) -> Answer:
    from .e2b_process import commands

    return {MIME: {"processes": [command.listing for command in list(commands.values())]}}
