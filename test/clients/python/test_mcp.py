"""MCP's own Python client, over HTTP and on stdio, in the newest protocol and with the older handshake."""

import asyncio
import base64
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client.oauth import AuthorizationRequiredError, BearerAuth

URL, BINARY, KEY = os.environ["TEST_URL"], os.environ["TEST_BINARY"], os.environ["TEST_KEY"]
TOKEN = json.loads(os.environ["TEST_TOKENS"])["plain"]
assert URL.startswith("http://127.0.0.1:")


def over_http(mode: str = "auto", token: str = TOKEN) -> Client:
    return Client(f"{URL}/mcp", auth=BearerAuth(token), mode=mode)


def on_stdio(mode: str, *flags: str) -> Client:
    env = {"SEALBOX_HOME": os.environ["TEST_HOME"], "SEALBOX_TOKEN": TOKEN}
    return Client(StdioServerParameters(command=BINARY, args=["mcp", *flags], env=env), mode=mode)


async def run(client: Client, code: str, **more: Any) -> Any:
    return await client.call_tool("execute_code", {"code": code, **more})


class MCP(unittest.IsolatedAsyncioTestCase):
    async def converse(self, client: Client) -> None:
        """The client holds each result against its tool's schema."""
        self.assertIn("run_command", [tool.name for tool in (await client.list_tools()).tools])
        made = {"sandbox_id": (await client.call_tool("create_sandbox")).structured_content["sandbox_id"]}
        await client.call_tool("write_file", {"path": "a", "content": "é", **made})
        await run(client, "x = open('a').read()", **made)
        self.assertEqual((await run(client, "print(x)", **made)).content[0].text, "é\n")
        self.assertIn("é", (await client.call_tool("run_command", {"command": "cat a", **made})).content[0].text)
        failed = await run(client, "1 / 0", **made)
        self.assertTrue(failed.is_error and "ZeroDivisionError" in failed.content[0].text)

        await run(client, "const n = 6", language="javascript", **made)
        script = await run(client, "console.log(n * 7)", language="javascript", nonce="n-1", **made)
        self.assertEqual(script.content[0].text, "42\n")
        with tempfile.NamedTemporaryFile("w") as saved:
            print(script.model_dump_json(by_alias=True, exclude_none=True), file=saved, flush=True)
            subprocess.run([BINARY, "verify", saved.name, "--key", KEY, "--nonce", "n-1"], check=True)
        self.assertFalse((await client.call_tool("delete_sandbox", made)).is_error)

    async def test_each_transport_and_protocol(self) -> None:
        own, remote = ["--python", os.environ["TEST_PYTHON"]], ["--server", URL, "--key", KEY]
        for mode in ("auto", "legacy"):
            clients = {"HTTP": over_http(mode), "stdio": on_stdio(mode, *own), "relayed": on_stdio(mode, *remote)}
            for name, client in clients.items():
                with self.subTest(name, mode=mode):
                    async with client:
                        await self.converse(client)

    async def test_a_figure_and_a_javascript_one_shot(self) -> None:
        async with over_http() as client:
            _, image = (await run(client, "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()")).content
            self.assertEqual(base64.b64decode(image.data)[1:4], b"PNG")
            failed = await run(client, "null.x", language="javascript")
            self.assertTrue(failed.is_error and "TypeError" in failed.content[0].text)

    async def test_a_cancelled_call_frees_its_sandbox(self) -> None:
        for name, client in {"HTTP": over_http(), "stdio": on_stdio("auto", "--server", URL, "--key", KEY)}.items():
            with self.subTest(name):
                async with client:
                    made = {"sandbox_id": (await client.call_tool("create_sandbox")).structured_content["sandbox_id"]}
                    code = "open('began', 'w').close(); import time; time.sleep(600)"
                    call = asyncio.create_task(run(client, code, timeout_seconds=600, **made))
                    while (await client.call_tool("read_file", {"path": "began", **made})).is_error:
                        await asyncio.sleep(0.02)
                    call.cancel()
                    after = await asyncio.wait_for(run(client, "print('free')", **made), 120)
                    self.assertEqual(after.content[0].text, "free\n")
                    await client.call_tool("delete_sandbox", made)

    async def test_a_shared_folder(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in").write_text("hi")
            async with on_stdio("auto", "--server", URL, "--key", KEY, "--workspace", folder) as client:
                await run(client, "open('out', 'w').write(open('in').read() + '!')")
            self.assertEqual(Path(folder, "out").read_text(), "hi!")

    async def test_a_wrong_token(self) -> None:
        with self.assertRaises(AuthorizationRequiredError):
            async with over_http(token="e2b_00"):
                pass
