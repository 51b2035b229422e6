import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel as ToolCallingModel
from pydantic_ai.workspaces import Workspace, WorkspaceOutputLimitError, WorkspaceRef, WorkspaceUnavailableError
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite
from sealbox import VerificationError
from sealbox.integrations.pydantic_ai import SealboxBackend, SealboxWorkspace

pytestmark = pytest.mark.anyio


class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture(scope="class")
    async def backend(self) -> AsyncIterator[SealboxBackend]:
        async with SealboxBackend() as backend:
            yield backend

    @pytest.fixture
    async def fresh_backend(self) -> AsyncIterator[Callable[[], SealboxBackend]]:
        async with AsyncExitStack() as stack:
            yield lambda: stack.push_async_exit(SealboxBackend())

    @pytest.fixture
    def attach_backend(self) -> Callable[[WorkspaceRef], SealboxBackend]:
        return lambda ref: SealboxBackend(ref=ref)

    @pytest.fixture
    def destroy_environment(self) -> Callable[[SealboxBackend], Awaitable[None]]:
        """From outside, so that the backend learns of it from the server."""
        return lambda backend: SealboxWorkspace().delete(backend.ref)


def agent_that_runs(command: str, workspace: SealboxWorkspace) -> Agent[None, str]:
    async def shell(ctx: RunContext[None]) -> str:
        return (await ctx.workspace.run(command, shell=True)).stdout

    return Agent(ToolCallingModel(), tools=[shell], capabilities=[workspace])


def test_example(run_example: Callable[[str], str]) -> None:
    assert run_example("pydantic_ai_agent.py") == "The shell said: 1\nThe shell said: 2\n"


async def test_conversations_share_no_sandbox() -> None:
    async with SealboxWorkspace(env={"WORD": "once"}) as workspace:
        agent = agent_that_runs("printf $WORD >> said; cat said", workspace)
        runs = await asyncio.gather(agent.run("a"), agent.run("b"))
    assert [run.output for run in runs] == ['{"shell":"once"}'] * 2
    with pytest.raises(WorkspaceUnavailableError, match="is gone"):
        await agent.run("c", workspace=runs[0].workspace.ref)


async def test_a_forged_reply_ends_the_run(lying_server: None) -> None:
    async with SealboxWorkspace() as workspace:
        with pytest.raises(VerificationError, match="stdout"):
            await agent_that_runs("echo honest", workspace).run("go")
    async with SealboxBackend() as backend:
        await backend.write_bytes("/workspace/file", b"honest")
        with pytest.raises(VerificationError, match="stdout"):
            await backend.read_bytes("/workspace/file")


async def test_limits_are_errors() -> None:
    async with SealboxBackend() as backend:
        with pytest.raises(WorkspaceOutputLimitError):
            await backend.run(["head", "-c", "11M", "/dev/zero"])
        with pytest.raises(ValueError, match="not allowed"):
            await backend.run(["echo", "FORBIDDEN"])


async def test_a_move_or_copy_keeps_a_program_runnable() -> None:
    async with SealboxBackend() as backend:
        workspace = Workspace(backend)
        await workspace.run("mkdir a; echo 'echo ran' > a/run; chmod +x a/run", shell=True)
        await workspace.copy("a", "b")
        await workspace.move("b", "/tmp/c")
        assert (await workspace.run("/tmp/c/run; ls", shell=True)).stdout == "ran\na\n"
