"""Where a confined guest begins: it waits for a call, and runs it.

Every page of memory that a forked guest touches must be copied. So the modules
on the usual path import little, and the rarer ones load when they are needed.
"""

import _signal
import gc
import os
import sys

from . import call, preload, rehearsal, report, script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def warm(libraries: list[str], many_forks: bool, keeps: bool) -> None:
    """Do once what each guest would otherwise do for itself. `keeps` says that this zygote serves kept sandboxes."""
    if many_forks and keeps:
        # To import these would take a process, or a call in state `variables`, longer than all else that it does.
        from . import program, reads, variables, watchers  # noqa: F401
        from .saved import classes, functions, instances, pickling, saving  # noqa: F401
    preload.warm(libraries, keeps)
    if many_forks:
        from . import immortal, pages
        from .grading import solution, tests  # noqa: F401

        immortal.immortalize()
        gc.freeze()
        pages.collapse()


def serve(kind: bytes, rehearse: bool, first: call.Call | None = None) -> "NoReturn":
    """In a confined process, run what init forked it for: a script ("S"), cells ("C") or a program ("P")."""
    if kind == b"P":
        from . import program

        program.run()
    report.claim()
    # A cell can be cancelled while it is still being read.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, (_signal.SIGINT,))
    if rehearse and kind == b"S":
        rehearsal.run()
    if first is None:
        first = call.read()
        if not first.cell:
            os.close(call.CALL_FD)
        runs_once = first.shared or not first.cell
        if runs_once and not (first.tools or first.role):
            os.close(call.ANSWERS_FD)
        if first.inputs and runs_once and not (first.bash or first.node) and "_sealbox.libraries" in sys.modules:
            from . import restart

            restart.if_shadowed(first)
    os.chdir(call.WORKSPACE)
    call.share_cpus(first.cpus)
    if first.cell and first.shared:
        from . import variables

        variables.run(first)
    if first.cell:
        from . import cell

        cell.serve(first)
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, (_signal.SIGINT,))
    script.run(first)


def plan_command(fd: int) -> tuple[bytes, list[bytes], list[bytes]]:
    """In init, say what to spawn for a command: see program.plan."""
    from . import program

    return program.plan(fd)


def resume(header: bytes, stdin_fd: int | None) -> "NoReturn":
    """Run a call in the new interpreter that restart.py has started."""
    os.set_inheritable(report.REPORT_FD, False)
    if (first := call.Call(header, stdin_fd)).cell:
        os.set_inheritable(call.CALL_FD, False)
    if first.tools or first.role:
        os.set_inheritable(call.ANSWERS_FD, False)
    preload.warm([], keeps=False)
    gc.freeze()
    serve(b"S", rehearse=False, first=first)
