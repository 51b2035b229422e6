"""sealbox.local(), from an installed package. wheel_linux_test.go runs this in a venv."""

import asyncio
import ctypes
import glob
import http.server
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import sealbox

# Orphans then stay below this process, where they can be counted.
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

BUSY_CALLER = """
import os, sys, sealbox
with sealbox.local() as client:
    client.create_sandbox(state="memory").start("sleep 600")
    if "fork" in sys.argv and os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    client.run("print(flush=True); import time; time.sleep(600)", timeout=600, on_stdout=lambda _: print(flush=True))
"""


def children(pid):
    found = []
    for status in glob.glob("/proc/[0-9]*/stat"):
        with suppress(OSError):
            state, parent = Path(status).read_text().rpartition(")")[2].split()[:2]
            if int(parent) == pid and state != "Z":
                found.append(int(status.split("/")[2]))
    return found


def server_below(pid):
    [server] = [child for child in children(pid) if b"\0local\0" in Path(f"/proc/{child}/cmdline").read_bytes()]
    return server


def cgroups_of(server):
    return glob.glob(f"/sys/fs/cgroup/**/sealbox-boxes-{server}-*", recursive=True)


def eventually(check):
    deadline = time.monotonic() + 60
    while not check() and time.monotonic() < deadline:
        time.sleep(0.02)


