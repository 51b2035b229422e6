"""Runs calls one after another in one interpreter, as a notebook runs cells."""

import _signal
import _struct
import os
import select
import sys

from . import call as calls
from . import children, errors, execute, hooks, imports, others, paths, report, sources, streams, values
from .call import Call
from .execute import new_main

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any, NoReturn

__all__ = ["new_main", "run", "serve"]

MARKER_FD = 7
MARKER = _struct.Struct("<II")
ENDED = 1
FUTURE_ANNOTATIONS = 0x1000000
FRAMES_BELOW = 12  # At most, from the zygote's first line to the cell's.
# Code that names these at its top level expects a running event loop, as it has in a notebook.
NEEDS_LOOP = frozenset(("create_task", "get_running_loop"))


class Session:
    """What lasts from cell to cell, besides variables."""

    def __init__(self) -> None:
        self.main = new_main()
        self.count = 0
        self.flags = 0
        self.handler: Any = _signal.default_int_handler  # The code's own, for SIGINT.
        self.arrived = True
        self.interrupted = False
        self.had_stdin = False
        self.writes_parts = False
        self.imports = False
        self.processes: set[int] = set()  # Those that earlier cells left running.


session: Session
spared_sessions: set[int] = set()  # Of processes that belong to no cell, and so outlive an interrupt.


def serve(call: Call) -> "NoReturn":
    global session
    session = Session()
    sys.modules["__main__"] = session.main
    sys.argv = [""]
    sys.orig_argv = [sys.executable]
    paths.begin_cells()
    execute.give_full_depth(FRAMES_BELOW)
    _signal.signal(_signal.SIGINT, interrupt_next)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, (_signal.SIGINT,))
    rollback = call.rollback
    if rollback:
        from . import standby

        if standby.stand_by():
            call = after_lost_call()
    while True:
        session.count += 1
        attend(call)
        session.arrived = session.interrupted = False
        if rollback:
            standby.dismiss()
        os.write(MARKER_FD, MARKER.pack(ENDED, session.count))
        if session.imports:
            session.processes = others.listed()
        call = after_lost_call() if rollback and standby.stand_by() else next_call()


def after_lost_call() -> Call:
    """Go on as the interpreter, having been its standby."""
    from . import standby

    while True:
        session.count += standby.lost_calls
        session.arrived = session.interrupted = False
        session.had_stdin = True
        session.processes = set()
        if not standby.stand_by():
            return next_call()


def next_call() -> Call:
    first = calls.take(1)
    session.arrived = True
    return calls.read(first)


def interrupt_next(number: int, frame: object) -> None:
    """Between cells, an interrupt is for the call that is arriving, or else came too late for the last."""
    if session.arrived or select.select([calls.CALL_FD], [], [], 0)[0]:
        session.interrupted = True


def attend(call: Call) -> None:
    """Run one call and report it, whatever it does."""
    prepare(call)
    children.keep_hook(call.variables, shared=False)
    replaced = calls.set_variables(call.variables) if call.variables else None
    error = interruptibly(dispatch_in_cwd if call.cwd else dispatch, call)
    if not report.is_owner():
        leave_fork(error)
    stopped = isinstance(error, KeyboardInterrupt)
    if stopped and call.code:
        stop_processes()
    # There is no time to draw after an interrupt.
    late = interruptibly(values.show_figures, not stopped) if session.imports else None
    error = error or late
    if error is None:
        report.end()
    elif isinstance(error, SystemExit):
        report.exit_code(errors.exit_code(error))
    else:
        errors.tell(error, from_files=False)
    streams.flush()
    if session.imports:
        streams.flush_c(None)
    if replaced:
        calls.set_variables(replaced)


