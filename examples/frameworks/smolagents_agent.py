"""A smolagents CodeAgent whose code runs in sealbox, while its tool stays in this process."""

from typing import Any

from sealbox import Client
from sealbox.integrations.smolagents import SealboxExecutor
from smolagents import ChatMessage, CodeAgent, Model, tool

PRICES = {"tea": 3, "cake": 4}  # the code can reach these through the tool alone


@tool
def price(item: str) -> int:
    """Returns what an item costs.

    Args:
        item: Its name.
    """
    return PRICES[item]


class ScriptedModel(Model):
    """Stands in for a real model, such as InferenceClientModel()."""

    steps = ["total = sum(price(item) for item in order)", "final_answer(total)"]

    def generate(self, *args: Any, **kwargs: Any) -> ChatMessage:
        return ChatMessage(role="assistant", content=f"<code>{self.steps.pop(0)}</code>")


if __name__ == "__main__":
    with Client() as client:  # or sealbox.local(), with no server
        with CodeAgent([price], ScriptedModel(), executor=SealboxExecutor(client), verbosity_level=-1) as agent:
            print(agent.run("What does the order cost?", additional_args={"order": ["tea", "cake"]}))
