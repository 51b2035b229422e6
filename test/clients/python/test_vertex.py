import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import agentplatform
import vertexai
from google.genai.errors import ClientError

URL, TOKENS = os.environ["TEST_URL"], json.loads(os.environ["TEST_TOKENS"])
_, *_PARTS = re.split(r"^-- (.*) --\n", (Path(__file__).parent.parent / "tampering.txtar").read_text(), flags=re.M)
TAMPERING = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
VALIDATOR = TAMPERING.pop("validator")
SPEC = {"code_execution_environment": {}}


def connect(package: Any, token: str) -> Any:
    client = package.Client(api_key=TOKENS[token], http_options={"base_url": URL})
    assert client._api_client._http_options.base_url.rstrip("/") == URL
    return client


class Vertex(unittest.TestCase):
    def open(self, token: str = "plain") -> str:
        self.client = connect(agentplatform, token)
        self.engine = self.client.runtimes.create().api_resource.name
        self.sandboxes = self.client.sandboxes
        return self.create(spec=SPEC)

    def create(self, **arguments: Any) -> str:
        return str(self.sandboxes.create(name=self.engine, **arguments).response.name)

    def console(self, name: str, code: str) -> Any:
        return json.loads(self.sandboxes.execute_code(name=name, input_data={"code": code}).outputs[0].data)

    def test_the_model_is_told_what_became_of_its_variables(self) -> None:
        name = self.open()
        well = self.console(name, "x = 1; numbers = (n for n in [])")
        self.assertEqual((well["msg_err"], well["sealbox_result"]["variables_lost"][0]["name"]), ("", "numbers"))
        said = self.console(name, "others = (n for n in []); 1 / 0")["msg_err"]
        self.assertRegex(said, r'\n\[sealbox\] These variables could not be kept: "others" \(.*generator')
        said = self.console(name, "x = 2; import os; os.kill(os.getpid(), 9)")["msg_err"]
        self.assertIn("Variables are as they were before this call.", said)
        self.assertEqual(self.console(name, "print(x)")["msg_out"], "1\n")

        name = self.open("memory")
        self.console(name, "x = 1")
        self.sandboxes.pause(name=name)
        self.assertIn("was restarted", self.console(name, "x = 2; import os; os.kill(os.getpid(), 9)")["msg_err"])
        restored = self.console(name, "print(x)")
        self.assertEqual(restored["msg_out"], "1\n")
        self.assertIn("began with the variables that were last saved", restored["msg_err"])

    def test_files_figures_and_a_receipt(self) -> None:
        name, content = self.open(), bytes(range(256))
        code = "open('é.bin', 'wb').write(open('in', 'rb').read()); import matplotlib.pyplot as p; p.plot([1, 2])"
        given = {"code": code, "files": [{"name": "in", "content": content}]}
        console, copy, figure = self.sandboxes.execute_code(name=name, input_data=given).outputs
        self.assertEqual((copy.metadata.attributes["file_name"].decode(), copy.data), ("é.bin", content))
        self.assertEqual((figure.mime_type, figure.data[1:4]), ("image/png", b"PNG"))
        with tempfile.NamedTemporaryFile(buffering=0) as saved:
            saved.write(console.data)
            verify = [os.environ["TEST_BINARY"], "verify", saved.name, "--key", os.environ["TEST_KEY"]]
            subprocess.run(verify, check=True)

    def test_listing_javascript_and_refusals(self) -> None:
        name = self.open()
        other = self.create(spec={"code_execution_environment": {"code_language": "LANGUAGE_JAVASCRIPT"}})
        self.assertEqual(self.console(other, "console.log(6 * 7)")["msg_out"], "42\n")
        listed = self.sandboxes.list(name=self.engine, config={"page_size": 1})
        self.assertEqual([sandbox.name for sandbox in listed], [name, other])
        self.assertRaisesRegex(ClientError, "PERMISSION_DENIED", self.console, name, "'FORBIDDEN'")
        self.assertRaisesRegex(ClientError, "INVALID_ARGUMENT", self.sandboxes.execute_bash, name=name, command="ls")
        self.sandboxes.delete(name=name)
        self.assertRaisesRegex(ClientError, "NOT_FOUND", self.console, name, "1")

    def test_pause_and_resume(self) -> None:
        name = self.open()
        self.console(name, "x = 42")
        paused = self.sandboxes.pause(name=name)
        self.assertEqual((paused.response.state, self.sandboxes.get(name=name).state), ("STATE_PAUSED",) * 2)
        self.assertEqual(self.sandboxes.resume(name=name).response.state, "STATE_RUNNING")
        self.assertEqual(self.console(name, "print(x)")["msg_out"], "42\n")

    def test_snapshots(self) -> None:
        name, snapshots = self.open(), self.sandboxes.snapshots
        self.console(name, "x = open('f', 'w').write('kept')")
        config = {"display_name": "first", "owner": "ann", "ttl": "600s"}
        operation = snapshots.create(source_sandbox_environment_name=name, config=config)
        first, second = operation.response, snapshots.create(source_sandbox_environment_name=name).response
        self.assertEqual((first.source_sandbox_environment, first.owner), (name, "ann"))
        self.assertEqual((first.expire_time - first.create_time).total_seconds(), 600)
        self.assertGreater(first.size_bytes, 0)
        self.assertTrue(snapshots.get_sandbox_snapshot_operation(operation_name=operation.name).done)
        self.assertEqual(list(snapshots.list(name=self.engine, config={"page_size": 1})), [first, second])
        self.assertEqual(list(snapshots.list(name=self.engine, config={"filter": 'display_name="first"'})), [first])
        self.sandboxes.delete(name=name)
        self.assertRaisesRegex(ClientError, "or snapshots", self.client.runtimes.delete, name=self.engine)

        restore = {"sandbox_environment_snapshot": first.name}
        self.assertRaisesRegex(ClientError, "NOT_FOUND", self.create, config=restore | {"owner": "bob"})
        copy = self.create(config=restore | {"owner": "ann"})
        self.assertEqual(self.sandboxes.get(name=copy).sandbox_environment_snapshot, first.name)
        snapshots.delete(name=first.name)
        self.assertRaisesRegex(ClientError, "NOT_FOUND", snapshots.get, name=first.name)
        self.assertEqual(self.console(copy, "print(x, open('f').read())")["msg_out"], "4 kept\n")
        self.client.runtimes.delete(name=self.engine, force=True)
        self.assertRaisesRegex(ClientError, "NOT_FOUND", snapshots.get, name=second.name)

    def test_a_validator_stays_right(self) -> None:
        """Through the older package. vertex.js shows that each earlier call works in `memory`."""
        engines = connect(vertexai, "plain").agent_engines
        self.engine, self.sandboxes = engines.create().api_resource.name, engines.sandboxes
        name = self.create(spec=SPEC)
        for what, code in TAMPERING.items():
            with self.subTest(what):
                self.assertEqual(self.console(name, code)["exit_status_int"], 0)
                self.assertEqual(self.console(name, VALIDATOR)["msg_out"], "UNSAFE\n")
