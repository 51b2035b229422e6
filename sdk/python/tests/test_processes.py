"""Processes, ports and watching, against the real server. Each test runs with both clients."""

import asyncio
import contextlib
import inspect
import json
import os
import signal
import threading
import time
import unittest

import httpx
import sealbox

SLOW = "sleep 0.2; "  # so that it outlasts the request that starts it


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def every(items):
    return [item async for item in items] if hasattr(items, "__anext__") else list(items)


async def until(logs, text):
    seen = ""
    while text not in seen:
        seen += await anext(logs) if hasattr(logs, "__anext__") else next(logs)
    await done(logs.aclose() if hasattr(logs, "aclose") else logs.close())


class Sync(unittest.IsolatedAsyncioTestCase):
    def connect(self, **options):
        return sealbox.Client(http=httpx.Client(event_hooks={"request": [self.requests.append]}), **options)

    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        self.requests = []
        self.client = self.connect(subject="zoë")
        limits = {"output_bytes": 100_000}
        self.box = await done(self.client.create_sandbox(state="memory", env={"A": "own"}, limits=limits))

    async def asyncTearDown(self):
        await done(self.box.delete())
        await done(self.client.close())

    async def exec(self, command, **options):
        return await done(self.box.exec(command, **options))

    async def statuses(self):
        return [process["status"] for process in await done(self.box.processes())]

    async def test_exec(self):
        result = await self.exec(["printf", "[%s]", "$A", "", "é"])
        self.assertEqual((result.ok, result.stdout, result.stderr), (True, "[$A][][é]", ""))
        for start in ("", SLOW):
            parts = []
            line = start + r"echo $A $B $PWD; printf '\xff\xc3' >&2; exit 3"
            result = await self.exec(line, cwd="/tmp", env={"B": "given"}, on_stderr=parts.append)
            self.assertEqual((result.ok, result.exit_code, result.stdout), (False, 3, "own given /tmp\n"))
            self.assertEqual((result.stderr_bytes, "".join(parts)), (b"\xff\xc3", "\ufffd\ufffd"))
        self.assertEqual(sealbox.verify_process(result.json, os.environ["SEALBOX_PUBLIC_KEY"]).receipt, result.receipt)
        self.assertEqual((await self.exec(["no-such-program"])).exit_code, 127)
        self.assertEqual((await self.exec("sleep 600", timeout=0.05)).status, "timeout")
        with self.assertRaisesRegex(TypeError, "shell"):
            await self.exec("true", shell=True)

    async def test_a_short_command_takes_one_request(self):
        for _ in range(50):  # on a busy machine even this one may be slow
            self.requests.clear()
            if (await self.exec(["true"])).ok and len(self.requests) == 1:
                return
        self.fail(self.requests)

    async def test_more_than_the_server_holds(self):
        data = os.urandom(3 << 20)
        result = await self.exec("tee >(cat >&2)", stdin=data)
        self.assertTrue(result.stdout_bytes == data == result.stderr_bytes)
        self.assertTrue((await self.exec(["true"], stdin=data)).ok)
        process = self.box.process(result.id)
        with self.assertRaisesRegex(sealbox.Problem, "no longer held"):
            await every(process.logs())
        held = await every(process.logs("stdout", offset=None))
        self.assertEqual((b"".join(log.data for log in held), held[-1].end), (data[-100_000:], len(data)))

    async def test_a_process(self):
        process = await done(self.box.start("trap 'exit 5' TERM; echo up >&2; cat; sleep 600 & wait"))
        await done(process.send("héllo\n", close=True))
        threads = threading.active_count()
        await until(process.logs(), "héllo\n")
        while threading.active_count() > threads:  # a reader that leaves takes its threads with it
            await asyncio.sleep(0.01)
        with self.assertRaises(TimeoutError):
            await done(process.wait(0.01))
        again = self.box.process((await done(self.box.processes()))[0]["id"])
        self.assertEqual("".join(await every(again.logs("stdout", offset=3, follow=False))), "llo\n")
        await done(again.signal(signal.SIGTERM))
        self.assertEqual([(await done(each.wait())).exit_code for each in (process, again)], [5, 5])
        self.assertEqual("".join(log for log in await every(process.logs()) if log.stream == "stderr"), "up\n")

    async def test_a_terminal(self):
        process = await done(self.box.start("stty size; read; stty size; sleep 600", terminal=(90, 20)))
        await until(process.logs(), "20 90\r\n")
        await done(process.resize(132, 43))
        await done(process.send("\r"))
        await until(process.logs(), "43 132\r\n")
        await done(process.kill())
        self.assertEqual((await done(process.wait())).signal, 9)

    async def test_a_failing_callback_kills(self):
        with self.assertRaises(ZeroDivisionError):
            await self.exec("echo; sleep 600", on_stdout=lambda _: 1 / 0)
        self.assertEqual(await self.statuses(), ["killed"])

    async def test_an_interrupt_during_the_start_kills(self):
        def interrupt(request):
            if request.url.path.endswith("/processes") and request.method == "POST":
                time.sleep(0.05)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, signal.default_int_handler))
        self.client._http.event_hooks["request"].append(interrupt)
        with self.assertRaises(KeyboardInterrupt):
            self.box.exec("sleep 600")
        self.assertEqual(await self.statuses(), ["killed"])

    async def test_ports(self):
        await done(self.box.write("a b.json", "[1]"))
        with self.assertRaises(TimeoutError):
            await done(self.box.wait_for_port(3000, 0))
        with self.assertRaisesRegex(sealbox.Problem, "port_unreachable"):
            await done(self.box.fetch(3000))
        await done(self.box.start("python3 -m http.server 3000 --bind 127.0.0.1"))
        await done(self.box.wait_for_port(3000))
        self.assertEqual((await done(self.box.fetch(3000, "/a b.json?x=.."))).json(), [1])
        self.assertEqual((await done(self.box.fetch(3000, method="POST", json={}))).status_code, 501)
        for path in ("../../files", "/x/%2e%2e/..", "..#"):
            with self.assertRaises(ValueError):
                await done(self.box.fetch(3000, path))
        with self.assertWarnsRegex(UserWarning, "--preview-domain"):
            url = await done(self.box.url(3000))
        headers = {"Authorization": "Bearer " + os.environ["SEALBOX_TOKEN"], "Sealbox-Subject": "zoë".encode()}
        self.assertEqual(json.loads(httpx.get(url + "a%20b.json", headers=headers).text), [1])

    async def test_watching(self):
        with self.box.watch(recursive=True) as changes:
            self.box.exec("mkdir d")
            self.assertEqual(next(changes), {"type": "create", "path": "d"})


class Async(Sync):
    def connect(self, **options):
        async def note(request):
            self.requests.append(request)

        return sealbox.AsyncClient(http=httpx.AsyncClient(event_hooks={"request": [note]}), **options)

    async def test_an_interrupt_during_the_start_kills(self):
        self.requests.clear()
        task = asyncio.create_task(self.box.exec("sleep 600"))
        while not self.requests:
            await asyncio.sleep(0)
        task.cancel()
        with self.assertRaises(asyncio.CancelledError):
            await task
        self.assertEqual(await self.statuses(), ["killed"])

    async def test_watching(self):
        async with self.box.watch(recursive=True) as changes:
            await self.box.exec("mkdir d")
            self.assertEqual(await anext(changes), {"type": "create", "path": "d"})

    async def test_a_reader_that_loses_its_cancellation_still_ends(self):
        async def deaf():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(600)
            await asyncio.sleep(600)
            yield

        async def quick():
            yield "first"

        await asyncio.wait_for(until(sealbox._merge.merge_tasks([deaf(), quick()]), "first"), 60)
