"""Loaded before any client: a connection to anywhere but loopback fails before it is tried."""

import sys
from typing import Any


def refuse_other_hosts(event: str, args: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = args[1][0] if event == "socket.connect" else args[0]
        if host != "127.0.0.1":
            raise RuntimeError(f"a client tried to reach {host!r}")


sys.addaudithook(refuse_other_hosts)
