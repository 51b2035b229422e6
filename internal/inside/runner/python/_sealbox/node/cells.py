"""Runs JavaScript cells beside Python's, in one Node.js process for each context.

This interpreter still takes each call and writes its report. The working
folder and os.environ are its own, and Node.js follows and changes them.
"""

import _signal
import json
import os

from .. import errors, layers, report, saved, session, streams
from ..call import Call, return_to, set_variables, working_folder
from ..contexts import DEFAULT
from .process import Died, Node, Stuck

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# Among the reasons for lost variables, this comes before a name, so that it is never one of Python's.
PREFIX = "javascript:"
MAX_NAME = 180

nodes: dict[str, Node] = {}  # By context. The sandbox's own has an empty name.


def run(call: Call) -> None:
    context = "" if call.context == DEFAULT else call.context
    session.name_node_losses = name_losses
    streams.drain()
    if context not in nodes:
        nodes[context] = Node(call)
    node, prefix = nodes[context], key_of(context, "")
    request = {
        "name": f"<cell-{session.count}>",
        "code": call.code.decode("utf-8-sig", "replace"),
        "typescript": call.language == "typescript",
        "argv": call.argv,
        "tools": json.loads(call.tools or "null"),
        "cwd": working_folder(),
        "env": dict(os.environ),
        "lost": {key.removeprefix(prefix): why for key, why in saved.reasons.items() if key.startswith(prefix)},
    }
    try:
        reply = node.run(request, call.stdin_fd)
    except Stuck:
        lose(context, "Node.js did not stop in good order when it was interrupted")
        raise errors.Thrown("Interrupted", "the cell was interrupted", "") from None
    except Died as death:
        die_alike(death.args[0])
    for name in node.names if request["lost"] else ():
        saved.reasons.pop(prefix + name, None)
    return_to(reply["cwd"])
    set_variables(reply["env"])
    if "error" in reply:
        raise errors.Thrown(*reply["error"])
    if "exit" in reply:
        raise SystemExit(reply["exit"])
    if "value" in reply:
        report.value({"text/plain": reply["value"]})


def die_alike(status: int) -> "NoReturn":
    """End as Node.js has. Only this process is watched, so only then are the cause and the loss observed."""
    if status < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)


def key_of(context: str, name: str) -> str:
    return f"{context} {PREFIX}{name}".lstrip()


def reasons_for(context: str, reason: str) -> dict[str, str]:
    names = (name for name in nodes[context].names if name.isprintable() and " " not in name)
    return {key_of(context, name): reason for name in names if len(name.encode()) <= MAX_NAME}


def as_reported(reasons: dict[str, str]) -> list[tuple[str, str]]:
    return [(key.replace(PREFIX, "", 1), reason) for key, reason in reasons.items()]


def unsaved() -> dict[str, str]:
    """Return what a save must name as lost, each with the reason."""
    reasons: dict[str, str] = {}
    for context in nodes:
        reasons |= reasons_for(context, "it is a JavaScript variable, and those cannot be saved")
    return reasons


def name_losses() -> None:
    for context in [context for context, node in nodes.items() if not node.is_alive()]:
        lose(context, "it is a JavaScript variable, and its Node.js process has ended")


def lose(context: str, reason: str) -> None:
    reasons = reasons_for(context, reason)
    saved.reasons.update(reasons)
    layers.report_losses(as_reported(reasons))
    nodes.pop(context).close()


def reset(context: str) -> None:
    if node := nodes.pop("" if context == DEFAULT else context, None):
        node.close()
