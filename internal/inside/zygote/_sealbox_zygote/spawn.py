"""Starts a command's program straight from init, where that can have all the walls of a forked process.

A fork and its exec must copy and free the mappings of every preloaded library,
which takes several times as long as a short command runs. posix_spawn does neither.
Init reads the command for this. That comes from the caller, and this init serves no other sandbox.
"""

import _signal
import ctypes
import os

from _sealbox import runner

from . import families, linux
from .confine import Guest, Walls, take_steps

SECCOMP = "loading seccomp"  # Init takes this step itself, for good, and all its children inherit it.
# posix_spawn does the first, a cgroup the second, and an exec the others. Any other step needs a fork.
IMPLIED = {"starting a session", "limiting processes", "dropping capabilities", "giving the guest its /proc entries"}

SETSIGDEF, SETSIGMASK, SETSID = 0x04, 0x08, 0x80
STRUCT_SIZE = 1024  # More than either of posix_spawn's takes.
NO_SIGNALS = bytes(128)
# Python ignores the first two, and posix_spawn would leave the C library's own two ignored.
IGNORED = sum(1 << number - 1 for number in (_signal.SIGPIPE, _signal.SIGXFSZ, 32, 33)).to_bytes(128, "little")


def spawn(walls: Walls, guest: Guest, streams: list[int], command_fd: int, last_fd: int) -> int:
    """Return the pid, or 0 if a fork must do it. That is also how a program that cannot start gets its exit code."""
    steps = walls.process_steps
    if not walls.user or guest.processes or any(name != SECCOMP and name not in IMPLIED for name, _, _ in steps):
        return 0
    take_steps([step for step in steps if step[0] == SECCOMP], walls, guest)
    walls.process_steps = [step for step in steps if step[0] != SECCOMP]
    families.next_mark()
    families.wear_mark()
    try:
        return posix_spawn(*runner.plan_command(command_fd), streams, last_fd)
    except (OSError, ValueError):
        return 0
    finally:
        os.chdir("/")


def posix_spawn(path: bytes, argv: list[bytes], variables: list[bytes], streams: list[int], last_fd: int) -> int:
    """Return the pid, or 0. Python's own lacks setsid where it was built for an older C library, as conda's is."""
    libc, pid = linux.libc, ctypes.c_int()
    actions, attributes = ctypes.create_string_buffer(STRUCT_SIZE), ctypes.create_string_buffer(STRUCT_SIZE)
    errors = [
        libc.posix_spawn_file_actions_init(actions),
        *(libc.posix_spawn_file_actions_adddup2(actions, fd, number) for number, fd in enumerate(streams)),
        *(libc.posix_spawn_file_actions_addclose(actions, fd) for fd in range(len(streams), last_fd + 1)),
        libc.posix_spawnattr_init(attributes),
        libc.posix_spawnattr_setsigdefault(attributes, IGNORED),
        libc.posix_spawnattr_setsigmask(attributes, NO_SIGNALS),
        libc.posix_spawnattr_setflags(attributes, SETSIGDEF | SETSIGMASK | SETSID),
    ]
    lists = [(ctypes.c_char_p * (len(items) + 1))(*items) for items in (argv, variables)]
    failed = any(errors) or libc.posix_spawn(ctypes.byref(pid), path, actions, attributes, *lists)
    libc.posix_spawn_file_actions_destroy(actions)
    return 0 if failed else pid.value
