"""Runs calls one after another in one interpreter, as a notebook runs cells."""

import _signal
import os
import select
import sys

from . import call as calls
from . import (
    children,
    descriptors,
    errors,
    execute,
    imports,
    lineage,
    notebook,
    paths,
    report,
    saved,
    session,
    sources,
    streams,
    values,
)
from .call import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any, NoReturn

FUTURE_ANNOTATIONS = 0x1000000
FRAMES_BELOW = 13  # At most, from the zygote's first line to the cell's.
# A cell of one line may leave the % off these, unless it has a variable of that name.
BARE_MAGICS = frozenset("cat cd cp env history ll ls mkdir mv pip pwd rm rmdir run time timeit who whos".split())


class Interrupts:
    """Where SIGINT goes, which differs while a cell runs and between cells."""

    handler: "Any" = _signal.default_int_handler  # The code's own.
    call_arrived = True
    pending = False


interrupts = Interrupts()
had_stdin = False
calls_taken = 0  # Cells and tasks.


def begin(call: Call) -> None:
    """Prepare the process for cells. In a shared sandbox, this may raise OSError."""
    execute.in_cells = True
    children.name_hook()
    if call.shared:
        paths.guard_against_older_files(call)
        paths.begin_script(call, "")
    sys.modules["__main__"] = session.main = notebook.new_main()
    descriptors.guard()
    sys.argv = [""]
    sys.orig_argv = [sys.executable]
    if not call.shared:
        paths.begin_cells()
        children.prepare()
    execute.give_full_depth(FRAMES_BELOW)
    saved.begin()
    _signal.signal(_signal.SIGINT, interrupt_next)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, (_signal.SIGINT,))


def serve(call: Call) -> "NoReturn":
    global calls_taken
    begin(call)
    rollback = call.rollback
    if rollback:
        from . import standby

        # Before a restore, a standby would have none of the variables to go back to.
        if not call.task and standby.stand_by():
            call = after_lost_call()
    while True:
        calls_taken += 1
        if call.task:
            run_task(call)
        else:
            session.count += 1
            run_and_report(call)
        interrupts.call_arrived = interrupts.pending = False
        if rollback:
            standby.dismiss()
        report.mark(report.CELL_ENDED, calls_taken)
        call = after_lost_call() if rollback and standby.stand_by() else next_call()


def after_lost_call() -> Call:
    """Go on as the interpreter, having been its standby."""
    global had_stdin, calls_taken
    from . import standby

    while True:
        calls_taken += 1
        session.count += 1
        interrupts.call_arrived = interrupts.pending = False
        had_stdin = True
        if not standby.stand_by():
            return next_call()


def next_call() -> Call:
    first = calls.take(1)
    interrupts.call_arrived = True
    return calls.read(first)


def interrupt_next(number: int, frame: object) -> None:
    """Between cells, an interrupt is for the call that is arriving, or else came too late for the last."""
    if interrupts.call_arrived or select.select([calls.CALL_FD], [], [], 0)[0]:
        interrupts.pending = True


def run_task(call: Call) -> None:
    from . import tasks

    report.begin()
    lineage.take_mark(calls_taken)
    error = interruptibly(tasks.run, call)
    lineage.take_mark(calls_taken + 1)
    streams.flush()
    if error is None:
        report.end()
        return
    errors.report_error(error, from_files=False)
    if call.task == "restore":
        os._exit(1)  # Its next save would replace the variables with the few that it has.


def run_and_report(call: Call) -> None:
    """Run one call and report it, whatever it does."""
    prepare(call)
    replaced = calls.set_variables(call.variables) if call.variables else None
    error = interruptibly(run_in_cwd if call.cwd else run_in_context, call)
    if not report.is_owner():
        leave_fork(error)
    if session.withdraw_tools:
        session.withdraw_tools()
    stopped = isinstance(error, KeyboardInterrupt)
    stop_processes(stopped)
    descriptors.restore()
    # There is no time to draw after an interrupt.
    late = interruptibly(values.show_figures, not stopped)
    error = error or late
    if session.explain:
        session.explain(error)
    if error is None:
        report.end()
    elif type(error) is errors.Thrown:
        report.exception(*error.args)
    elif isinstance(error, SystemExit):
        report.exit_code(errors.exit_code(error))
    else:
        errors.report_error(error, from_files=False)
    streams.flush()
    streams.flush_c(None)
    if replaced:
        calls.set_variables(replaced)


def interruptibly(function: "Any", argument: object) -> BaseException | None:
    """Call a function with the code's own handler for SIGINT in place. Return what it raises."""
    error = None
    try:
        try:
            _signal.signal(_signal.SIGINT, interrupts.handler)
            if interrupts.pending:
                interrupts.pending = False
                raise KeyboardInterrupt
            function(argument)
        except BaseException as caught:
            error = caught
        interrupts.handler = _signal.signal(_signal.SIGINT, interrupt_next) or _signal.SIG_DFL
    except BaseException as caught:  # It was interrupted just as it ended.
        error = error or caught
        interrupts.handler = _signal.signal(_signal.SIGINT, interrupt_next) or _signal.SIG_DFL
    return error


