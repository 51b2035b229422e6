"""A Google ADK agent whose Python and commands run in sealbox. Each user gets sandboxes of their own."""

import asyncio
from collections.abc import AsyncIterator

from google.adk import Agent
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools.environment import EnvironmentToolset
from google.genai.types import ModelContent, Part
from sealbox import Client
from sealbox.integrations.adk import SealboxCodeExecutor, SealboxEnvironment


class ScriptedModel(BaseLlm):
    """Stands in for a real model, such as "gemini-flash-latest"."""

    model: str = "scripted"
    replies: list[Part] = [
        Part.from_function_call(name="Execute", args={"command": "seq 3 4 > sales.csv"}),
        Part(text="```python\nprint(sum(map(int, open('sales.csv'))))\n```"),
    ]

    async def generate_content_async(self, request: LlmRequest, stream: bool = False) -> AsyncIterator[LlmResponse]:
        reply = self.replies.pop(0) if self.replies else Part(text=f"I saw: {request.contents[-1].parts[0].text!r}")
        yield LlmResponse(content=ModelContent([reply]))


async def main() -> None:
    with Client() as client:  # or sealbox.local(), with no server
        agent = Agent(
            name="analyst",
            model=ScriptedModel(),
            code_executor=SealboxCodeExecutor(client),
            tools=[EnvironmentToolset(environment=SealboxEnvironment(client))],
        )
        events = await InMemoryRunner(agent).run_debug("What did we sell?", user_id="ann", quiet=True)
        print(events[-1].content.parts[0].text)


if __name__ == "__main__":
    asyncio.run(main())
