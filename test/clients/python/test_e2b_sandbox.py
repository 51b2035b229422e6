"""What a coding agent uses of an E2B sandbox. Each test runs with the sync client and with the async one."""

import asyncio
import datetime
import inspect
import time
import unittest
from collections.abc import Callable
from typing import Any

from e2b import CommandExitException, FileType, NotFoundException, PtySize, TimeoutException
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

    async def watch(self, path: str) -> tuple[Any, Callable[[], list[Any]]]:
        """Return a watch, and what returns all its events so far."""
        handle, events = self.files.watch_dir(path, recursive=True, include_entry=True), []
        return handle, lambda: events.extend(handle.get_new_events()) or events

    async def screen_of(self, pid: int, keys: bytes) -> bytes:
        """Connect to a terminal, type, and return what it shows until its shell ends."""
        screen = bytearray()
        handle = self.sandbox.pty.connect(pid)
        self.sandbox.pty.send_stdin(pid, keys)
        handle.wait(on_pty=screen.extend)
        return bytes(screen)

    async def create_terminal(self) -> Any:
        return self.sandbox.pty.create(PtySize(rows=24, cols=80))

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

    async def test_a_command_says_that_its_sandbox_was_killed(self) -> None:
        command = await done(self.commands.run("sleep 600", background=True))
        await done(self.sandbox.kill())
        with self.assertRaisesRegex(TimeoutException, "was killed or reached its end"):
            await done(command.wait())

    async def test_terminals(self) -> None:
        pty, first, second = self.sandbox.pty, await self.create_terminal(), await self.create_terminal()
        await done(first.disconnect())
        await done(pty.resize(first.pid, PtySize(rows=30, cols=99)))
        self.assertIn(b"30 99\r\n", await self.screen_of(first.pid, b"stty size; exit\n"))
        await done(second.disconnect())
        self.assertEqual([await done(pty.kill(second.pid)) for _ in range(2)], [True, False])

    async def test_watching_a_folder(self) -> None:
        await done(self.files.make_dir("w"))
        handle, events = await self.watch("w")
        await done(self.commands.run("mkdir w/d; touch w/d/a beside"))
        await done(self.files.write("w/d/a", "abc"))
        await self.eventually(lambda: len(events()) >= 3)
        seen = [(event.type.value, event.name) for event in events()]
        self.assertEqual((sorted(seen[:2]), seen[2:]), ([("create", "d"), ("create", "d/a")], [("write", "d/a")]))
        self.assertEqual((events()[2].entry.path, events()[2].entry.size), ("/home/user/w/d/a", 3))
        await done(handle.stop())
        with self.assertRaises(NotFoundException):
            await self.watch("absent")

    async def test_charts_and_metrics(self) -> None:
        await done(self.files.write("f", "x" * 5000))
        (sample,) = await done(self.sandbox.get_metrics())
        self.assertEqual((sample.disk_used, sample.mem_used), (8192, 0))
        code = "import matplotlib.pyplot as plt\nplt.plot([2, 5], [1, 3])\nplt.show()"
        (figure,) = (await done(self.sandbox.run_code(code))).results
        self.assertEqual(figure.chart.elements[0].points, [(2, 1), (5, 3)])


class Async(Sync):
    client = AsyncSandbox

    async def watch(self, path: str) -> tuple[Any, Callable[[], list[Any]]]:
        events: list[Any] = []
        return await self.files.watch_dir(path, events.append, recursive=True, include_entry=True), lambda: events

    async def screen_of(self, pid: int, keys: bytes) -> bytes:
        screen = bytearray()
        handle = await self.sandbox.pty.connect(pid, on_data=screen.extend)
        await self.sandbox.pty.send_stdin(pid, keys)
        await handle.wait()
        return bytes(screen)

    async def create_terminal(self) -> Any:
        return await self.sandbox.pty.create(PtySize(rows=24, cols=80), on_data=lambda _: None)
