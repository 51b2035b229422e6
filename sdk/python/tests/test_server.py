"""Against the real server that SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY name."""

import asyncio
import io
import json
import os
import secrets
import tempfile
import unittest
from datetime import datetime
from pathlib import Path
from unittest import mock

import sealbox

NAME = "a b/100% é?#.txt"
SLEEP = "import time; time.sleep(600)"


class Sync(unittest.TestCase):
    def setUp(self):
        self.client = sealbox.Client(subject="zoë")
        self.addCleanup(self.client.close)

    def test_one_shot(self):
        parts, displays = [], []
        result = self.client.run(
            "import os, sys\nsys.stdout.buffer.write(sys.stdin.buffer.read())\n"
            "open('out', 'wb').write(open('d/in', 'rb').read())\ndisplay(os.environ['A'])\nsys.argv[1:]",
            stdin=b"a\xff",
            files={"./d/in": b"\xfe", "empty": ""},
            env={"A": "é"},
            args=["-v"],
            timeout=20.5,
            on_stdout=parts.append,
            on_display=displays.append,
        )
        self.assertEqual((result.stdout_bytes, "".join(parts), result.text), (b"a\xff", "a\ufffd", "['-v']"))
        self.assertEqual([(file.path, file.content) for file in result.files], [("out", b"\xfe")])
        self.assertEqual(displays, result.displays)
        self.assertEqual(result.receipt.requested["subject"], "zoë")
        self.assertEqual(self.client.execution_receipt(result.id), result.receipt)

    def test_install(self):
        with self.client.create_sandbox(network={"allow": ["@pypi"]}) as sandbox:
            with self.assertRaisesRegex(sealbox.InstallError, "@npm"):
                sandbox.install("crumb", manager="npm")
            with self.assertRaisesRegex(sealbox.InstallError, "No matching distribution found for absent"):
                sandbox.install("absent", timeout=300)
            sandbox.install("crumb>=1", timeout=300)
            self.assertEqual(sandbox.run("import crumb; print(crumb.N)").stdout, "11\n")

    def test_network(self):
        code = "import urllib.request as u\nu.urlopen('http://echo.test').read()\nu.urlopen('http://other.test')"
        network = {"allow": ["echo.test"]}
        result = self.client.run(code, network=network, nonce="n")
        self.assertEqual([(c.host, c.allowed) for c in result.network], [("echo.test", True), ("other.test", False)])
        self.assertFalse(result.receipt.fresh)
        key = os.environ["SEALBOX_PUBLIC_KEY"]
        for document, asked in ((result.json, {}), (result.json.replace("other.test", "echo.test"), network)):
            with self.assertRaises(sealbox.VerificationError):
                sealbox.verify(document, key, request={"code": code, "nonce": "n", "network": asked})
        with self.assertRaisesRegex(sealbox.VerificationError, "network"):
            sealbox.verify(result.json, key, request={"code": code, "nonce": "n", "network": {"allow": ["a.test"]}})
        with self.client.create_sandbox(state="memory", network=network) as sandbox:
            self.assertEqual(sandbox.exec(["python3", "-c", code]).network[0].port, 80)

    def test_what_the_code_does_is_a_status(self):
        self.assertEqual(self.client.run("{}['a']").error.name, "KeyError")
        self.assertEqual(self.client.run(SLEEP, timeout=0.1).status, "timeout")
        self.assertEqual(self.client.run(SLEEP, on_started=self.client.cancel).status, "cancelled")
        self.assertEqual(self.client.run(b"exit 3", language="bash").exit_code, 3)

    def test_idempotency(self):
        key = secrets.token_hex()
        self.assertEqual(self.client.run("1", idempotency_key=key).id, self.client.run("1", idempotency_key=key).id)

    def test_sandbox(self):
        with self.client.create_sandbox(state="memory") as sandbox:
            sandbox.write(NAME, io.BytesIO(b"3"))
            sandbox.run(f"n = int(open({NAME!r}).read())")
            result = sandbox.run("print(n + 1, file=open('out', 'w'), flush=True)")
            kinds = [receipt.kind for receipt in self.client.history(result.receipt)]
            self.assertEqual(kinds, ["file_change", "execution", "execution"])
            self.assertEqual(sandbox.read("out"), b"4\n")
            sandbox.remove("out")
            self.assertEqual([file["path"] for file in sandbox.files()], [NAME])
            before = sandbox.info()["expires_at"]
            sandbox.set_ttl(20000)
            self.assertGreater(next(self.client.sandboxes())["expires_at"], before)
            self.assertRaises(ValueError, sandbox.read, "../../keys")
            self.assertRaisesRegex(sealbox.Problem, "not_found", sandbox.read, "out")
        self.assertRaisesRegex(sealbox.Problem, "not_found", sandbox.run, "n")

    def test_settings_of_a_sandbox(self):
        metadata = {"job id": "7&8"}
        with self.client.create_sandbox(), self.client.create_sandbox(env={"A": "é"}, metadata=metadata) as sandbox:
            found = [(info["id"], info["metadata"]) for info in self.client.sandboxes(metadata=metadata)]
            self.assertEqual(found, [(sandbox.id, metadata)])
            result = sandbox.run("echo $A $PWD; mkfifo /workspace/pipe", language="bash", cwd=Path("/tmp"))
            self.assertEqual((result.stdout, [lost.path for lost in result.not_kept]), ("é /tmp\n", ["pipe"]))
            self.assertTrue(self.client.sandbox(sandbox.id).run("1").ok)
            sandbox._env["A"] = "e"
            self.assertRaisesRegex(sealbox.VerificationError, "sandbox_env", sandbox.run, "1")

    def test_saved_variables(self):
        with self.client.create_sandbox(state="variables") as sandbox:
            first, second = sandbox.run("x = 1; numbers = (n for n in [])"), sandbox.run("x")
        self.assertEqual([lost.name for lost in first.variables_lost], ["numbers"])
        self.assertEqual((first.inherited, second.inherited, second.text), (False, True, "1"))
        with self.client.create_sandbox(state="memory") as notebook:
            shared = notebook.run("1")
        key = os.environ["SEALBOX_PUBLIC_KEY"]
        sealbox.verify(first.json, key, self_contained=True)
        for result in (second, shared):
            with self.assertRaisesRegex(sealbox.VerificationError, "self_contained"):
                sealbox.verify(result.json, key, self_contained=True)
        for result, name in ((second, "inherited"), (first, "variables_lost")):
            hidden = json.dumps({field: value for field, value in json.loads(result.json).items() if field != name})
            self.assertRaisesRegex(sealbox.VerificationError, name, sealbox.verify, hidden, key)

    def test_pause_fork_and_snapshot(self):
        with self.client.create_sandbox(state="memory", env={"A": "a"}) as parent:
            before = parent.run("x = 1").receipt
            self.assertEqual((parent.pause()["status"], parent.resume()["status"]), ("paused", "running"))
            forks, snapshot = parent.fork(2), parent.snapshot(metadata={"step": "1"})
            after = parent.run("x = 2").receipt
        for copy in (*forks, self.client.create_sandbox(snapshot=snapshot["id"], env={"B": "b"})):
            with copy:
                result = copy.run("x")
            self.assertEqual((result.text, result.restored), ("1", True))
            history = self.client.history(result.receipt)
            self.assertEqual((history[0], history[-2].kind), (before, "forked"))
            self.assertRaises(sealbox.VerificationError, sealbox.check_chain, [after, *history[-2:]])
        self.assertEqual(list(self.client.snapshots(metadata={"step": "1"})), [self.client.snapshot(snapshot["id"])])
        self.client.delete_snapshot(snapshot["id"])
        self.assertEqual(list(self.client.snapshots()), [])

    def test_receipts_activity_and_usage(self):
        with sealbox.Client(subject="reports") as client, client.create_sandbox() as sandbox:
            made = [client.run("1").receipt, sandbox.run("2").receipt]
            self.assertEqual(list(client.receipts(since=datetime(2020, 1, 1))), made)
            self.assertEqual(list(client.receipts(until=datetime(2020, 1, 1))), [])
            self.assertEqual([each["id"] for each in client.activity()["activity"]], [sandbox.id])
            self.assertEqual([each["calls"] for each in client.usage()["usage"]], [2])

    def test_outputs(self):
        outputs = self.client.run("print('a', flush=True); display(1); print('b')").outputs()
        self.assertEqual([o.text or o.display for o in outputs], ["a\n", {"text/plain": "1"}, "b\n"])

    def test_paths_and_local_files(self):
        with tempfile.TemporaryDirectory() as folder, self.client.create_sandbox() as sandbox:
            local = Path(folder, "local")
            local.write_text("#!/bin/sh\necho é\n")
            sandbox.write(Path("/tmp/d/tool"), "old", mode=0o750)
            sandbox.write("/tmp/d/tool", local)
            with local.open() as text, local.open("rb") as rest:
                sandbox.write(b"/tmp/d/\xff", text)
                rest.readline()
                files = {Path("a"): local, "//tmp/b": rest}
                result = sandbox.run("/tmp/d/tool; cat - a /tmp/b | wc -l", language="bash", files=files, stdin=local)
            self.assertEqual(result.stdout, "é\n5\n")
            listed = [(entry["path"], entry["mode"]) for entry in sandbox.files("/tmp/d", all=True)]
            self.assertEqual(listed, [("/tmp/d/tool", "750"), ("/tmp/d/%FF", "644")])

            sandbox.download(b"/tmp/d/\xff", opened := io.BytesIO())
            self.assertEqual(opened.getvalue(), local.read_bytes())
            local.chmod(0o600)
            sandbox.download("/tmp/b", local)
            self.assertRaisesRegex(sealbox.Problem, "not_found", sandbox.download, "absent", local)
            self.assertEqual((local.read_text(), local.stat().st_mode & 0o777), ("echo é\n", 0o600))
            self.assertEqual(os.listdir(folder), ["local"])
            self.assertRaises(FileNotFoundError, sandbox.write, "a", Path(folder, "absent"))
            self.assertEqual(sandbox.read("/workspace/a"), opened.getvalue())
            self.assertRaisesRegex(ValueError, "0o755", sandbox.write, "a", "", mode=755)

    def test_errors(self):
        self.assertRaisesRegex(TypeError, "timeuot", self.client.run, "1", timeuot=1)
        with sealbox.Client(token="wrong") as stranger:
            self.assertRaisesRegex(sealbox.Problem, "unauthenticated", stranger.environments)
        with mock.patch.dict(os.environ, SEALBOX_PUBLIC_KEY=""):
            self.assertRaisesRegex(ValueError, "sealbox key public", sealbox.Client)


