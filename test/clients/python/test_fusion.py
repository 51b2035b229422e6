"""The sandbox-fusion client, against a server whose Python has pytest."""

import base64
import os
import unittest

from sandbox_fusion import RunCodeRequest, RunJupyterRequest, run_code, run_jupyter

OPTIONS = {"endpoint": os.environ["TEST_ENDPOINT"], "max_attempts": 1}


class Fusion(unittest.TestCase):
    def test_python(self):
        got = run_code(RunCodeRequest(code="print(int(input()) * 7)", language="python", stdin="6"), **OPTIONS)
        self.assertEqual((got.status, got.run_result.stdout), ("Success", "42\n"))

    def test_pytest(self):
        files = {"answer.py": base64.b64encode(b"N = 2").decode()}
        for code, status, exit_code, says in [
            ("from answer import N\ndef test(tmp_path): assert N == 2", "Success", 0, "1 passed"),
            ("from answer import N\ndef test(): assert N + 1 == 2", "Failed", 1, "assert (2 + 1) == 2"),
            ("", "Failed", 5, "no tests ran"),
        ]:
            got = run_code(RunCodeRequest(code=code, language="pytest", files=files, run_timeout=120), **OPTIONS)
            self.assertEqual((got.status, got.run_result.return_code), (status, exit_code), got.run_result)
            self.assertIn(says, got.run_result.stdout)

    def test_jupyter(self):
        cells = ["a = open('in').read()", "a", "1 / 0", "print(a, file=open('out', 'w'), flush=True); print(a)"]
        got = run_jupyter(RunJupyterRequest(cells=cells, files={"in": "aGk="}, fetch_files=["out"]), **OPTIONS)
        self.assertEqual((got.status, got.files, got.cells[0].display), ("Success", {"out": "aGkK"}, []))
        self.assertEqual(got.cells[1].display[0]["text/plain"], "'hi'")
        self.assertEqual((got.cells[2].error[0]["ename"], got.cells[3].stdout), ("ZeroDivisionError", "hi\n"))

    def test_jupyter_timeouts(self):
        for limit in ("cell_timeout", "total_timeout"):
            got = run_jupyter(RunJupyterRequest(cells=["while True: pass", "1"], **{limit: 0.2}), **OPTIONS)
            self.assertEqual((got.status, got.driver.status, len(got.cells)), ("Failed", "TimeLimitExceeded", 1))
