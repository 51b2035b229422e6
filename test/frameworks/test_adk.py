"""Google ADK's real runner and agent, with a scripted model."""

import copy
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from google.adk import Agent
from google.adk.code_executors.code_execution_utils import CodeExecutionInput, File
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.sessions import Session
from google.adk.tools.environment import EnvironmentToolset
from google.genai.types import ModelContent, Part
from sealbox import AsyncClient, Client, VerificationError
from sealbox.integrations.adk import SealboxCodeExecutor, SealboxEnvironment

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def delete_sandboxes() -> Iterator[None]:
    with Client() as client:
        yield
        for user in map(client.for_subject, ["ann", "bob"]):
            for info in list(user.sandboxes()):
                user.sandbox(info["id"]).delete()


class Scripted(BaseLlm):
    model: str = "scripted"
    replies: list[Part] = []

    async def generate_content_async(self, request: LlmRequest, stream: bool = False) -> AsyncIterator[LlmResponse]:
        yield LlmResponse(content=ModelContent([self.replies.pop(0) if self.replies else Part(text="Done.")]))


class App:
    def __init__(self, **options: Any) -> None:
        self.model, self.executor = Scripted(), SealboxCodeExecutor(**options)
        tools = [EnvironmentToolset(environment=SealboxEnvironment())]
        self.runner = InMemoryRunner(Agent(name="a", model=self.model, code_executor=self.executor, tools=tools))

    async def _turn(self, reply: Part, user: str, session: str) -> list[Part]:
        self.model.replies.append(reply)
        events = await self.runner.run_debug("Go.", user_id=user, session_id=session, quiet=True)
        self.artifacts = [name for event in events for name in event.actions.artifact_delta]
        return [part for event in events if event.content for part in event.content.parts]

    async def code(self, code: str, user: str = "ann", session: str = "s") -> str:
        parts = await self._turn(Part(text=f"```python\n{code}\n```"), user, session)
        [result] = [part.code_execution_result for part in parts if part.code_execution_result]
        return f"{result.outcome.name}: {result.output.removeprefix('Code execution result:').strip()}"

    async def tool(self, name: str, user: str = "ann", **args: Any) -> dict[str, Any]:
        parts = await self._turn(Part.from_function_call(name=name, args=args), user, "s")
        [response] = [part.function_response.response for part in parts if part.function_response]
        return response


def context(user: str = "ann") -> Any:
    return SimpleNamespace(session=Session(id="s", app_name="app", user_id=user), artifact_service=None)


def test_the_example(run_example: Callable[[str], str]) -> None:
    assert "result:\\n7\\n" in run_example("adk_agent.py")


async def test_users_never_share_a_sandbox_even_with_one_session_id() -> None:
    app = App()
    await app.code("secret = open('secret', 'w').write('of ann')")
    assert "NameError" in await app.code("print(secret)", user="bob")
    assert (await app.tool("ReadFile", user="bob", path="secret"))["error"] == "File not found: secret"
    assert "NameError" in await app.code("print(secret)", session="another")
    assert await App().code("print(secret)") == "OUTCOME_OK: 6"  # as another replica of the agent would
    with Client() as client:
        assert [len(list(client.for_subject(user).sandboxes())) for user in ("ann", "bob")] == [2, 1]


@pytest.mark.parametrize("user", ["", "ann ", "\tann", "ann\r\nX: y"])
def test_a_user_id_that_a_header_would_change_is_refused(user: str) -> None:
    with pytest.raises(ValueError, match="subject"):
        SealboxCodeExecutor().execute_code(context(user), CodeExecutionInput("1"))


async def test_a_lie_reaches_no_model(lying_server: None) -> None:
    app = App()
    with pytest.raises(VerificationError):
        await app.code("print('hon' + 'est')")
    for name, args in [("Execute", {"command": "printf hon%s est | tee f"}), ("ReadFile", {"path": "f"})]:
        response = await app.tool(name, **args)
        assert response["status"] == "error" and "receipt" in response["error"]
        assert "forged" not in str(response)


async def test_what_the_model_is_told() -> None:
    app = App(timeout_seconds=20)
    assert await app.code("import sys; print('warned', file=sys.stderr)") == "OUTCOME_OK: warned"
    failed = await app.code("print('before'); 1 / 0")
    assert failed.startswith("OUTCOME_FAILED: before\n") and failed.count("ZeroDivisionError") == 1
    assert await app.code("sys.exit(3)") == "OUTCOME_FAILED: [sealbox] The code exited with 3."
    assert "was restarted" in await app.code("import os; os.kill(os.getpid(), 9)")
    app.executor.timeout_seconds = 1
    assert "stopped: timeout" in await app.code("import time; time.sleep(60)")


async def test_files_and_figures_become_artifacts() -> None:
    app = App()
    await app.code("""
for name in ['a.csv', 'user:profile', '.hidden', '/tmp/scratch']: open(name, 'w').write('x')
for data in ['eA==', 'x']: display({'image/png': data}, raw=True)""")
    assert app.artifacts[0].startswith("figure_") and app.artifacts[1:] == ["a.csv", "user_profile"]
    told = await app.code("for n in range(102): open(f'f{n}', 'w').close()")
    assert len(app.artifacts) == 100 and "2 files were too large or too many" in told


def test_input_files_and_one_shots() -> None:
    executor = copy.deepcopy(SealboxCodeExecutor(stateful=False, env={"A": "c"}))
    files = [File("a", "YQ=="), File("b", b"b")]
    code = "import os; print(open('a').read() + open('b').read() + os.environ['A']); open('made', 'w').close()"
    result = executor.execute_code(context(), CodeExecutionInput(code, files))
    assert (result.stdout, result.output_files) == ("abc\n", [])
    assert executor.execute_code(context(), CodeExecutionInput("import os; print(os.listdir())")).stdout == "[]\n"


async def test_the_environment_shares_the_executors_sandbox() -> None:
    app = App()
    await app.tool("WriteFile", path="new/it's.txt", content="one é")
    await app.tool("EditFile", path="new/it's.txt", old_string="one", new_string="two")
    assert (await app.code("""print(open("new/it's.txt").read())""")).startswith("OUTCOME_OK: two é\n")
    failed = await app.tool("Execute", command="pwd; echo no >&2; exit 3")
    assert failed == {"status": "error", "stdout": "/workspace\n", "stderr": "no\n", "exit_code": 3}


async def test_timeouts_release_and_calls_side_by_side() -> None:
    environment, executor, ctx = SealboxEnvironment(), SealboxCodeExecutor(), context()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: executor.execute_code(ctx, CodeExecutionInput(f"open('{n}', 'w')")), range(4)))
    assert (await environment.execute("ls", ctx=ctx)).stdout == "0\n1\n2\n3\n"
    assert (await environment.execute("sleep 60", timeout=0.2, ctx=ctx)).timed_out
    await environment.release(ctx)
    with pytest.raises(FileNotFoundError):
        await environment.read_file(Path("0"), ctx=ctx)
    with pytest.raises(ValueError, match="names the user"):
        await environment.execute("ls")


def test_bad_arguments() -> None:
    with pytest.raises(TypeError, match="'netwrok'"):
        SealboxCodeExecutor(netwrok={})
    with pytest.raises(TypeError, match="sealbox.local"):
        SealboxEnvironment(AsyncClient())
