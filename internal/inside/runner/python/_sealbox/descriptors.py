"""Gives each cell a working stdin, stdout and stderr, whatever earlier cells did to theirs.

A script may close or wrap these as it likes, since it runs once. In a cell, a
file object left by the last run would close them when it is replaced.
"""

import builtins
import codecs
import io
import os
import sys
from _weakref import ref

from . import call as calls
from . import streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NAMES = ("stdin", "stdout", "stderr")

real_open = io.open
copies: list[tuple[int, int, int]] = []  # An output's descriptor, a copy of it, and its pipe's inode.
opened: "list[ref[Any]]" = []  # The code's own files on those.


class Open:
    """open(), whose files never close descriptor 0, 1 or 2. Like a builtin, and unlike a function, it binds no self."""

    def __init__(self) -> None:
        self.__wrapped__, self.__doc__, self.__module__ = real_open, real_open.__doc__, "io"
        self.__name__ = self.__qualname__ = "open"

    def __call__(self, /, *arguments: "Any", **options: "Any") -> "Any":
        fd = arguments[0] if arguments else options.get("file")
        if type(fd) is not int or fd > 2 or len(arguments) > 6:
            return real_open(*arguments, **options)
        file = real_open(*arguments, **options | {"closefd": False})
        if fd:
            opened.append(ref(file))
        return file

    def __repr__(self) -> str:
        return repr(real_open)

    def __reduce__(self) -> str:
        return "open"


def guard() -> None:
    copies.extend((fd, os.dup(fd), os.fstat(fd).st_ino) for fd in (1, 2))
    builtins.open = io.open = Open()
    for name in NAMES:
        keep_open(getattr(sys, name))


def keep_open(stream: "Any") -> None:
    """A wrapper closes the buffer below it as it goes."""
    stream.buffer.close = stream.buffer.flush


def renew(fd: int) -> None:
    streams.reopen(fd)
    keep_open(getattr(sys, NAMES[fd]))


def restore() -> None:
    """At a cell's end, send what it has written, and undo what it did to the descriptors and their streams."""
    streams.flush()
    if opened:
        flush_opened()
    for fd, copy, inode in copies:
        try:
            if os.fstat(copy).st_ino == inode:
                os.dup2(copy, fd)
        except OSError:
            pass  # The code closed the copy.
    try:
        try:
            os.fstat(0)
        except OSError:
            calls.make_stdin(os.open(os.devnull, os.O_RDONLY))
        for fd, name in enumerate(NAMES):
            ours, present = getattr(sys, f"__{name}__", None), getattr(sys, name, None)
            if is_unusable(ours):
                renew(fd)
            elif present is not ours and (is_unusable(present) or fd and is_wrapper(present, fd)):
                setattr(sys, name, ours)
    except OSError:
        pass  # The code has left no descriptor free.


def flush_opened() -> None:
    opened[:] = [each for each in opened if not is_unusable(each())]
    for each in opened:
        try:
            each().flush()  # type: ignore[union-attr]
        except (AttributeError, OSError, ValueError):
            pass


def is_unusable(stream: object) -> bool:
    try:
        return stream is None or getattr(stream, "closed", False) is True
    except Exception:  # It was detached.
        return True


def is_wrapper(stream: "Any", fd: int) -> bool:
    """Whether this is only another way to a descriptor. A stand-in that captures or copies output is left in place."""
    try:
        kind = type(stream)
        return (kind.__module__ == "_io" or issubclass(kind, codecs.StreamWriter)) and stream.fileno() == fd
    except Exception:
        return False
