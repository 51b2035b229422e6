"""An agent of the OpenAI Agents SDK that works in a sandbox. Put your own model in place of the scripted one."""

import asyncio

from agents import RunConfig, Runner, ToolCallOutputItem
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from sealbox.integrations.openai_agents import SealboxSandboxClient


async def main() -> None:
    command = "python3 -c \"print('total', sum(map(int, open('sales.csv'))))\""
    model = ScriptedModel(
        [[function_call("exec_command", {"cmd": command}, call_id="1")], [assistant_message("Done.")]]
    )
    files = Manifest(entries={"sales.csv": File(content=b"3\n4\n")})
    agent = SandboxAgent(name="analyst", model=model, default_manifest=files)

    config = RunConfig(sandbox=SandboxRunConfig(client=SealboxSandboxClient()), tracing_disabled=True)
    result = await Runner.run(agent, "Add up the sales.", run_config=config)
    for item in result.new_items:
        if isinstance(item, ToolCallOutputItem):
            print(item.output)
    print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main())