class Local(unittest.TestCase):
    def setUp(self):
        self.folder, self.tmp = Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.addCleanup(shutil.rmtree, self.tmp)
        self.set_env(TMPDIR=str(self.tmp), HOME=str(self.tmp))
        self.cgroups = []

    def tearDown(self):
        self.assertEqual(self.left(), [])

    def set_env(self, **variables):
        patch = mock.patch.dict(os.environ, variables)
        patch.start()
        self.addCleanup(patch.stop)

    def left(self):
        return [*children(os.getpid()), *self.tmp.iterdir(), *filter(os.path.exists, self.cgroups)]

    def busy_caller(self, *args):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        caller = subprocess.Popen([sys.executable, "-c", BUSY_CALLER, *args], start_new_session=True, **pipes)
        self.addCleanup(caller.communicate)
        self.assertEqual(caller.stdout.readline(), b"\n")
        self.cgroups = cgroups_of(server_below(caller.pid))
        return caller

    def test_guests_get_the_packages_and_none_of_the_secrets(self):
        secret = Path(sys.prefix, ".env")
        secret.write_text("KEY=1")
        self.addCleanup(secret.unlink)
        self.set_env(API_KEY="1", PATH="/usr/bin:/bin")
        with sealbox.local(subject="zoë") as client:
            [home] = self.tmp.iterdir()
            self.cgroups = cgroups_of(server_below(os.getpid()))
            code = "import os, sys, sealbox\nprint(sealbox.__file__, 'API_KEY' in os.environ)\n"
            result = client.run(code + "any(map(os.path.exists, sys.argv[1:]))", args=[str(secret), str(home)])
            self.assertEqual((result.stdout, result.text), (f"{sealbox.__file__} False\n", "False"), result.stderr)
            self.assertEqual((result.receipt.fresh, result.receipt.requested["subject"]), (True, "zoë"))
            self.assertEqual(home.stat().st_mode & 0o777, 0o700)
            self.assertEqual(bool(self.cgroups), "memory_cgroup" in str(result.receipt.observed))
            self.assertRaises(sealbox.Problem, client.run, "1", network={"allow": ["allowed.test"]})

    def test_the_settings_of_another_server_and_a_proxy_are_ignored(self):
        nowhere = "http://127.0.0.1:1"
        self.set_env(SEALBOX_URL=nowhere, HTTP_PROXY=nowhere, ALL_PROXY=nowhere, SEALBOX_ALLOW="allowed.test")
        self.set_env(SEALBOX_HOME=str(self.folder), SEALBOX_DATABASE=str(self.folder / "db"))
        with sealbox.local() as client:
            self.assertEqual(client.run("1 + 1").text, "2")
            self.assertRaises(sealbox.Problem, client.run, "1", network={"allow": ["allowed.test"]})
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_two_at_once_from_threads_that_end(self):
        with ThreadPoolExecutor() as threads:
            started = [threads.submit(sealbox.local) for _ in range(2)]
        with started[0].result() as one, started[1].result() as two:
            self.assertEqual((one.run("1").text, two.run("2").text), ("1", "2"))
            url, token, key = one.env.values()
            self.assertTrue(url.startswith("http://127.0.0.1:"))
            with sealbox.Client(url, token=two.env["SEALBOX_TOKEN"], key=key) as stranger:
                self.assertRaises(sealbox.Problem, stranger.run, "1")
            with sealbox.Client(url, token=token, key=two.env["SEALBOX_PUBLIC_KEY"]) as misled:
                self.assertRaises(sealbox.VerificationError, misled.run, "1")
            one.close()
            self.assertEqual(two.run("3").text, "3")

    def test_a_home_keeps_variables_and_the_key_but_not_the_token(self):
        with sealbox.local(home=self.folder) as first:
            sandbox = first.create_sandbox(state="memory")
            receipt = sandbox.run("kept = 7").receipt
        with sealbox.local(home=self.folder) as second:
            self.assertEqual(second.sandbox(sandbox.id).run("kept").text, "7")
            self.assertEqual(second.receipt(receipt.id).id, receipt.id)
            url, _, key = second.env.values()
            with sealbox.Client(url, token=first.env["SEALBOX_TOKEN"], key=key) as earlier:
                self.assertRaises(sealbox.Problem, earlier.run, "1")

    def test_allowed_hosts_and_other_settings(self):
        class Quiet(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response_only(204)
                self.end_headers()

        with http.server.HTTPServer(("127.0.0.1", 0), Quiet) as site:
            threading.Thread(target=site.handle_request, daemon=True).start()
            settings = {"resolve": [f"allowed.test:80=127.0.0.1:{site.server_port}"], "max_timeout": "40s"}
            with sealbox.local(allow=["allowed.test"], settings=settings) as client:
                code = "import urllib.request as u; u.urlopen('http://allowed.test').status"
                self.assertEqual(client.run(code, network={"allow": ["allowed.test"]}).text, "204")
                self.assertRaises(sealbox.Problem, client.run, "1", timeout=41)

    def test_a_killed_caller_whose_fork_lives_on(self):
        caller = self.busy_caller("fork")
        [fork] = set(children(caller.pid)) - {server_below(caller.pid)}
        caller.kill()
        eventually(lambda: self.left() == [fork])
        self.assertEqual(self.left(), [fork])
        caller.communicate()
        eventually(lambda: not self.left())

    def test_a_killed_process_group(self):
        os.killpg(self.busy_caller().pid, signal.SIGKILL)
        eventually(lambda: not self.left())

    def test_ctrl_c(self):
        caller = self.busy_caller()
        os.killpg(caller.pid, signal.SIGINT)
        self.assertIn(b"KeyboardInterrupt", caller.communicate()[1])

    def test_a_caught_ctrl_c_and_a_forks_exit_leave_it_running_until_the_end(self):
        code = """
import os, signal, sys, sealbox
client = sealbox.local()
signal.signal(signal.SIGINT, lambda *_: None)
os.killpg(0, signal.SIGINT)
if os.fork() == 0:
    sys.exit()
os.wait()
print(client.run("import time; time.sleep(0.3); 7").text)"""
        self.assertEqual(subprocess.check_output([sys.executable, "-c", code], start_new_session=True), b"7\n")

    def test_a_killed_server(self):
        with sealbox.local() as client:
            server = server_below(os.getpid())
            self.cgroups = cgroups_of(server)
            os.kill(server, signal.SIGKILL)
            self.assertRaises(sealbox.TransportError, client.run, "1")
        eventually(lambda: not self.left())

    def test_async_and_cancelled_while_it_starts(self):
        async def use():
            async with sealbox.async_local() as client:
                return (await client.run("1 + 1")).text

        async def main():
            whole, cancelled = asyncio.create_task(use()), asyncio.create_task(use())
            while len(list(self.tmp.iterdir())) < 2 and not cancelled.done():
                await asyncio.sleep(0.001)
            cancelled.cancel()
            self.assertEqual(await whole, "2")
            await asyncio.wait([cancelled])
            self.assertTrue(cancelled.cancelled())

        asyncio.run(main())

    def test_what_keeps_it_from_starting_is_named(self):
        self.set_env(PATH=str(self.folder))
        for options, reason in [
            ({"backend": "gvisor"}, "^no runsc on PATH: install gVisor"),
            ({"python": "/nonexistent"}, "no Python at"),
            ({"allow": ["a/b"]}, "a/b"),
            ({"settings": {"no_such": 1}}, "unknown flag: --no-such"),
            ({"binary": "/nonexistent"}, "cannot run /nonexistent: No such file"),
        ]:
            with self.subTest(options), self.assertRaisesRegex(sealbox.StartError, reason):
                sealbox.local(**options)
        with mock.patch("sys.platform", "darwin"), self.assertRaisesRegex(sealbox.StartError, "need Linux"):
            sealbox.local()
        self.assertRaisesRegex(TypeError, "no option 'alow'", sealbox.local, alow=[])
        self.set_env(SEALBOX_BACKEND="gvisor")
        self.assertRaisesRegex(sealbox.StartError, "no runsc", sealbox.local)

    def test_refused_user_namespaces(self):
        refusing = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" -c "import sealbox; sealbox.local()"'
        command = ["unshare", "--map-root-user", "sh", "-c", refusing, sys.executable]
        said = subprocess.run(command, capture_output=True, text=True).stderr
        self.assertRegex(said, "StartError: a test execution failed: user namespaces are forbidden.*doctor --fix")


if __name__ == "__main__":
    unittest.main()
