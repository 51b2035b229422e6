"""An attribute or an item that is data crosses as a copy. This makes `node.children.append(x)` reach its original.

Both sides number the changeable parts of such values in the same order. Each message has a preface, which is empty
or has a count, the numbers of the copies that its sender still holds, and a message of the changes to them.
"""

import sys

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

READS = ("getattr", "getitem")


def references(entry: "tuple[Any, ...]") -> int:
    return sys.getrefcount(entry[0])


UNUSED = references(([],))  # Of a value that only its entry holds.


class Copies:
    def __init__(self) -> None:
        self.held: dict[int, Any] = {}
        self.originals: dict[int, Any] = {}
        self.taken = self.shown = 0

    def take(self, parts: "wire.Changeables") -> None:
        self.held.update(enumerate(parts, self.taken))
        self.taken += len(parts)

    def show(self, parts: "wire.Changeables") -> None:
        self.originals.update(enumerate(parts, self.shown))
        self.shown += len(parts)

    def write_preface(self, describe: "Callable[[Any], Sequence[Any]]") -> bytes:
        if not self.held:
            return b""
        numbers = list(self.held)
        changes = wire.Writer(describe, list(self.held.values())).message([])
        # A container comes before its parts, so to drop it frees them in time for their turn.
        for number in numbers:
            if references(self.held[number]) <= UNUSED:
                del self.held[number]
            else:
                self.held[number] = as_it_is(*self.held[number][:2])
        return b"".join([*map(wire.COUNT.pack, (len(numbers), *numbers)), changes])

    def read_preface(self, preface: bytes, make: "Callable[[list[Any]], Any]", until: float) -> None:
        end = 4 + 4 * int.from_bytes(preface[:4], "little")
        self.originals = {number: self.originals[number] for (number,) in wire.COUNT.iter_unpack(preface[4:end])}
        if preface:
            wire.Reader(preface[end:], make, list(self.originals.values()), until).message()


def as_it_is(value: "Any", kind: "Any") -> "tuple[Any, Any, list[Any]]":
    return value, kind, kind.body(value)
