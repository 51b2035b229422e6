"""Bounds the time that one variable may take. Off the main thread, where no signal arrives, nothing is bounded."""

import _signal
import time

NEVER = float("inf")
TICK = 0.02

deadline = NEVER


class TimedOut(BaseException):
    """It is no Exception, so that the code that it stops is unlikely to catch it."""


def allow(seconds: float) -> None:
    global deadline
    deadline = time.monotonic() + seconds


def tick(number: int, frame: object) -> None:
    if time.monotonic() > deadline:
        allow(5 * TICK)  # Whoever catches this has time to stop the alarm.
        raise TimedOut


class Ticking:
    """Borrows SIGALRM and its timer from the code."""

    def __enter__(self) -> None:
        self.timer = _signal.setitimer(_signal.ITIMER_REAL, 0)
        try:
            self.handler = _signal.signal(_signal.SIGALRM, tick) or _signal.SIG_DFL
        except ValueError:
            self.handler = None
            _signal.setitimer(_signal.ITIMER_REAL, *self.timer)
            return
        self.mask = _signal.pthread_sigmask(_signal.SIG_UNBLOCK, (_signal.SIGALRM,))
        _signal.setitimer(_signal.ITIMER_REAL, TICK, TICK)

    def __exit__(self, *_: object) -> None:
        allow(NEVER)
        if self.handler is not None:
            _signal.setitimer(_signal.ITIMER_REAL, 0)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, self.mask)
            _signal.signal(_signal.SIGALRM, self.handler)
            _signal.setitimer(_signal.ITIMER_REAL, *self.timer)


class Paused:
    """For steps that must not be cut short."""

    def __enter__(self) -> None:
        self.left = deadline - time.monotonic()
        allow(NEVER)

    def __exit__(self, *_: object) -> None:
        allow(self.left)
