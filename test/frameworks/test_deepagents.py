import asyncio
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_tests.integration_tests import SandboxIntegrationTests
from sealbox import AsyncClient, VerificationError
from sealbox.integrations.deepagents import SealboxSandbox, sealbox_backend

pytestmark = pytest.mark.anyio

# The suite expects what deepagents' own BaseSandbox no longer does. docs/frameworks.md lists these too.
RELATIVE = "it expects relative paths from glob, and deepagents gives absolute ones"
OUTDATED = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "it expects folders from glob, and deepagents gives only files",
    "test_write_existing_file_fails": "it expects write to refuse an existing file, and deepagents replaces it",
}


class TestConformance(SandboxIntegrationTests):
    @pytest.fixture(autouse=True)
    def expected_failures(self, request: pytest.FixtureRequest) -> None:
        if reason := OUTDATED.get(request.node.name):
            request.applymarker(pytest.mark.xfail(raises=AssertionError, reason=reason))

    @pytest.fixture(scope="class")
    def sandbox(self) -> Iterator[SealboxSandbox]:
        with SealboxSandbox() as sandbox:
            yield sandbox


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *args: Any, **kwargs: Any) -> "Scripted":
        return self


def tool_replies(*calls: tuple[str, dict[str, Any]]) -> list[ToolMessage]:
    script = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"c{i}"}]) for i, (n, a) in enumerate(calls)]
    with sealbox_backend() as backend:
        agent = create_deep_agent(model=Scripted(messages=iter([*script, "Done."])), backend=backend)
        messages = agent.invoke({"messages": "go"})["messages"]
    return [message for message in messages if isinstance(message, ToolMessage)]


def test_example(run_example: Callable[[str], str]) -> None:
    assert "answer 42\n" in run_example("deepagents_agent.py")


def test_a_forged_reply_ends_the_run(lying_server: None) -> None:
    with pytest.raises(VerificationError, match="stdout"):
        tool_replies(("execute", {"command": "echo honest"}))
    with SealboxSandbox() as sandbox:
        sandbox.upload_files([("/tmp/file", b"honest")])
        with pytest.raises(VerificationError, match="stdout"):
            sandbox.download_files(["/tmp/file"])


def test_the_model_is_told_of_limits() -> None:
    flood, slow, long, rest, mixed, denied = tool_replies(
        ("execute", {"command": "head -c 11M /dev/zero"}),
        ("execute", {"command": "sleep 600", "timeout": 1}),
        ("execute", {"command": "seq 100000"}),
        ("execute", {"command": "grep -x 54321 ~/large_tool_results/c2"}),
        ("execute", {"command": "echo 1; echo 2 >&2; echo 3"}),
        ("execute", {"command": "echo FORBIDDEN"}),
    )
    assert flood.status == "error" and "over the limit" in flood.text
    assert denied.status == "error" and "not allowed" in denied.text
    assert "timed out" in slow.text and "124" in slow.text
    assert "/home/sandbox/large_tool_results/c2" in long.text and rest.text.startswith("54321\n")
    assert mixed.text.startswith("1\n2\n3\n")


async def test_a_cancelled_command_is_killed() -> None:
    with SealboxSandbox() as sandbox:
        running = asyncio.create_task(sandbox.aexecute("echo $$ > new; mv new pid; exec sleep 600"))
        await sandbox.aexecute("until [ -e pid ]; do sleep 0.02; done", timeout=60)
        running.cancel()
        attached = SealboxSandbox(id=sandbox.id)
        assert (await attached.aexecute("while kill -0 $(<pid); do sleep 0.02; done", timeout=60)).exit_code == 0


def test_an_async_client_is_refused() -> None:
    with pytest.raises(TypeError, match="pass a Client"):
        SealboxSandbox(AsyncClient())
