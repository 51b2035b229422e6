"""What a coding agent uses of an E2B sandbox. Each test runs with the sync client and with the async one."""

import asyncio
import datetime
import inspect
import time
import unittest
from collections.abc import Callable
from typing import Any

from e2b import CommandExitException, FileType
from e2b_code_interpreter import AsyncSandbox, Sandbox


async def done(outcome: Any) -> Any:
    return await outcome if inspect.isawaitable(outcome) else outcome


class Sync(unittest.IsolatedAsyncioTestCase):
    client: Any = Sandbox

    async def asyncSetUp(self) -> None:
        self.sandbox = await done(self.client.create())
        self.files, self.commands = self.sandbox.files, self.sandbox.commands

    async def asyncTearDown(self) -> None:
        await done(self.sandbox.kill())

    async def eventually(self, check: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + 60
        while not (found := await done(check())):
            self.assertLess(time.monotonic(), deadline)
            await asyncio.sleep(0.05)
        return found

    async def test_a_timeout_may_have_a_fraction(self) -> None:
        for seconds in (100.0, 1000.5):
            await done(self.sandbox.set_timeout(seconds))
            left = (await done(self.sandbox.get_info())).end_at - datetime.datetime.now(datetime.timezone.utc)
            self.assertTrue(seconds / 2 < left.total_seconds() <= seconds + 1, left)

    async def test_files(self) -> None:
        names = ['/tmp/say "hi"', "/home/user/d/100%25 \\ é"]
        written = await done(self.files.write_files([{"path": name, "data": b"\0\xff"} for name in names]))
        self.assertEqual([file.path for file in written], names)
        await done(self.commands.run("chmod 600 d/*; ln -s d link; cat /tmp/say* d/* > both"))
        self.assertEqual(await done(self.files.read("both", format="bytes")), b"\0\xff\0\xff")
        (file,) = await done(self.files.list("d"))
        self.assertEqual((file.path, file.mode, file.size, file.owner), (names[1], 0o600, 2, "user"))
        link = await done(self.files.get_info("link"))
        self.assertEqual((link.type, link.symlink_target), (FileType.SYMLINK, "/home/user/d"))
        self.assertEqual(link.symlink_target_type, FileType.DIR)

    async def test_commands(self) -> None:
        self.assertEqual((await done(self.commands.run("whoami; pwd -P"))).stdout, "user\n/home/user\n")
        cat = await done(self.commands.run("cat; exit 3", background=True, stdin=True))
        await done(self.commands.send_stdin(cat.pid, "é\n"))
        await done(self.commands.close_stdin(cat.pid))
        with self.assertRaises(CommandExitException) as ended:
            await done(cat.wait())
        self.assertEqual((ended.exception.exit_code, ended.exception.stdout), (3, "é\n"))

    async def test_charts_and_metrics(self) -> None:
        await done(self.files.write("f", "x" * 5000))
        (sample,) = await done(self.sandbox.get_metrics())
        self.assertEqual((sample.disk_used, sample.mem_used), (8192, 0))
        code = "import matplotlib.pyplot as plt\nplt.plot([2, 5], [1, 3])\nplt.show()"
        (figure,) = (await done(self.sandbox.run_code(code))).results
        self.assertEqual(figure.chart.elements[0].points, [(2, 1), (5, 3)])


class Async(Sync):
    client = AsyncSandbox
