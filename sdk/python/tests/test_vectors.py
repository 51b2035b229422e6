"""The specification's vectors, and a server that lies. `go test ./test/cli` runs these on the built package."""

import dataclasses
import hashlib
import json
import tempfile
import unittest
from pathlib import Path

import httpx
import sealbox
from sealbox._json import canonical, parse

V = json.loads((Path(__file__).parents[3] / "receipt/testdata/vectors.json").read_text())
KEYS = sealbox.Keys(V["keys"])
PLAIN = V["documents"]["plain"]


def refused_field(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except sealbox.VerificationError as error:
        return error.field
    return None


def answering(body, content_type="application/json", status=200):
    def respond(request):
        pieces = [body.encode()[i : i + 7] for i in range(0, len(body.encode()), 7)]
        return httpx.Response(status, headers={"Content-Type": content_type, "Retry-After": "3"}, content=iter(pieces))

    http = httpx.Client(transport=httpx.MockTransport(respond))
    return sealbox.Client("http://127.0.0.1:1", token="t", key=KEYS, http=http)


class Vectors(unittest.TestCase):
    def test_digests(self):
        for case in V["digests"]:
            got = canonical(parse(case["json"]))
            self.assertEqual((got.decode(), hashlib.sha256(got).hexdigest()), (case["bytes"], case["sha256"]))

    def test_results(self):
        for case in V["results"]:
            with self.subTest(case["name"]):
                document = V["documents"][case["document"]].replace(*case.get("replace", ["", ""]), 1)
                if "id" in case:
                    self.assertEqual(sealbox.verify(document, KEYS).receipt.id, case["id"])
                else:
                    self.assertEqual(refused_field(sealbox.verify, document, KEYS), case["field"])

    def test_requests(self):
        for case in V["requests"]:
            with self.subTest(case["name"]):
                demands = {name: case.get(name) for name in ("request", "sandbox", "subject")}
                field = refused_field(sealbox.verify, V["documents"][case["document"]], KEYS, **demands)
                self.assertEqual(field, case.get("field"))

    def test_chains(self):
        for case in V["chains"]:
            chain = [sealbox.open_receipt(V["receipts"][name], KEYS) for name in case["receipts"]]
            self.assertEqual(refused_field(sealbox.check_chain, chain), None if case["unbroken"] else "chain", case)

    def test_files_as_people_save_them(self):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            with self.subTest(encoding), tempfile.NamedTemporaryFile() as key:
                Path(key.name).write_bytes(V["keys"].replace("\n", "\r\n").encode(encoding))
                document = json.dumps(json.loads(V["documents"]["rich"]), indent=2, ensure_ascii=False)
                self.assertEqual(sealbox.verify(document.encode(encoding), key.name).text, "42")
        self.assertTrue(sealbox.verify("\ufeff" + PLAIN, V["keys"].replace("\n", "\\n")).ok)

    def test_outputs_keep_a_character_whole(self):
        order = [{"type": "stdout", "bytes": 2}, {"type": "display"}, {"type": "stderr", "bytes": 1}]
        parts = {"stdout_bytes": "aéb".encode(), "stderr_bytes": b"\xc3", "displays": [{}], "order": order}
        outputs = dataclasses.replace(sealbox.verify(PLAIN, KEYS), **parts).outputs()
        self.assertEqual(" ".join(f"{o.type}:{o.text}" for o in outputs), "stdout:a display: stderr:\ufffd stdout:éb")

    def test_a_notebook_shows_text_and_images_but_no_markup_of_the_guest(self):
        page = sealbox.verify(V["documents"]["rich"], KEYS)._repr_html_()
        for part in ("é😀&lt;", '<img src="data:image/png;base64,iVBORw0KGgo=">', "Traceback", "out/a.csv", "fresh"):
            self.assertIn(part, page)
        self.assertNotIn("<b>", page)


class LyingServer(unittest.TestCase):
    def test_a_replay(self):
        self.assertEqual(answering(PLAIN).run("print(1+1)", nonce="n-1").stdout, "2\n")
        self.assertEqual(refused_field(answering(PLAIN).run, "print(1+1)"), "nonce")

    def test_another_cwd(self):
        self.assertEqual(refused_field(answering(PLAIN).run, "print(1+1)", nonce="n-1", cwd="src"), "cwd")

    def test_streams(self):
        def run(stream):
            parts = []
            answering(stream, "text/event-stream").run("print(1+1)", nonce="n-1", on_stdout=parts.append)
            return parts

        result = f"event: result\ndata: {PLAIN}\n\n"
        self.assertEqual(run(': hi\r\n\r\nevent: stdout\r\ndata: {"text":"2"}\r\n\r\n' + result), ["2", "\n"])
        self.assertEqual(refused_field(run, 'event: stdout\ndata: {"text":"3"}\n\n' + result), "stdout")
        self.assertRaises(sealbox.TransportError, run, result[:-9])

    def test_another_receipt(self):
        client = answering(V["receipts"]["plain"])
        self.assertEqual(refused_field(client.receipt, "0" * 64), "receipt")
        self.assertEqual(refused_field(client.execution_receipt, "e2"), "receipt")

    def test_problems(self):
        with self.assertRaises(sealbox.Problem) as caught:
            answering('{"code":"busy","status":429,"title":"Busy"}', status=429).run("1")
        self.assertEqual((caught.exception.code, caught.exception.retry_after), ("busy", 3))
        with self.assertRaisesRegex(sealbox.Problem, "not from a sealbox server"):
            answering("<html>", "text/html", 502).run("1")
