import os
import secrets
import time
import unittest
from typing import Any

from e2b import AsyncSandbox, ConnectionConfig, SandboxQuery, SandboxState
from e2b_code_interpreter import Sandbox


def setUpModule() -> None:
    config, url = ConnectionConfig(), os.environ["TEST_URL"]
    assert config.api_url == config.get_sandbox_url("id", "localhost") == url


class Sync(unittest.TestCase):
    def open(self, *template: str, **options: Any) -> Sandbox:
        sandbox = Sandbox.create(*template, **options)
        self.addCleanup(sandbox.kill)
        return sandbox

    def test_pause(self) -> None:
        metadata = {"test": secrets.token_hex()}
        sandbox = self.open(metadata=metadata)
        sandbox.run_code("x = 42")
        sandbox.files.write("f", "1")
        command = sandbox.commands.run("sleep 600", background=True, timeout=0)
        command.disconnect()
        self.assertEqual([sandbox.pause(), sandbox.pause(), sandbox.is_running()], [True, False, False])
        paused = Sandbox.list(SandboxQuery(metadata=metadata, state=[SandboxState.PAUSED])).next_items()
        self.assertEqual([info.sandbox_id for info in paused], [sandbox.sandbox_id])

        again = Sandbox.connect(sandbox.sandbox_id)
        self.assertEqual((again.run_code("x").text, [p.pid for p in again.commands.list()]), ("42", [command.pid]))
        again.pause(mode="filesystem")
        again.connect()
        self.assertEqual((again.run_code("'x' in dir()").text, again.files.read("f")), ("False", "1"))

    def test_lifecycle(self) -> None:
        lifecycle = {"on_timeout": "pause", "auto_resume": True}
        sandbox = self.open(timeout=1, lifecycle=lifecycle)
        self.assertLessEqual(lifecycle.items(), sandbox.get_info().lifecycle.items())
        deadline = time.monotonic() + 60
        while sandbox.get_info().state != SandboxState.PAUSED:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        self.assertEqual((sandbox.commands.run("echo up").stdout, sandbox.is_running()), ("up\n", True))
        with self.assertRaisesRegex(Exception, "pausedRetentionSeconds is not supported"):
            self.open(lifecycle={"on_timeout": "pause", "paused_retention": 3600})

    def test_snapshots_and_forks(self) -> None:
        sandbox = self.open()
        sandbox.run_code("x = 42")
        snapshot = sandbox.create_snapshot(name=f"{secrets.token_hex()}:v1")
        self.assertEqual(sandbox.list_snapshots().next_items(), [snapshot])
        for copy in (self.open(snapshot.snapshot_id), *sandbox.fork(count=2)):
            self.assertEqual(copy.run_code("x").text, "42")
            copy.kill()
        self.assertEqual([Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in range(2)], [True, False])


class Async(unittest.IsolatedAsyncioTestCase):
    async def test_pause_and_fork(self) -> None:
        async with await AsyncSandbox.create() as sandbox:
            await sandbox.files.write("f", "1")
            await sandbox.pause()
            (fork,) = await sandbox.fork()
            async with fork:
                self.assertEqual((await fork.commands.run("cat f")).stdout, "1")
