"""Encodes values. Each is a letter, and then what that needs. A count is four bytes.

    N T F    None, True, False
    i s b    an integer, text or bytes: a count, and so many bytes
    f        a float
    t        a count, which is a place in PLAIN_TYPES
    k        a count, which is a place in KINDS; the items of its head; those of its body, if it has one
    r        a count: the same object as that one of the changeable values so far
    o        items, which peer.py makes of any other object

Items are "*" and a count of values, or "q" or "d" and a count of packed integers or floats.
A message begins with a count of changes to the request's values: for each, its place and its new body.
"""

import _struct
import time

from .kinds import KINDS, NUMBERS, PLAIN_TYPES, kind_of, require

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from .kinds import Kind

    # The changeable values of a message, each with its body as it was then.
    Changeables = list[tuple[Any, Kind, list[Any]]]

COUNT, FLOAT = _struct.Struct("<I"), _struct.Struct("<d")
MAX_BYTES = 16 << 20  # As in internal/guest/peer.go.
MAX_DEPTH = 150
MAX_VALUES = 1 << 21
# With each "r" counted in full, as that is what a comparison or a repr goes through.
MAX_EXPANDED_BYTES = 4 * MAX_BYTES
CONSTANTS = {b"N": None, b"T": True, b"F": False}
PACKED = {int: "q", float: "d"}


class TooSlow(BaseException):
    """Keys with equal hashes, say, have used up the time for reading."""


def is_unchanged(before: "list[Any]", now: "list[Any]") -> bool:
    return len(before) == len(now) and all(
        a is b or (type(a) is type(b) is bytes and a == b) for a, b in zip(before, now, strict=True)
    )


class Writer:
    def __init__(self, describe: "Callable[[Any], Sequence[Any]]", request: "Changeables") -> None:
        self.describe, self.request, self.changeables = describe, request, list(request)
        self.places = {id(value): place for place, (value, _, _) in enumerate(request)}
        self.out = bytearray()

    def message(self, items: "Sequence[Any]") -> bytearray:
        bodies = ((place, kind.body(value)) for place, (value, kind, _) in enumerate(self.request) if kind.body)
        changes = [(place, body) for place, body in bodies if not is_unchanged(self.request[place][2], body)]
        self.out += COUNT.pack(len(changes))
        for place, body in changes:
            self.out += COUNT.pack(place)
            self.items(body, 0)
        self.items(items, 0)
        return self.out

    def items(self, items: "Sequence[Any]", depth: int) -> None:
        require(depth <= MAX_DEPTH, f"a value is nested over {MAX_DEPTH} deep")
        if not self.pack(items):
            self.out += b"*" + COUNT.pack(len(items))
            for item in items:
                self.value(item, depth + 1)
        require(len(self.out) <= MAX_BYTES, f"the values take over {MAX_BYTES} bytes")

    def pack(self, items: "Sequence[Any]") -> bool:
        if len(items) < 8 or not (code := PACKED.get(type(items[0]))) or len(set(map(type, items))) > 1:
            return False
        try:
            self.out += _struct.pack(f"<cI{len(items)}{code}", code.encode(), len(items), *items)
        except _struct.error:  # type: ignore[attr-defined]
            return False
        return True

    def sized(self, letter: bytes, content: bytes) -> None:
        require(len(self.out) + len(content) <= MAX_BYTES, f"the values take over {MAX_BYTES} bytes")
        self.out += letter + COUNT.pack(len(content)) + content

    def value(self, value: "Any", depth: int) -> None:
        cls = type(value)
        if cls is int:
            self.sized(b"i", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
        elif cls is str:
            self.sized(b"s", value.encode("utf-8", "surrogatepass"))
        elif cls is float:
            self.out += b"f" + FLOAT.pack(value)
        elif cls is bool or value is None:
            self.out += b"N" if value is None else b"T" if value else b"F"
        elif cls is bytes:
            self.sized(b"b", value)
        elif cls is type and value in PLAIN_TYPES:
            self.out += b"t" + COUNT.pack(PLAIN_TYPES.index(value))
        elif id(value) in self.places:
            self.out += b"r" + COUNT.pack(self.places[id(value)])
        elif kind := kind_of(value):
            self.out += b"k" + COUNT.pack(NUMBERS[kind])
            self.items(kind.head(value), depth)
            if kind.body:
                self.places[id(value)] = len(self.changeables)
                self.changeables.append((value, kind, body := kind.body(value)))
                self.items(body, depth)
        else:
            self.out += b"o"
            self.items(self.describe(value), depth)


class Reader:
    """Raises some Exception for a message that is malformed or past a bound."""

    def __init__(self, data: bytes, make: "Callable[[list[Any]], Any]", request: "Changeables", until: float) -> None:
        self.data, self.make, self.changeables, self.until = data, make, list(request), until
        self.at = self.values = self.repeated = 0
        self.sizes: dict[int, int] = {}

    def message(self) -> "list[Any]":
        given = len(self.changeables)
        for _ in range(self.count()):
            require((place := self.count()) < given, "a change is not to an argument")
            self.fill(place, 0)
        items = self.items(0)
        require(self.at == len(self.data), "it goes on after its end")
        return items

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        require(self.at <= len(self.data), "it is cut short")
        return self.data[start : self.at]

    def count(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def items(self, depth: int) -> "list[Any]":
        code, count = self.take(1), self.count()
        self.values += count
        require(depth <= MAX_DEPTH, f"a value is nested over {MAX_DEPTH} deep")
        require(self.values <= MAX_VALUES, f"it has over {MAX_VALUES} values")
        self.check_time()
        if code == b"*":
            return [self.value(depth + 1) for _ in range(count)]
        require(code in (b"q", b"d"), "it has items of no known form")
        return list(_struct.unpack(f"<{count}{code.decode()}", self.take(8 * count)))

    def check_time(self) -> None:
        if time.monotonic() > self.until:
            raise TooSlow

    def timed(self, items: "list[Any]") -> "Iterator[Any]":
        for start in range(0, len(items), 64):
            self.check_time()
            yield from items[start : start + 64]

    def fill(self, place: int, depth: int) -> None:
        value, kind, _ = self.changeables[place]
        start = self.at + self.repeated
        kind.fill(value, self.timed(self.items(depth)))
        self.sizes[place] = self.at + self.repeated - start
        self.changeables[place] = value, kind, kind.body(value) if kind.body else []

    def value(self, depth: int) -> "Any":
        match letter := self.take(1):
            case b"i":
                return int.from_bytes(self.take(self.count()), "little", signed=True)
            case b"s":
                return self.take(self.count()).decode("utf-8", "surrogatepass")
            case b"f":
                return FLOAT.unpack(self.take(8))[0]
            case b"b":
                return self.take(self.count())
            case b"t":
                return PLAIN_TYPES[self.count()]
            case b"r":
                self.repeated += self.sizes.get(place := self.count(), 0)
                require(self.repeated <= MAX_EXPANDED_BYTES, "it repeats its parts too often")
                return self.changeables[place][0]
            case b"k":
                return self.of_kind(KINDS[self.count()], depth)
            case b"o":
                return self.make(self.items(depth))
        return CONSTANTS[letter]

    def of_kind(self, kind: "Kind", depth: int) -> "Any":
        cls, head = kind.load(), self.items(depth)
        value = frozenset(self.timed(head)) if cls is frozenset else kind.make(cls, head)
        if kind.body:
            self.changeables.append((value, kind, []))
            self.fill(len(self.changeables) - 1, depth)
        return value