def prepare(call: Call) -> None:
    global had_stdin
    report.begin()
    execute.in_context = bool(call.context)
    if had_stdin and call.stdin_fd is None:
        calls.make_stdin(os.open(os.devnull, os.O_RDONLY))
    if had_stdin or call.stdin_fd is not None:
        descriptors.renew(0)
    had_stdin = call.stdin_fd is not None
    streams.write_eagerly()
    imports.forget_listings()
    lineage.take_mark(calls_taken)
    children.keep_hook(call.variables, call.shared)


def run_in_cwd(call: Call) -> None:
    origin = calls.working_folder()
    calls.enter(call.cwd)
    try:
        run_in_context(call)
    finally:
        calls.return_to(origin)


def run_in_context(call: Call) -> None:
    if not call.context:
        return run(call, session.main)
    from . import contexts

    if call.context_reset:
        return contexts.reset(call.context)
    with contexts.entered(call) as main:
        run(call, main)


def run(call: Call, main: "ModuleType") -> None:
    """Run a call's code with main as __main__, and report its value. Its exception is raised."""
    if session.before_cell:
        session.before_cell(call.context, main)
    if session.name_node_losses:
        session.name_node_losses()
    if call.node:
        from .node import cells

        return cells.run(call)
    if call.bash:
        from . import commands

        if status := commands.run_script(call.code, call.argv):
            raise SystemExit(status)
        return
    sys.modules["__main__"] = main
    if call.tools:
        from . import tools

        tools.offer(call, vars(main))
    text = call.code.decode("utf-8-sig", "surrogateescape")
    name = f"<cell-{session.count}>"
    if "asyncio" in sys.modules:
        execute.adapt_asyncio()
    if is_bare_magic(text, vars(main)):
        text = f"%{text.strip()}"
    if shell := notebook.shell or (notebook.get_ipython() if notebook.is_configured() else None):
        shell.use(main)
        if shell.is_customised():
            return shell.run_whole(text)
    pieces = build(text, name)
    session.flags |= pieces[0].co_flags & FUTURE_ANNOTATIONS
    if session.around:
        with session.around(text):
            run_pieces(pieces, vars(main))
    else:
        run_pieces(pieces, vars(main))
    if notebook.shell:
        notebook.shell.raise_failure()


def run_pieces(pieces: "list[CodeType]", namespace: "dict[str, Any]") -> None:
    value = execute.run(pieces, namespace)
    if awaiting := sys.modules.get("_sealbox.awaiting"):
        awaiting.start_new_tasks()
    if value is not None:
        namespace["_"] = value
        values.report_value(value, strict=True)


def is_bare_magic(text: str, namespace: "dict[str, Any]") -> bool:
    """Whether a cell is such as `ls -l` or `cd /tmp`, which would also parse as Python."""
    word, _, rest = text.strip().partition(" ")
    if word not in BARE_MAGICS or word in namespace or "\n" in rest or rest.lstrip()[:1] in tuple("=,:("):
        return False
    from . import lookups

    return not lookups.look_up(word) and word not in lookups.lost


def build(text: str, name: str) -> "list[CodeType]":
    sources.remember(name, text)
    try:
        return execute.build(text, name, session.flags, session.review)
    except SyntaxError as error:
        from . import syntax

        python, used = syntax.translate(text)
        if python == text.replace("\r\n", "\n"):
            if error.text is None and error.lineno:
                error.text = "".join(text.split("\n")[error.lineno - 1 : error.lineno])
            raise
    if used and (notebook.shell or not used <= syntax.OWN and notebook.has_ipython()):
        python = notebook.get_ipython().to_python(text)
        sources.remember(name, python)
    return execute.build(python, name, session.flags, session.review)


def leave_fork(error: BaseException | None) -> "NoReturn":
    """A forked child has come to the end of the cell, and must not wait for the next."""
    status = 0
    if isinstance(error, SystemExit):
        status = errors.exit_code(error)
    elif error is not None:
        streams.write_error(errors.report_error(error, from_files=False))
        status = 1
    streams.flush()
    os._exit(status)


def stop_processes(stopped: bool) -> None:
    """Kill what an interrupted cell started, even if it caught the interrupt. Background jobs ignore that."""
    mark = lineage.current_mark
    # Under the next mark, an interrupt that comes too late finds no process of this cell.
    if lineage.take_mark(calls_taken + 1) or stopped:
        standby = sys.modules.get("_sealbox.standby")
        lineage.kill(mark, standby.pid if standby else 0)
