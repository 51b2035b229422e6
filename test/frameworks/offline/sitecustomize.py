"""Loaded before any framework. It stops all traffic but loopback's, and notes it, as a framework may hide the error."""

import os
import sys
from typing import Any


def keep_to_loopback(event: str, args: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto"):
        host = args[1][0] if isinstance(args[1], tuple) else args[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        with open(os.environ["TEST_REFUSED_HOSTS"], "a") as notes:
            print(repr(host), file=notes)
        raise RuntimeError(f"a framework tried to reach {host!r}")


sys.addaudithook(keep_to_loopback)
