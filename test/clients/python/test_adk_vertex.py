"""ADK's own executor for Vertex's sandboxes, in a real agent, pointed at sealbox as docs/vertex.md shows."""

import json
import os
import re
import unittest
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from google.adk import Agent
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import ModelContent, Part, UserContent

URL = os.environ["TEST_URL"]
os.environ.update(SEALBOX_URL=URL, SEALBOX_TOKEN=json.loads(os.environ["TEST_TOKENS"])["plain"])
MANUAL = (Path(__file__).parents[3] / "docs/vertex.md").read_text()
exec(re.findall(r"## ADK\n.*?```python\n(.*?)```", MANUAL, re.S)[0], DOCUMENTED := {"__name__": __name__})


class Scripted(BaseLlm):
    model: str = "scripted"
    replies: list[str] = []

    async def generate_content_async(self, request: LlmRequest, stream: bool = False) -> AsyncIterator[LlmResponse]:
        yield LlmResponse(content=ModelContent(self.replies.pop(0) if self.replies else "Done."))


class ADK(unittest.IsolatedAsyncioTestCase):
    def setUp(self) -> None:
        self.model, self.executor = Scripted(), DOCUMENTED["ExecutorOnSealbox"](optimize_data_file=True)
        self.api = self.executor._get_api_client()
        self.assertEqual(self.api._api_client._http_options.base_url.rstrip("/"), URL)
        self.runner = InMemoryRunner(Agent(name="a", model=self.model, code_executor=self.executor), app_name="app")

    def tearDown(self) -> None:
        self.api.runtimes.delete(name=self.executor.agent_engine_resource_name, force=True)

    async def turn(self, code: str, *parts: Part, user: str = "ann") -> str:
        """Returns what the model is told of the code."""
        self.model.replies.append(f"```python\n{code}\n```")
        session: dict[str, Any] = {"user_id": user, "session_id": "s"}
        if not await self.runner.session_service.get_session(app_name="app", **session):
            await self.runner.session_service.create_session(app_name="app", **session)
        run = self.runner.run_async(new_message=UserContent([Part(text="Go."), *parts]), **session)
        events = [event async for event in run]
        self.artifacts = [name for event in events for name in event.actions.artifact_delta]
        *_, last = (result for event in events if (result := event.content.parts[0].code_execution_result))
        return f"{last.outcome.name}: {last.output.removeprefix('Code execution result:').strip()}"

    async def test_a_session_keeps_its_variables_until_its_sandbox_ends(self) -> None:
        await self.turn("x = 42")
        self.assertEqual(await self.turn("print(x)"), "OUTCOME_OK: 42")
        [sandbox] = self.api.sandboxes.list(name=self.executor.agent_engine_resource_name)
        self.assertRegex(await self.turn("print(x)", user="bob"), "(?s)^OUTCOME_FAILED: .*NameError")
        self.api.sandboxes.delete(name=sandbox.name)
        self.assertEqual(await self.turn("print('x' in globals())"), "OUTCOME_OK: False")

    async def test_a_users_table_goes_in_and_a_figure_comes_out(self) -> None:
        table = Part.from_bytes(data="city,sales\nTromsø?>,3\nOslo~,4\n".encode(), mime_type="text/csv")
        told = await self.turn("print(data_1_2.city[0], data_1_2.sales.sum()); data_1_2.plot()", table)
        self.assertRegex(told, r"^OUTCOME_OK: Tromsø\?> 7\n")
        [figure] = self.artifacts
        saved = await self.runner.artifact_service.load_artifact(
            app_name="app", user_id="ann", session_id="s", filename=figure
        )
        self.assertEqual((saved.inline_data.mime_type, saved.inline_data.data[1:4]), ("image/png", b"PNG"))

    async def test_only_a_failure_is_taken_for_one(self) -> None:
        """ADK goes by whether there is any stderr."""
        self.assertEqual(await self.turn("numbers = (n for n in [1]); print(next(numbers))"), "OUTCOME_OK: 1")
        self.assertRegex(await self.turn("numbers"), "(?s)^OUTCOME_FAILED: .*NameError.*generator")
        self.assertRegex(await self.turn("raise SystemExit(3)"), "^OUTCOME_FAILED: .*exited with 3")
        self.assertRegex(await self.turn("import os; os._exit(3)"), "(?s)^OUTCOME_FAILED: .*exited with 3")
