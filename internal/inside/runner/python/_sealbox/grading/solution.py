"""Loads a solution, and does what the tests ask of it. The solution can change all of this, and gains nothing."""

import os
import sys

from .. import errors, execute, streams
from ..call import Call
from .peer import Peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class Solution(Peer):
    def give_up(self, error: BaseException) -> "NoReturn":
        leave(f"a value cannot cross between the sandboxes: {error}\n")


def leave(why: str) -> "NoReturn":
    streams.flush()
    streams.write_error(why)
    os._exit(1)


def run(call: Call, path: str, main: "Any") -> "NoReturn":
    # It is imported, as tests would import it, so a block for __main__ does not run.
    main.__name__, sys.modules["solution"] = "solution", main
    peer, namespace = Solution(float("inf")), vars(main)
    try:
        execute.run(execute.build(call.code, path), namespace)
    except BaseException as error:
        errors.strip(error)
        leave(errors.printed(error))
    if missing := [name for name in call.names.split() if name not in namespace]:
        leave(f"the solution does not define {', '.join(missing)}\n")
    peer.reply(["value", tuple(namespace[name] for name in call.names.split())], [])
    while True:
        _, request, changeables = peer.receive([])
        peer.answer(request, changeables)
