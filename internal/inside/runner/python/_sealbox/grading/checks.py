"""Finds the checks in tests, runs those that the tests only define, and notes whether any ran."""

import _ast
import sys

from .handles import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, TracebackType
    from typing import Any

NOTE = "<note>"  # No code can name this.
ASSERTED = "assert"
FUNCTIONS = (_ast.FunctionDef, _ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, _ast.ClassDef)
BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
# Code that calls a name with one of these in it can fail without an assert statement.
FAILING_NAMES = ("assert", "raises", "exit", "fail")


class BadTests(BaseException):
    """The tests cannot judge any solution."""


class Checks:
    def __init__(self, source: bytes, path: str, given: "dict[str, Any]", has_modules: bool) -> None:
        self.given, self.has_modules = given, has_modules
        self.ran: set[str] = set()
        self.results: list[Any] = []  # unittest's.
        self.started: set[tuple[type, str]] = set()
        tree: Any = compile(source, path, "exec", _ast.PyCF_ONLY_AST, True)
        self.last_line = tree.body[-1].lineno if tree.body else 0
        tree.body = [node for node in tree.body if not self.is_stub(node)]
        self.mark_assertions(tree.body)
        entries = [node for node in tree.body if isinstance(node, FUNCTIONS) and is_entry(node.name)]
        for node in entries:
            node.body.insert(is_constant(node.body[0]), note(node.name, node))
        self.entries = [node.name for node in entries]
        self.classes = [node.name for node in tree.body if isinstance(node, _ast.ClassDef)]
        self.code: CodeType = compile(tree, path, "exec", 0, True)
        self.tree = tree
        if has_modules or b"unittest" in source:
            self.watch_unittest()

    def is_stub(self, node: "Any") -> bool:
        """A task's prompt has helpers that its tests need, and empty definitions that must not hide the solution's."""
        return isinstance(node, DEFINITIONS) and node.name in self.given and is_empty(node)

    def mark_assertions(self, block: "list[Any]") -> None:
        for place, node in reversed(list(enumerate(block))):
            if isinstance(node, _ast.Assert):
                block.insert(place, note(ASSERTED, node))
            for name in BLOCKS:
                self.mark_assertions(getattr(node, name, []))

    def watch_unittest(self) -> None:
        """Every result counts, however the tests are started and whether or not they look at it."""
        import functools
        import unittest

        module: Any = unittest
        begin, start = unittest.TestResult.__init__, unittest.TestResult.startTest
        compare_sets = unittest.TestCase.assertSetEqual

        def start_watched(result: "Any", test: "Any") -> None:
            start(result, test)
            self.started.add((type(test), test.id()))

        def begin_watched(result: "Any", *args: "Any", **named: "Any") -> None:
            begin(result, *args, **named)
            self.results.append(result)

        def compare_sets_here(case: "Any", set1: "Any", set2: "Any", msg: object = None) -> None:
            # unittest would pass each to a method of the other.
            if any(type(each) is Handle or type(getattr(each, "difference", None)) is Handle for each in (set1, set2)):
                case.fail("the solution's object is not a set")
            compare_sets(case, set1, set2, msg)

        module.TestResult.__init__, module.TestResult.startTest = begin_watched, start_watched
        module.TestCase.assertSetEqual = compare_sets_here
        module.main = functools.partial(unittest.main, exit=False)

    def run(self, main: "Any") -> None:
        namespace = vars(main)
        namespace.update(self.given, **{NOTE: self.ran.add})
        try:
            exec(self.code, namespace)
        except SystemExit as leaving:
            self.check_exit(leaving)
        for name in self.entries:
            if name not in self.ran:
                self.run_entry(name, namespace[name])
        self.run_classes(main)

    def run_classes(self, main: "Any") -> None:
        """Run each of unittest's tests that has not been."""
        unittest = sys.modules.get("unittest")
        for name in self.classes:
            if isinstance(cls := vars(main).get(name), type) and name.startswith("Test"):
                is_run = unittest and any(issubclass(each, unittest.TestCase) for each in (cls, *cls.__subclasses__()))
                if not is_run and any(each.startswith("test") for each in dir(cls)):
                    raise BadTests(f"{name} is not a unittest.TestCase, so its tests would not run")
        if unittest:
            suites = unittest.defaultTestLoader.loadTestsFromModule(main)
            left = [test for test in flatten(suites) if (type(test), test.id()) not in self.started]
            self.results.append(result := unittest.TestResult())
            unittest.TestSuite(left).run(result)

    def check_exit(self, leaving: SystemExit) -> None:
        if leaving.code not in (None, 0):
            raise AssertionError(f"the tests exited with {leaving.code!r}") from None
        below = leaving.__traceback__ and leaving.__traceback__.tb_next
        if not below or below.tb_lineno < self.last_line:
            raise BadTests("the tests exited before their last statement")

    def run_entry(self, name: str, function: "Any") -> None:
        needed = function.__code__.co_argcount - len(function.__defaults__ or ())
        arguments = list(self.given.values()) if name == "check" and needed else []
        if needed != len(arguments) and not hasattr(function, "__wrapped__"):
            raise BadTests(f"the tests never call {name}(), and its arguments are not known")
        outcome = function(*arguments)
        if type(outcome).__name__ == "coroutine":
            import asyncio

            outcome = asyncio.run(outcome)
        if outcome is False:
            raise AssertionError(f"{name}() returned False")
        if name not in self.ran:
            raise BadTests(f"calling {name}() did not run it")

    def any_ran(self) -> bool:
        skipped = {(type(test), test.id()) for result in self.results for test, _ in result.skipped}
        if self.started or skipped:
            return ASSERTED in self.ran or bool(self.started - skipped)
        return ASSERTED in self.ran or self.has_modules or any(map(can_fail, walk(self.tree)))

    def read_data(self, main: "Any") -> bool:
        """Whether the tests can have judged a name that is data, which takes no request."""
        data = {name for name, value in self.given.items() if type(value) is not Handle}
        if data and not self.has_modules and "check" not in self.entries:
            data &= {name_of(node) for node in walk(self.tree)}
        hidden = {name for name in data if callable(vars(main).get(name)) and vars(main)[name] is not self.given[name]}
        return bool(data - hidden)