def interruptibly(function: "Any", argument: object) -> BaseException | None:
    """Call a function with the code's own handler for SIGINT in place. Return what it raises."""
    error = None
    try:
        try:
            _signal.signal(_signal.SIGINT, session.handler)
            if session.interrupted:
                session.interrupted = False
                raise KeyboardInterrupt
            function(argument)
        except BaseException as caught:
            error = caught
        session.handler = _signal.signal(_signal.SIGINT, interrupt_next) or _signal.SIG_DFL
    except BaseException as caught:  # It was interrupted just as it ended.
        error = error or caught
        session.handler = _signal.signal(_signal.SIGINT, interrupt_next) or _signal.SIG_DFL
    return error


def prepare(call: Call) -> None:
    report.begin()
    if session.had_stdin and call.stdin_fd is None:
        calls.make_stdin(os.open(os.devnull, os.O_RDONLY))
    for fd, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        if fd == 0 and (session.had_stdin or call.stdin_fd is not None) or is_unusable(stream):
            try:
                streams.reopen(fd)
            except OSError:
                pass  # The code closed the descriptor too.
    session.had_stdin = call.stdin_fd is not None
    if call.bash or call.verb or execute.may_import(call.code):
        expect_imports()
    session.writes_parts = session.writes_parts or streams.may_write_parts(call.code)
    if session.writes_parts or session.imports:
        streams.write_eagerly()
    if session.imports:
        imports.forget_listings()


def is_unusable(stream: "Any") -> bool:
    try:
        return bool(stream.closed)
    except (AttributeError, ValueError):  # It was detached.
        return True


def expect_imports() -> None:
    """From now on there may be figures, C libraries and other processes."""
    session.imports = True
    children.prepare()


def dispatch_in_cwd(call: Call) -> None:
    with paths.Visit(call.cwd):
        dispatch(call)


def dispatch(call: Call) -> None:
    if call.verb:
        if bundle := hooks.own(call.verb)(call):
            report.value(bundle)
    else:
        run(call, session.main)


def run(call: Call, main: "ModuleType") -> None:
    """Run a call's code with main as __main__, and report its value. Its exception is raised."""
    if call.bash:
        from . import magics

        if status := magics.bash(call.code, call.argv):
            raise SystemExit(status)
        return
    sys.modules["__main__"] = main
    text = call.code.decode("utf-8", "surrogateescape").removeprefix("\ufeff")
    name = f"<cell-{session.count}>"
    sources.remember(name, text)
    pieces = build(text, name)
    session.flags |= pieces[0].co_flags & FUTURE_ANNOTATIONS
    if "get_event_loop" in text or "asyncio." in text:
        hooks.own("awaiting.current_loop")()
    if not NEEDS_LOOP.isdisjoint(pieces[0].co_names) and len(pieces) == 1 and not runs_own_loop(pieces[0]):
        hooks.own("awaiting.run")(pieces.pop(), vars(main))
    value = execute.run(pieces, vars(main))
    if value is not None:
        vars(main)["_"] = value
        values.report_value(value, strict=True)


def runs_own_loop(code: "CodeType") -> bool:
    return "run" in code.co_names or "run_until_complete" in code.co_names or "run_forever" in code.co_names


def build(text: str, name: str) -> "list[CodeType]":
    try:
        return execute.build(text, name, session.flags)
    except SyntaxError as error:
        if not ("!" in text or "%" in text or ">>>" in text or isinstance(error, IndentationError)):
            if error.text is None and error.lineno:
                error.text = "".join(text.split("\n")[error.lineno - 1 : error.lineno])
            raise
    from . import magics

    expect_imports()
    return execute.build(magics.translate(text), name, session.flags)


def leave_fork(error: BaseException | None) -> "NoReturn":
    """A forked child has come to the end of the cell, and must not wait for the next."""
    status = 0
    if isinstance(error, SystemExit):
        status = errors.exit_code(error)
    elif error is not None:
        streams.complain(errors.tell(error, from_files=False))
        status = 1
    streams.flush()
    os._exit(status)


def stop_processes() -> None:
    """Kill what the interrupted cell started. A shell's background jobs ignore the interrupt itself."""
    standby = sys.modules.get("_sealbox.standby")
    others.kill_new(session.processes | {standby.pid if standby else 1}, spared_sessions)
