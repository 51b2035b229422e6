"""Top-level await. The event loop runs only while code awaits, so asyncio.run works too."""

from __future__ import annotations

import ast
import asyncio
import contextlib
import inspect
import warnings
from types import CodeType
from typing import Any

loop: asyncio.AbstractEventLoop | None = None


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
