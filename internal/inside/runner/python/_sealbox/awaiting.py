"""Top-level await. The event loop runs only while code awaits, so asyncio.run works too."""

from __future__ import annotations

import ast
import asyncio
import contextlib
import functools
import inspect
import sys
import warnings
from types import CodeType, FrameType
from typing import Any

from . import sources

loop: asyncio.AbstractEventLoop | None = None
lent = False  # Whether this cell was given the loop while it was not running.


def split(tree: ast.Module, code: CodeType, flags: int) -> list[CodeType]:
    """Where code both awaits and runs a loop of its own, compile each statement alone."""
    if "run_until_complete" not in code.co_names and not any(map(is_asyncio_run, ast.walk(tree))):
        return [code]
    flags |= code.co_flags & annotations.compiler_flag
    return [compile(ast.Module([node], []), code.co_filename, "exec", flags, True) for node in tree.body]


def is_asyncio_run(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "run" and getattr(node.value, "id", "") == "asyncio"


def current_loop() -> asyncio.AbstractEventLoop:
    """Return the loop that the code has set, or else set ours. asyncio.run leaves none."""
    global loop
    with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
        warnings.simplefilter("ignore")
        if not (found := asyncio.get_event_loop()).is_closed():
            loop = found
    if loop is None or loop.is_closed():
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def offer_loop() -> None:
    """Where a cell would end for want of a running loop, give it the one that its awaits use."""
    if hasattr(asyncio.create_task, "__wrapped__"):
        return
    real_get, real_create = asyncio.get_running_loop, asyncio.create_task

    @functools.wraps(real_get)
    def get_running_loop() -> asyncio.AbstractEventLoop:
        return asyncio._get_running_loop() or lend_loop() or real_get()

    @functools.wraps(real_create)
    def create_task(coro: Any, **options: Any) -> Any:
        idle = None if asyncio._get_running_loop() else lend_loop()
        return (idle.create_task if idle else real_create)(coro, **options)

    asyncio.get_running_loop, asyncio.create_task = get_running_loop, create_task


def lend_loop() -> asyncio.AbstractEventLoop | None:
    """A library, a thread, or code inside `try` may only be asking whether a loop runs, and is told the truth."""
    global lent
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename in sources.cells and not is_in_try(frame):
        frame = frame.f_back
        if frame and sources.is_ours(frame):
            lent = True
            return current_loop()
    return None


def is_in_try(frame: FrameType) -> bool:
    from . import syntax

    statements = syntax.statements(sources.cells[frame.f_code.co_filename])
    tries: list[Any] = [node for each in statements for node in ast.walk(each) if getattr(node, "handlers", None)]
    return any(node.lineno <= frame.f_lineno <= node.body[-1].end_lineno for node in tries)


def start_new_tasks() -> None:
    """At a cell's end, let the tasks that it made run up to their first wait."""
    global lent
    if lent:
        lent = False
        current_loop().run_until_complete(asyncio.sleep(0))


def run(code: CodeType, namespace: dict[str, Any]) -> None:
    loop = current_loop()
    task = loop.create_task(caught(code, namespace))
    try:
        error = loop.run_until_complete(task)
    except BaseException as interruption:
        # It was raised in the loop. The code unwinds, and tells where it was waiting.
        task.cancel()
        cancelled = loop.run_until_complete(task) if not task.done() else None
        error = interruption.with_traceback(cancelled.__traceback__ if cancelled else None)
    if error is not None:
        raise error


async def caught(code: CodeType, namespace: dict[str, Any]) -> BaseException | None:
    """Return the code's exception, so that its traceback passes through none of asyncio."""
    try:
        coroutine = eval(code, namespace)
        if code.co_flags & inspect.CO_COROUTINE:
            await coroutine
    except BaseException as error:
        return error
    return None


def close() -> None:
    """End the loop as asyncio.run does."""
    if loop is None or loop.is_closed():
        return
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.run_until_complete(loop.shutdown_default_executor())
    loop.close()
