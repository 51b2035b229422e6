"""The sandbox's other processes. Outside a sandbox those would be the machine's, so there none is touched."""

import _signal
import ctypes
import os

from _sealbox_zygote import linux
from _sealbox_zygote.confine import CAPABILITY_HEADER


def is_confined() -> bool:
    """Whether this process is a guest: started by a box, not root, and without a privilege or a way to one."""
    held = ctypes.create_string_buffer(24)
    return (
        linux.prctl(linux.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1
        and linux.libc.capget(CAPABILITY_HEADER, held) == 0
        and not any(held.raw)
        and 0 not in os.getresuid()
        and is_confined.__code__.co_filename.startswith("<sealbox>")
    )


def kill(pid: int) -> None:
    """Kill a process, or with -1 all that this one may."""
    if not is_confined():
        raise RuntimeError("refusing to kill processes outside a sandbox")
    try:
        os.kill(pid, _signal.SIGKILL)
    except OSError:
        pass  # It has gone.
