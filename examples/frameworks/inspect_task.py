"""An Inspect task whose samples each get a sandbox. With your own model: `inspect eval inspect_task.py --model ...`."""

from inspect_ai import Task, eval, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


@task
def sales() -> Task:
    return Task(
        dataset=[
            Sample("Add up sales.csv.", target="7", files={"sales.csv": "3\n4\n"}),
            Sample("Add up sales.csv.", target="30", files={"sales.csv": "10\n20\n"}),
        ],
        solver=[use_tools(bash(timeout=60)), generate()],
        scorer=includes(),
        sandbox="sealbox",
    )


def scripted(messages: list[ChatMessage], *_: object) -> ModelOutput:
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("scripted", messages[-1].text)
    else:
        command = "python3 -c \"print(sum(map(int, open('sales.csv'))))\""
        output = ModelOutput.for_tool_call("scripted", "bash", {"command": command})
    output.usage = ModelUsage()  # or Inspect would download a tokenizer to count it
    return output


if __name__ == "__main__":
    [log] = eval(sales(), model=get_model("mockllm/model", custom_outputs=scripted), display="none")
    print(log.status, log.results.scores[0].metrics["accuracy"].value if log.results else log.error)
