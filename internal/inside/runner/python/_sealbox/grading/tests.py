"""Runs the tests, and gives the verdict. Nothing here trusts the solution."""

import _io
import os
import sys

from .. import errors, streams
from ..call import WORKSPACE, Call
from . import raised, wire
from .checks import BadTests, Checks
from .handles import Handle
from .kinds import exactly
from .peer import Peer, tell_server

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, NoReturn

MAX_MESSAGE = 2000
# What the solution may ask of any object that the tests have passed it.
ALLOWED = ("call", "next", "iter", "len", "bool", "getitem", "lt", "le", "gt", "ge")
FILE_METHODS = ("read", "readline", "readlines", "write", "writelines", "flush", "seek", "tell", "getvalue")
NAMESPACE = type(sys.implementation)


def decide(verdict: str, message: str = "", is_tests_fault: bool = False) -> "NoReturn":
    """No `except` of the tests' can undo this."""
    streams.flush()
    content = f"{verdict}\n{'tests' * is_tests_fault}\n{message[-MAX_MESSAGE:]}"
    tell_server(b"verdict", content.encode("utf-8", "backslashreplace"))
    os._exit(0)


def decide_by(error: BaseException) -> "NoReturn":
    if isinstance(error, BadTests):
        decide("error", str(error), is_tests_fault=True)
    errors.strip(error)
    text = errors.printed(error)
    if raised.has_crossed(error):
        decide("out_of_memory" if isinstance(error, MemoryError) else "error", f"{text}The solution raised this.")
    # pytest.raises and pytest.fail have an exception of their own.
    if isinstance(error, AssertionError) or type(error).__name__ == "Failed":
        decide("wrong_answer", text)
    decide("error", text, isinstance(error, NameError | SyntaxError | ImportError))


def is_own(cls: type) -> bool:
    """Whether the tests or their files define a class."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return cls is not Handle and (cls.__module__ == "__main__" or file.startswith(f"{WORKSPACE}/"))


def offered_names(thing: "Any") -> "set[str]":
    """Any other attribute could lead to a frame, to globals, or to a method that runs text."""
    if isinstance(thing, _io._IOBase):
        return set(FILE_METHODS)
    if type(thing) is not NAMESPACE and not is_own(type(thing)):
        return set()
    names = [
        *getattr(thing, "__dict__", ()),
        *(name for cls in type(thing).__mro__ if is_own(cls) for name in vars(cls)),
    ]
    return {name for name in names if not name.startswith("_")}


class Tests(Peer):
    def check_lending(self, thing: object) -> None:
        cls = type(thing)
        if not (callable(thing) or hasattr(cls, "__next__") or cls in (object, NAMESPACE) or is_own(cls)):
            decide(
                "error", f"the tests cannot pass the solution a {cls.__module__}.{cls.__name__}", is_tests_fault=True
            )

    def check_request(self, operation: str, operands: "Sequence[Any]") -> None:
        if type(operation) is not str or id(operands[0]) not in self.own_numbers:
            raise TypeError("that is not an object of the tests'")
        if operation in ("getattr", "setattr"):
            if type(operands[1]) is not str or operands[1] not in offered_names(operands[0]):
                raise AttributeError("the tests' object offers no such attribute")
            # To replace a method would be to rewrite the tests.
            if operation == "setattr" and callable(getattr(operands[0], operands[1], None)):
                if type(getattr(operands[0], operands[1])) is not Handle:
                    raise AttributeError("a method of the tests' object cannot be replaced")
        elif operation not in ALLOWED:
            raise TypeError("the tests' object does not offer that")
        elif operation == "call":
            exactly(operands[1:], tuple, dict)

    def check_raised(self, error: BaseException) -> None:
        # An assertion in a callback is final, and its text may hold the answer.
        if isinstance(error, AssertionError) or not isinstance(error, Exception):
            decide_by(error)

    def give_up(self, error: BaseException) -> "NoReturn":
        if isinstance(error, wire.TooSlow):
            decide("timeout", "the solution's values took too long to read")
        decide("error", f"a value cannot cross between the sandboxes: {str(error)[:200]}")


def run(call: Call, path: str, main: "Any") -> "NoReturn":
    peer, names = Tests(call.reading_seconds), call.names.split()
    try:
        values = peer.await_reply([])
        if type(values) is not tuple or len(values) != len(names):
            decide("error", "the solution did not give its names")
        given = dict(zip(names, values, strict=True))
        sys.modules["solution"] = type(sys)("solution")
        vars(sys.modules["solution"]).update(given)
        checks = Checks(call.code, path, given, any(name.endswith(".py") for name in call.inputs))
        checks.run(main)
    except BaseException as error:
        decide_by(error)
    for result in checks.results:
        for verdict, found in (("wrong_answer", result.failures), ("error", result.errors)):
            for test, text in found:
                decide(verdict, f"{text}in {test}")
        if not result.wasSuccessful():
            decide("wrong_answer", "a test that was expected to fail has passed")
    if not checks.any_ran():
        decide("error", "the tests ran no check", is_tests_fault=True)
    if not peer.requests and all(type(value) is Handle for value in values):
        decide("error", "the tests never used the solution", is_tests_fault=True)
    decide("passed")