class Async(unittest.IsolatedAsyncioTestCase):
    async def test_install(self):
        async with sealbox.AsyncClient() as client, await client.create_sandbox(network={"allow": ["@pypi"]}) as box:
            with self.assertRaisesRegex(sealbox.InstallError, "@npm"):
                await box.install("crumb", manager="npm")
            self.assertIn("installed crumb", (await box.install("crumb", timeout=300)).stdout)

    async def test_many_at_once(self):
        async with sealbox.AsyncClient() as client:
            results = await asyncio.gather(*(client.run(f"{n} * 2") for n in range(20)))
        self.assertEqual([result.text for result in results], [str(n * 2) for n in range(20)])

    async def test_sandbox_and_cancelling(self):
        async with sealbox.AsyncClient() as client, await client.create_sandbox() as sandbox:
            await sandbox.write(NAME, "é")
            started = asyncio.Event()
            call = asyncio.create_task(sandbox.run(SLEEP, timeout=600, on_started=lambda _: started.set()))
            await started.wait()
            call.cancel()
            result = await asyncio.wait_for(sandbox.run(f"open({NAME!r}).read()"), 120)
            self.assertEqual(result.text, "'é'")
            self.assertEqual((await client.history(result.receipt))[1].observed["status"], "cancelled")
            self.assertEqual(b"".join([part async for part in sandbox.stream(NAME)]), await sandbox.read(NAME))
            self.assertEqual([file["path"] async for file in sandbox.files()], [NAME])

    async def test_local_files(self):
        async with sealbox.AsyncClient() as client, await client.create_sandbox(metadata={"a": "b"}) as sandbox:
            await sandbox.write("/tmp/a", Path(__file__), mode=0o600)
            await sandbox.write("b", io.BytesIO(b"open"))
            with tempfile.TemporaryDirectory() as folder:
                await sandbox.download("/tmp/a", Path(folder, "a"))
                self.assertEqual(Path(folder, "a").read_bytes(), Path(__file__).read_bytes())
            self.assertEqual(await sandbox.read("b"), b"open")
            self.assertEqual([entry["mode"] async for entry in sandbox.files("/tmp", all=True)], ["600"])
            self.assertEqual([info["id"] async for info in client.sandboxes(metadata={"a": "b"})], [sandbox.id])

    async def test_pause_fork_and_snapshot(self):
        async with sealbox.AsyncClient() as client, await client.create_sandbox(state="variables") as parent:
            first = await parent.run("x = 1")
            statuses = (await parent.pause())["status"], (await parent.resume())["status"]
            self.assertEqual(statuses, ("paused", "running"))
            snapshot = await parent.snapshot(ttl_seconds=600)
            for copy in (*await parent.fork(), await client.create_sandbox(snapshot=snapshot["id"])):
                async with copy:
                    result = await copy.run("x")
                self.assertEqual((result.text, (await client.history(result.receipt))[0]), ("1", first.receipt))
            self.assertEqual([info async for info in client.snapshots()], [await client.snapshot(snapshot["id"])])
            await client.delete_snapshot(snapshot["id"])
            self.assertEqual([info async for info in client.snapshots()], [])

    async def test_receipts_activity_and_usage(self):
        async with sealbox.AsyncClient(subject="async reports") as client:
            made = (await client.run("1")).receipt
            self.assertEqual([receipt async for receipt in client.receipts()], [made])
            self.assertEqual((await client.activity())["activity"], [])
            self.assertEqual((await client.usage())["usage"][0]["calls"], 1)

    def test_the_same_methods(self):
        for pair in ((sealbox.Client, sealbox.AsyncClient), (sealbox.Sandbox, sealbox.AsyncSandbox)):
            self.assertEqual(*({name for name in dir(kind) if name[0] != "_"} for kind in pair))