def flatten(suite: "Any") -> "list[Any]":
    return [test for each in suite for test in flatten(each)] if hasattr(suite, "addTest") else [suite]


def is_entry(name: str) -> bool:
    return name == "check" or (name.startswith("test") and not name[4:5].islower())


def is_constant(node: "Any") -> bool:
    return isinstance(node, _ast.Expr) and isinstance(node.value, _ast.Constant)


def note(what: str, at: "Any") -> "Any":
    place: Any = {"lineno": at.lineno, "col_offset": at.col_offset}
    return _ast.Expr(
        _ast.Call(_ast.Name(NOTE, _ast.Load(), **place), [_ast.Constant(what, **place)], [], **place), **place
    )


def is_empty(node: "Any") -> bool:
    if isinstance(node, DEFINITIONS):
        return all(map(is_empty, node.body))
    if isinstance(node, _ast.Raise):
        return name_of(getattr(node.exc, "func", node.exc)) == "NotImplementedError"
    return isinstance(node, _ast.Pass | _ast.Import | _ast.ImportFrom) or is_constant(node)


def walk(tree: "Any") -> "Iterator[Any]":
    import ast  # Most tests never need it.

    return ast.walk(tree)


def name_of(node: "Any") -> str:
    """Return the last name in `a`, `b.a` or `import a`, and nothing for any other node."""
    field = {_ast.Name: "id", _ast.Attribute: "attr", _ast.alias: "name"}.get(type(node))
    return getattr(node, field) if field else ""


def can_fail(node: "Any") -> bool:
    called = name_of(node.func) if isinstance(node, _ast.Call) else ""
    return isinstance(node, _ast.Raise) or any(word in called for word in FAILING_NAMES)


def interrupts_checks(entry: "TracebackType | None") -> bool:
    """Whether an exception has left a function that asserts."""
    while entry:
        if any(name == NOTE or name.startswith("assert") for name in entry.tb_frame.f_code.co_names):
            return True
        entry = entry.tb_next
    return False
