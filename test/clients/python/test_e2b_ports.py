"""get_host, with E2B's own client."""

import http.client
import os
import time
import unittest

from e2b import Sandbox

SERVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + self.headers["Host"].encode())
http.server.HTTPServer(("127.0.0.1", 3000), Handler).serve_forever()
"""


def get(host: str, headers: dict[str, str]) -> tuple[int, str]:
    connection = http.client.HTTPConnection(os.environ["TEST_URL"].removeprefix("http://"))
    try:
        connection.request("GET", "/", headers={"Host": host, **headers})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


class Ports(unittest.TestCase):
    def test_get_host(self) -> None:
        sandbox = Sandbox.create(network={"mask_request_host": "inside:${PORT}"})
        host, token = sandbox.get_host(3000), {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
        self.assertEqual(host, f"3000-{sandbox.sandbox_id}.sealbox.invalid")
        self.assertEqual(Sandbox.connect(sandbox.sandbox_id).get_host(3000), host)
        sandbox.files.write("server.py", SERVER)
        sandbox.commands.run("python3 server.py", background=True)
        deadline = time.monotonic() + 60
        while get(host, token)[0] == 502 and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertEqual(get(host, token), (200, "inside:3000"))
        self.assertEqual(get(host, {})[0], 403)
        sandbox.kill()
        self.assertEqual(get(host, token)[0], 502)
