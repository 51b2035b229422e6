"""allow_out and header rules, with E2B's own client. The host echo.test answers with its header X-Key."""

import unittest

from e2b import CommandExitException, Sandbox

RULES = {"echo.test": [{"transform": {"headers": {"X-Key": "hidden"}}}]}


def fetch(sandbox: Sandbox, host: str = "echo.test") -> str:
    try:
        return sandbox.commands.run(f"curl -s http://{host}/").stdout
    except CommandExitException as failed:
        return failed.stderr


class Network(unittest.TestCase):
    def test_allowed_hosts_and_headers(self) -> None:
        sandbox = Sandbox.create(network={"allow_out": ["echo.test"], "deny_out": ["0.0.0.0/0"], "rules": RULES})
        self.addCleanup(sandbox.kill)
        self.assertEqual(fetch(sandbox), "key=hidden")
        self.assertEqual(fetch(sandbox, "other.test"), '[sealbox] Network: "other.test" is not an allowed host.\n')
        info = sandbox.get_info()
        self.assertEqual(info.network["allow_out"], ["echo.test"])
        self.assertNotIn("hidden", repr(info))

        # A fork and a snapshot have the hosts, and no header's value.
        (fork,) = sandbox.fork()
        self.addCleanup(fork.kill)
        self.assertEqual(fetch(fork), "key=")
        snapshot = sandbox.create_snapshot().snapshot_id
        self.addCleanup(Sandbox.delete_snapshot, snapshot)
        for options, page in (({}, "key="), ({"allow_internet_access": False}, "")):
            copy = Sandbox.create(snapshot, **options)
            self.addCleanup(copy.kill)
            self.assertEqual(fetch(copy), page)

    def test_nothing_is_open_unasked(self) -> None:
        sandbox = Sandbox.create(network={"rules": RULES})
        self.addCleanup(sandbox.kill)
        self.assertEqual(fetch(sandbox), "")
        with self.assertRaisesRegex(Exception, "more than the server or the token allows"):
            Sandbox.create(network={"allow_out": ["other.test"]})
