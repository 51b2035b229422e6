"""A deep agent whose files and shell are a sandbox's. Put your own model in place of the scripted one."""

from typing import Any

from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from sealbox.integrations.deepagents import sealbox_backend


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *args: Any, **kwargs: Any) -> "Scripted":
        return self


def call(tool: str, **arguments: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": tool}])


def main() -> None:
    script = [
        call("write_file", file_path="/workspace/answer.py", content="print('answer', 6 * 7)"),
        call("execute", command="python3 answer.py"),
        AIMessage("Done."),
    ]
    with sealbox_backend() as backend:
        agent = create_deep_agent(model=Scripted(messages=iter(script)), backend=backend)
        result = agent.invoke({"messages": [{"role": "user", "content": "Write a program, and run it."}]})
    for message in result["messages"]:
        if isinstance(message, ToolMessage):
            print(message.content)


if __name__ == "__main__":
    main()
