"""A Pydantic AI agent whose workspace is a sandbox. Put your own model in place of the scripted one."""

import asyncio

from pydantic_ai import Agent, ModelMessage, ModelResponse, RunContext, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from sealbox.integrations.pydantic_ai import SealboxWorkspace


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        return ModelResponse([TextPart(f"The shell said: {last.content}")])
    return ModelResponse([ToolCallPart("shell", {"command": "echo run >> runs.txt; wc -l < runs.txt"})])


async def shell(ctx: RunContext[None], command: str) -> str:
    """Runs a shell command."""
    result = await ctx.workspace.run(command, shell=True, timeout=60)
    return (result.stdout + result.stderr).strip()


async def main() -> None:
    async with SealboxWorkspace() as workspace:
        agent = Agent(FunctionModel(scripted), tools=[shell], capabilities=[workspace])
        first = await agent.run("Count your runs.")
        print(first.output)
        second = await agent.run("Again.", message_history=first.all_messages())  # in the same sandbox
        print(second.output)


if __name__ == "__main__":
    asyncio.run(main())
