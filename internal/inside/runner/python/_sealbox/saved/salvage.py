"""An unpickler that goes on past what it cannot load. It is slow, so it takes over only after a failure.

Variables share objects. A failure spoils each object that holds the failed one, and no other.
"""

import pickle

from . import alarm, modules
from .loading import Damaged
from .unpickling import Failed, File

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# By instruction: how many items it takes from the stack, and whether it also takes those above the last mark.
MAKING = {
    pickle.REDUCE: (2, False),
    pickle.NEWOBJ: (2, False),
    pickle.NEWOBJ_EX: (3, False),
    pickle.STACK_GLOBAL: (2, False),
    pickle.NEXT_BUFFER: (0, False),
    pickle.READONLY_BUFFER: (1, False),
    pickle.TUPLE1: (1, False),
    pickle.TUPLE2: (2, False),
    pickle.TUPLE3: (3, False),
    pickle.TUPLE: (0, True),
    pickle.FROZENSET: (0, True),
}
# These change the first of their items, and leave it on the stack.
CHANGING = {
    pickle.BUILD: (2, False),
    pickle.APPEND: (2, False),
    pickle.SETITEM: (3, False),
    pickle.APPENDS: (1, True),
    pickle.SETITEMS: (1, True),
    pickle.ADDITEMS: (1, True),
}
ATOMS = (type(None), bool, int, float, str, bytes)
Base: "Any" = pickle._Unpickler


def guarded(code: bytes, count: int, marked: bool) -> "Callable[[Salvager], None]":
    instruction = Base.dispatch[code[0]]

    def run(self: "Salvager") -> None:
        stack = self.metastack[-1] if marked else self.stack
        start = len(stack) - count
        parts = stack[start:] + (self.stack if marked else [])
        failure = next(filter(None, map(self.failure_of, parts)), None)
        if not failure:
            try:
                instruction(self)
            except (KeyboardInterrupt, Damaged):
                raise
            except BaseException as error:
                alarm.allow(self.seconds)
                failure = Failed(error)
        if failure:
            if self.stack is not stack:
                self.pop_mark()
            stack[start:] = [parts[0] if code in CHANGING else failure]
            self.spoil(stack[-1], failure)
        else:
            self.hold(stack[-1], parts)
        self.recent = [self.recent[-1], (code, parts)]

    return run


def pop(self: "Salvager") -> None:
    """An object is filled by a call with itself and its state, whose result is then dropped."""
    dropped = self.stack.pop()
    (pairing, pair), (calling, _) = self.recent
    if (pairing, calling) == (pickle.TUPLE2, pickle.REDUCE) and self.stack and pair[0] is self.stack[-1]:
        self.hold(self.stack[-1], pair)
        if isinstance(dropped, Failed):
            self.spoil(self.stack[-1], dropped)


class Salvager(Base):  # type: ignore[misc]
    dispatch = Base.dispatch | {code[0]: guarded(code, *takes) for code, takes in (MAKING | CHANGING).items()}
    dispatch[pickle.POP[0]] = pop

    def __init__(self, file: File, memo: dict[int, object], seconds: float) -> None:
        super().__init__(file, buffers=file)
        self.memo, self.seconds = memo, seconds
        self.recent: list[tuple[bytes, list[object]]] = [(b"", [])] * 2  # The last instructions, and what they took.
        self.holders: dict[int, list[object]] = {}  # By id: the object, which this keeps alive, and those that hold it.
        self.spoiled: dict[int, tuple[object, Failed]] = {}

    def find_class(self, module: str, name: str) -> object:
        return modules.find(module, name)

    def failure_of(self, thing: object) -> Failed | None:
        return thing if type(thing) is Failed else self.spoiled.get(id(thing), (None, None))[1]

    def hold(self, holder: object, parts: list[object]) -> None:
        if type(holder) not in ATOMS:
            for part in parts:
                if type(part) not in ATOMS:
                    self.holders.setdefault(id(part), [part]).append(holder)

    def spoil(self, thing: object, failure: Failed) -> None:
        waiting = [thing]
        while waiting:
            if id(each := waiting.pop()) not in self.spoiled and type(each) not in ATOMS:
                self.spoiled[id(each)] = each, failure
                waiting += self.holders.get(id(each), ())

    def load(self) -> object:
        """Return a tuple with the variable, or with its failure."""
        box = super().load()
        return (failure,) if (failure := self.failure_of(box)) else box

    def give_up(self, start: int, end: int, failure: Failed) -> None:
        """Nothing is known of the objects that a pickle would have put in the memo."""
        for index in range(start, len(self.memo)):
            del self.memo[index]
        self.memo.update(dict.fromkeys(range(start, end), failure))
