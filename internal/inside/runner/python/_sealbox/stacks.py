"""Ends the stack at the code's first frame, for code that asks who called it."""

import sys

from .sources import is_ours

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

BOUNDARIES = ("<sealbox>/execute.py", "<sealbox>/awaiting.py", "<sealbox>/ending.py", "<sealbox>/script.py")


def callers(frame: "FrameType | None") -> "Iterator[FrameType]":
    while frame is not None and frame.f_code.co_filename not in BOUNDARIES:
        if not is_ours(frame):
            yield frame
        frame = frame.f_back


def adapt_traceback(traceback: "Any") -> None:
    def walk_stack(f: "FrameType | None") -> "Iterator[tuple[FrameType, int]]":
        """Walk a stack, yielding the frame and line number for each frame."""
        return ((frame, frame.f_lineno) for frame in callers(f or sys._getframe(1)))

    traceback.walk_stack = walk_stack


def adapt_inspect(inspect: "Any") -> None:
    outer_frames, file_of = inspect.getouterframes, inspect.getfile

    def getouterframes(frame: "FrameType", context: int = 1) -> "list[Any]":
        """Get a list of records for a frame and all higher (calling) frames."""
        shown = set(callers(frame))
        return [record for record in outer_frames(frame, context) if record.frame in shown]

    def getfile(object: object) -> "Any":
        """Work out which source or compiled file an object was defined in."""
        if isinstance(object, type) and object.__module__ == "__main__":
            from . import sources

            return sources.cell_of_class(object.__name__) or file_of(object)
        return file_of(object)

    inspect.getouterframes, inspect.getfile = getouterframes, getfile
