"""Runs one of CPython's test modules in this process, and prints a line as each test starts and ends.

The module is the argument. Stdin lists the tests to leave out, as JSON.
"""

import json
import os
import sys
import unittest
from collections.abc import Iterator
from typing import Any

from test import support  # type: ignore[attr-defined]

PID = os.getpid()


def say(test: unittest.TestCase, outcome: str, detail: str = "") -> None:
    if os.getpid() == PID:
        os.write(1, f"\n\x1e{json.dumps([test.id(), outcome, detail[-1500:]])}\n".encode())


class Result(unittest.TestResult):
    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        say(test, "unfinished")

    def stopTest(self, test: unittest.TestCase) -> None:
        for outcome, found in (("failed", self.errors + self.failures), ("skipped", self.skipped)):
            # A subtest counts towards its test, and skipping one skips no other.
            details = [text for one, text in found if one is test or outcome == "failed" and is_part(one, test)]
            if details:
                say(test, outcome, details[0])
                break
        else:
            say(test, "passed")
        super().stopTest(test)


def is_part(one: Any, test: unittest.TestCase) -> bool:
    return getattr(one, "test_case", None) is test


def flatten(suite: Any) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def load(module: str) -> unittest.TestSuite:
    if not os.path.isdir(module):
        return unittest.defaultTestLoader.loadTestsFromName(f"test.{module}")
    # This package came with the call.
    sys.modules["test"].__path__.append(os.getcwd())
    names = sorted(name.removesuffix(".py") for name in os.listdir(module) if name.startswith("test_"))
    return unittest.defaultTestLoader.loadTestsFromNames([f"test.{module}.{name}" for name in names])


def main() -> None:
    done = set(json.load(sys.stdin))
    support.use_resources, support.verbose = [], 0
    tests = flatten(load(sys.argv[1]))
    unittest.TestSuite(test for test in tests if test.id() not in done).run(Result())


if __name__ == "__main__":
    main()
