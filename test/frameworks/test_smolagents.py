"""smolagents' real CodeAgent, with a scripted model."""

import datetime
import os
import threading
from collections.abc import Callable
from typing import Any

import pytest
from sealbox.integrations.smolagents import SealboxExecutor
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, Model, Tool, tool


class Scripted(Model):
    def __init__(self, *steps: str) -> None:
        super().__init__()
        self.steps = list(steps)

    def generate(self, *args: Any, **kwargs: Any) -> ChatMessage:
        return ChatMessage(role="assistant", content=f"<code>{self.steps.pop(0)}</code>")


def agent_of(*steps: str, **options: Any) -> CodeAgent:
    options = {"tools": [], "executor": SealboxExecutor(), "verbosity_level": -1} | options
    return CodeAgent(model=Scripted(*steps), **options)


def told(agent: CodeAgent) -> list[str]:
    return [f"{step.observations or ''}{step.error or ''}" for step in agent.memory.steps if hasattr(step, "error")]


@tool
def host_pid(add: int, times: int = 1) -> int:
    """Tells where it runs.

    Args:
        add: A number.
        times: Another.
    """
    return (os.getpid() + add) * times


def test_the_example(run_example: Callable[[str], str]) -> None:
    assert run_example("smolagents_agent.py") == "7\n"


def test_tools_stay_here_and_code_does_not() -> None:
    code = "import os; final_answer([host_pid(1), host_pid(0, times=2), os.getcwd()])"
    with agent_of("host_pid('x')", "host_pid(1, sanitize_inputs_outputs=True)", code, tools=[host_pid]) as agent:
        assert agent.run("Go.") == [os.getpid() + 1, os.getpid() * 2, "/workspace"]
        assert "ToolError: TypeError" in told(agent)[0] and "unexpected keyword" in told(agent)[1]


def test_inputs_of_any_name_as_mcp_tools_have() -> None:
    class Mail(Tool):
        name, description, output_type, skip_forward_signature_validation = "mail", "Sends.", "string", True
        inputs = {name: {"type": "string", "description": ""} for name in ("to", "from")}

        def forward(self, **given: str) -> str:
            return str(given)

    steps = "mail('a', sanitize_inputs_outputs=True)", "final_answer(mail('a', **{'from': 'b'}))"
    with agent_of(*steps, tools=[Mail()]) as agent:
        assert agent.run("Go.") == "{'to': 'a', 'from': 'b'}"
        assert "unexpected keyword" in told(agent)[0]


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("try:\n    final_answer(answer=1)\nexcept Exception:\n    pass\nprint('after')", 1),
        ("final_answer(None)", None),
        ("import array, decimal; final_answer([{1}, array.array('i', [2]), decimal.Decimal(3)])", [[1], [2], "3"]),
        ("final_answer({(1, 2): 3})", "{(1, 2): 3}"),
    ],
)
def test_final_answer_ends_the_code(code: str, answer: object) -> None:
    with agent_of(code) as agent:
        assert agent.run("Go.") == answer
        assert "after" not in told(agent)[0]


def test_a_custom_final_answer_and_its_checks() -> None:
    class Rated(FinalAnswerTool):
        inputs = {name: {"type": "any", "description": ""} for name in ("answer", "stars")}

        def forward(self, answer: str, stars: int) -> str:
            return answer + "*" * stars

    checks = [lambda answer, *_, **__: "**" in answer]
    steps = "final_answer('a')", "final_answer('a', 1)", "final_answer('a', stars=2)"
    with agent_of(*steps, tools=[Rated()], final_answer_checks=checks) as agent:
        assert agent.run("Go.") == "a**"


def test_variables_last_and_come_back_after_a_crash() -> None:
    steps = "day = day.replace(day=2); print('hi'); day.day", "print('so far'); 1 / 0", "final_answer(day.day)"
    with agent_of(*steps, "import os; os.kill(os.getpid(), 9)", "final_answer(day.day)") as agent:
        assert agent.run("Go.", additional_args={"day": datetime.date(2030, 1, 1)}) == 2
        first, second, _ = told(agent)
        assert first == "Execution logs:\nhi\nLast output from code snippet:\n2"
        assert "so far" in second and "ZeroDivisionError" in second
        assert agent.run("Again.") == 1
        assert "was restarted" in told(agent)[0]


def test_a_sandbox_that_has_ended_is_replaced() -> None:
    with agent_of("final_answer(n)", "final_answer(n)") as agent:
        agent.run("Go.", additional_args={"n": 1})
        agent.python_executor.sandbox.delete()
        assert agent.run("Again.") == 1
        assert "This is a new one" in told(agent)[0]


def test_a_variable_that_cannot_be_copied_is_named() -> None:
    with agent_of("final_answer(n)") as agent:
        assert agent.run("Go.", additional_args={"model": Scripted(), "n": 1}) == 1
        assert "The variable model could not be loaded" in told(agent)[0]
        with pytest.raises(TypeError, match="'lock'"):
            agent.run("Go.", additional_args={"lock": threading.Lock()})


def test_a_managed_agent() -> None:
    steps = "helper('Go.', max_steps=999)", "final_answer(helper('Double it.', additional_args={'n': 21}))"
    with agent_of("final_answer(n * 2)", name="helper", description="Helps.") as helper:
        with agent_of(*steps, managed_agents=[helper]) as manager:
            assert manager.run("Go.").endswith("\n42")
            assert "unexpected keyword" in told(manager)[0]


def test_a_managed_agent_needs_a_sandbox_of_its_own() -> None:
    shared = SealboxExecutor()
    for executor in (None, shared):
        inner = agent_of(name="inner", description="Helps.", executor=executor)
        middle = agent_of(name="middle", description="Passes on.", managed_agents=[inner])
        with agent_of("final_answer(1)", managed_agents=[middle], executor=shared) as manager:
            with pytest.raises(ValueError, match="'inner' needs its own"):
                manager.run("Go.")


def test_the_sandboxs_limits_hold() -> None:
    executor = SealboxExecutor(limits={"timeout_seconds": 2, "tool_wait_seconds": 3600}, max_print_outputs_length=500)
    with agent_of("print('x' * 9999); import time; time.sleep(25)", "final_answer(1)", executor=executor) as agent:
        agent.run("Go.")
        assert "stopped: timeout" in told(agent)[0] and len(told(agent)[0]) < 999


def test_a_lie_is_neither_output_nor_an_answer(lying_server: None) -> None:
    with agent_of("print('hon' + 'est')", "final_answer('hon' + 'est')", "final_answer(1)") as agent:
        assert agent.run("Go.") == 1
        assert all("receipt" in step and "forged" not in step for step in told(agent)[:2])
