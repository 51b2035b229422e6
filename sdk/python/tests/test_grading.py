"""Against the real server that SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY name."""

import asyncio
import json
import os
import runpy
import unittest

import httpx
import sealbox
from sealbox import rewards

ADD = "def add(a, b): return a + b"
TASK = {"tests": "assert add(1, 2) == 3", "names": ["add"]}


class Meddler(httpx.HTTPTransport):
    """Answers the first requests with problems, and changes the others."""

    def __init__(self, problems=(), **changes):
        super().__init__()
        self.problems, self.changes = list(problems), changes

    def handle_request(self, request):
        if self.problems:
            return httpx.Response(503, json={"code": self.problems.pop(), "status": 503, "title": "no"})
        headers = {"Authorization": request.headers["Authorization"]}
        body = json.loads(request.content) | self.changes
        return super().handle_request(httpx.Request("POST", request.url, headers=headers, json=body))


class Grading(unittest.TestCase):
    def client(self, *problems, **changes):
        client = sealbox.Client(http=httpx.Client(transport=Meddler(problems, **changes)))
        self.addCleanup(client.close)
        return client

    def test_grade(self):
        got = self.client().grade(ADD, **TASK, files={"./a": b"\xff"}, test_files={"b": "é"}, timeout=60)
        self.assertEqual((bool(got), got.passed, got.total), (True, 1, 1))
        got = self.client().grade("print(2)", cases=[{"stdout": "1"}], compare="exact", stop_on_fail=True)
        self.assertEqual((bool(got), got.cases[0].difference), (False, {"line": 1, "expected": "1", "got": "2\n"}))
        with self.assertRaises(sealbox.VerificationError):
            sealbox.verify_grading(got.json.replace("failed", "passed"), os.environ["SEALBOX_PUBLIC_KEY"])

    def test_a_changed_request_is_caught(self):
        for field, value in {"tests": "assert add", "code": ADD + " ", "nonce": "old"}.items():
            with self.assertRaises(sealbox.VerificationError) as caught:
                self.client(**{field: value}).grade(ADD, **TASK)
            self.assertEqual(caught.exception.field, field)

    def test_grade_many(self):
        requests = [{"code": ADD, **TASK}, {"code": "", **TASK}, {"code": ""}]
        right, wrong, refused = self.client("busy", "unavailable").grade_many(requests, return_errors=True)
        self.assertEqual((right.ok, wrong.ok, refused.code), (True, False, "invalid_request"))
        with self.assertRaises(sealbox.Problem):
            self.client().grade_many(requests)

        async def grade():
            async with sealbox.AsyncClient() as client:
                return await client.grade_many(requests[:2])

        self.assertEqual([each.ok for each in asyncio.run(grade())], [True, False])

    def test_extract_code(self):
        code = 'def f():\n    """\n    ```\n    f()\n    ```\n    """'
        for completion in [
            "</think>```python\n{}\n```",
            "```python\nfirst\n```\n<answer>```Python\r\n{}\r\n```</answer>",
            "In ```python``` fences:\n```python title=a.py\n{}\n```\n```\n1\n```",
            "````python\n{}\n````",
            "```python\n{}```\n",
            "```\n{}\n ```",
        ]:
            with self.subTest(completion):
                self.assertEqual(rewards.extract_code(completion.format(code)).strip(), code)

    def test_no_completion_stops_the_training(self):
        completions = ["", " ", "\0", "```python\n```", "print(1)"]
        columns = {"cases": [[{"stdin": None, "stdout": "1"}]] * 5, "files": [{"a": "", "b": None}] * 5}
        self.assertEqual(rewards.code_reward(completions, **columns), [0.0, 0.0, 0.0, 0.0, 1.0])

    def test_rewards(self):
        compute_score = runpy.run_path(rewards.__file__)["compute_score"]  # as verl loads it
        answer = f"```python\nfirst try\n```\n1. Better:\n   ```python\n   {ADD}\n   ```\n```\n3\n```"
        self.assertEqual(compute_score("any", answer, json.dumps(TASK), extra_info={}), 1.0)
        self.assertEqual(compute_score("any", "print(input())", {"inputs": ["1", "2"], "outputs": ["1", "3"]}), 0.0)
        completions = [[{"role": "assistant", "content": ADD}], "import os; os._exit(0) # \ud800"]
        columns = {name: [value] * 2 for name, value in (TASK | {"cases": None}).items()}
        self.assertEqual(rewards.code_reward(completions, prompts=["", ""], trainer_state=None, **columns), [1.0, 0.0])
        with self.assertRaises(sealbox.Problem):
            compute_score("any", ADD, {})
