"""Against the real server that SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY name."""

import asyncio
import functools
import threading
import unittest
from typing import Literal

import sealbox

CODE = """
import asyncio, inspect
from concurrent.futures import ThreadPoolExecutor
print(inspect.signature(search), search.__doc__, search("a", order="new"))
with ThreadPoolExecutor(3) as pool:
    print(sorted(pool.map(lambda _: meet(), range(3))), await asyncio.gather(*(gather(n) for n in range(3))))
for attempt in (lambda: search("fail"), lambda: odd(kind="set"), lambda: odd(kind="keys"), lambda: odd(key="mine")):
    try: attempt()
    except ToolError as error: print(str(error)[:45])
"""
PRINTED = """\
(query: str, limit: int | None = 3, order: str = 'old', token: str = ...) Finds pages. ['a', 3, 'new']
[0, 1, 2] [0, 2, 4]
KeyError: 'fail'
the tool's value is not JSON: Object of type\x20
the tool's answer was refused: the field "val
TypeError: odd() got an unexpected keyword ar
"""


def search(query: str, /, limit: int | None = 3, *, order: Literal["old", "new"] = "old", token: str = "secret"):
    """Finds pages."""
    if query == "fail":
        raise KeyError(query)
    return query, limit, order


def tools():
    barrier, arrived, everyone = threading.Barrier(3, timeout=60), [], asyncio.Event()

    async def gather(n):
        arrived.append(n)
        if len(arrived) == 3:
            everyone.set()
        await everyone.wait()
        return 2 * n

    def odd(key, **more):
        return {key} if more["kind"] == "set" else {1: 1, "1": 2}

    return {"search": search, "meet": barrier.wait, "gather": gather, "odd": functools.partial(odd, key="secret")}


class Tools(unittest.TestCase):
    def check(self, result):
        self.assertEqual((result.stdout, result.stderr), (PRINTED, ""))
        self.assertEqual(result.receipt.observed["tool_calls"]["count"], 11)
        self.assertFalse(result.receipt.fresh)

    def test_sync(self):
        with sealbox.Client() as client:
            self.check(client.run(CODE, tools=tools()))
            self.assertTrue(client.run("search", tools=[search]).receipt.fresh)

    def test_async(self):
        async def run():
            async with sealbox.AsyncClient() as client:
                return await client.run(CODE, tools=tools())

        self.check(asyncio.run(run()))

    def test_a_tool_that_never_returns_is_cancelled(self):
        cancelled = threading.Event()

        async def never():
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        with sealbox.Client() as client:
            result = client.run("await never()", tools=[never], limits={"tool_wait_seconds": 0.5})
        self.assertEqual((result.status, result.limit_hit), ("timeout", "tool_wait_seconds"))
        self.assertTrue(cancelled.wait(60))
