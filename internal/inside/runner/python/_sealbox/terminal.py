"""Sends a terminal's signals where the kernel does not, as in older releases of gVisor.

Only a process of the terminal's session can ask which group is in the foreground. So one
stays there, and the orchestrator tells it each signal with the key that was pressed for it.
"""

import _signal
import fcntl
import os
import termios

LOCAL_MODES = 3  # Their place among a terminal's attributes.


def ensure_signals(orchestrator: int) -> None:
    """In a command's process, before its exec."""
    if kernel_signals():
        return
    os.tcsetpgrp(0, os.getpid())  # Or gVisor would name the group by a number from outside the sandbox.
    execed, execing = os.pipe()
    # It is forked twice, so that the command does not find a child that it never started.
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setpgid(0, 0)
        if not os.fork():
            os.close(execing)
            os.read(execed, 1)
            serve(orchestrator)
    finally:
        os._exit(0)


def kernel_signals() -> bool:
    """Try a resize. Each kernel that signals it has Ctrl-C too."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGWINCH])
    size = fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))
    for one in (bytes(8), size):
        fcntl.ioctl(0, termios.TIOCSWINSZ, one)
    return _signal.sigtimedwait([_signal.SIGWINCH], 0) is not None


def serve(orchestrator: int) -> None:
    for number in (_signal.SIGINT, _signal.SIGQUIT, _signal.SIGTSTP, _signal.SIGTTIN, _signal.SIGTTOU):
        _signal.signal(number, _signal.SIG_IGN)
    os.write(orchestrator, b"T")
    while order := os.read(orchestrator, 2):
        number, key = order
        try:
            if key:
                press(key)
            os.killpg(os.tcgetpgrp(0), number)
        except OSError:
            pass  # The group has gone.
        if key:
            os.write(orchestrator, b"T")  # What was typed after the key can now follow.


def press(key: int) -> None:
    """Drop what was typed and not yet read, and echo the key."""
    attributes = termios.tcgetattr(0)
    modes = attributes[LOCAL_MODES]
    if not modes & termios.NOFLSH:
        # gVisor has no flush. Half a line can be read only outside canonical mode.
        attributes[LOCAL_MODES] = modes & ~termios.ICANON
        termios.tcsetattr(0, termios.TCSANOW, attributes)
        drain()
        attributes[LOCAL_MODES] = modes
        termios.tcsetattr(0, termios.TCSANOW, attributes)
    if modes & termios.ECHO:
        os.write(1, b"^%c" % (key ^ 0x40))


def drain() -> None:
    with open(os.open("/proc/self/fd/0", os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", buffering=0) as typed:
        while typed.read(4096):
            pass
