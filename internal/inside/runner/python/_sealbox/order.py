"""Makes the order in which stdout, stderr and the report are read the order in which they were written.

They are three pipes. So before the code turns from one to another, the first must have been emptied.
"""

import ctypes
import os
from time import monotonic, sleep

from _sealbox_zygote import linux

FIONREAD = 0x541B
PATIENCE_SECONDS = 0.5
FIRST_PAUSE_SECONDS = 0.00002

pipes: dict[int, int] = {}  # Each descriptor's inode.
given_up = False


def note_pipes(*fds: int) -> None:
    for fd in fds:
        try:
            pipes[fd] = os.fstat(fd).st_ino
        except OSError:
            pipes.pop(fd, None)


def await_reader(fd: int) -> None:
    """Wait until a pipe is empty. If that takes too long, the rest of the call does not wait."""
    global given_up
    began = monotonic()
    while not given_up and is_unread(fd):
        waited = monotonic() - began
        given_up = waited > PATIENCE_SECONDS
        sleep(FIRST_PAUSE_SECONDS + waited / 4)


def is_unread(fd: int) -> bool:
    size = ctypes.c_int()
    try:
        # The code may have put a file of its own in the pipe's place.
        return linux.ioctl(fd, FIONREAD, ctypes.byref(size)) == 0 < size.value and os.fstat(fd).st_ino == pipes.get(fd)
    except OSError:
        return False
