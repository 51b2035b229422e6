"""The caller's tools, as global functions for one call. internal/guest/tools.go has the protocol."""

import json

from .. import session
from ..call import Call
from .functions import function_for
from .line import Line, ToolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def offer(call: Call, namespace: "dict[str, Any]") -> None:
    """Put the tools among some globals, until session.withdraw_tools is called."""
    told = json.loads(call.tools)
    line = Line(told)
    session.tools = {"ToolError": ToolError} | {tool["name"]: function_for(tool, line) for tool in told["offered"]}
    # The globals' own methods may load the saved variables.
    session.beneath_tools = {name: value for name, value in list(dict.items(namespace)) if name in session.tools}

    def withdraw() -> None:
        # Where saving comes next, an answer that nobody reads would hold up the server's word that it may.
        line.close(keep_reading=call.shared)
        for name, tool in session.tools.items():
            if dict.get(namespace, name) is tool:
                dict.pop(namespace, name)
        for name, value in session.beneath_tools.items():
            dict.setdefault(namespace, name, value)
        session.tools, session.beneath_tools, session.withdraw_tools = {}, {}, None

    session.withdraw_tools = withdraw
    dict.update(namespace, session.tools)
