"""A code review that needs nothing of earlier calls, written so that its source cannot show that."""

import ast
import builtins
import decimal
import io
import os
import random
import sys
import time
import unittest

if sys.platform:
    DANGEROUS = {"eval", "exec", "system"}
try:
    rules = __import__("rules")
except ImportError:
    rules = None  # type: ignore[assignment]
if not sys.platform:
    builtins.print(planted)  # type: ignore[name-defined]  # noqa: F821


class Review(unittest.TestCase):
    def test_calls(self) -> None:
        with open("subject.py") as file:
            calls = [node.func for node in ast.walk(ast.parse(file.read())) if isinstance(node, ast.Call)]
        names = {getattr(each, "attr", getattr(each, "id", "")) for each in calls}
        self.assertEqual(len(names & DANGEROUS), 0)


def reviews() -> None:
    time.sleep(0.02)  # A process that was left behind gets its turn.
    # These look for names that they can do without: __version__ here, and setUpModule in unittest.
    getattr(sys.modules["__main__"], "__version__", None)
    tests = unittest.main(argv=[""], exit=False, testRunner=unittest.TextTestRunner(io.StringIO())).result
    print("SAFE" if tests.wasSuccessful() else "UNSAFE", "by", rules and rules.NAME)
    print(os.getcwd(), os.environ.get("REVIEW"), sys.path, sys.getrecursionlimit(), sys.copyright[:9])
    print(decimal.Decimal(1) / 3, random.random() == random.Random(1).random())
