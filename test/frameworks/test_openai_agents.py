import io
import json
from collections.abc import Callable
from pathlib import Path

import pytest
from agents import RunConfig, Runner, ToolCallOutputItem
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File, LocalDir
from agents.sandbox.errors import InvalidManifestPathError, WorkspaceReadNotFoundError, WorkspaceStartError
from agents.sandbox.manifest import Environment
from agents.testing import ScriptedModel, assistant_message, function_call
from sealbox import VerificationError
from sealbox.integrations.openai_agents import SealboxSandboxClient

pytestmark = pytest.mark.anyio


async def tool_replies(*calls: dict[str, object], manifest: Manifest | None = None) -> list[str]:
    script = [[function_call("exec_command", call, call_id=str(i))] for i, call in enumerate(calls)]
    model = ScriptedModel([*script, [assistant_message("Done.")]])
    config = RunConfig(sandbox=SandboxRunConfig(client=SealboxSandboxClient()))
    result = await Runner.run(SandboxAgent(name="a", model=model, default_manifest=manifest), "go", run_config=config)
    return [item.output for item in result.new_items if isinstance(item, ToolCallOutputItem)]


def test_example(run_example: Callable[[str], str]) -> None:
    assert "total 7\n" in run_example("openai_agents_agent.py")


async def test_a_forged_reply_ends_the_run(lying_server: None) -> None:
    with pytest.raises(Exception, match="stdout does not match the receipt"):
        await tool_replies({"cmd": "echo honest", "yield_time_ms": 60_000})
    async with await SealboxSandboxClient().create() as session:
        await session.write(Path("file"), io.BytesIO(b"honest"))
        for read in (lambda: session.read(Path("file")), session.persist_workspace):
            with pytest.raises(VerificationError, match="stdout"):
                await read()


async def test_a_manifest_and_a_timeout(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("tools").mkdir()
    Path("tools/greet").write_text("#!/bin/sh\necho $WORD from $PWD")
    Path("tools/greet").chmod(0o755)
    manifest = Manifest(
        root="/workspace/app",
        entries={"bin": LocalDir(src=Path("tools"))},
        environment=Environment(value={"WORD": "hi"}),
    )
    greeting, slow = await tool_replies(
        {"cmd": "bin/greet", "yield_time_ms": 60_000}, {"cmd": "sleep 600", "yield_time_ms": 0}, manifest=manifest
    )
    assert "hi from /workspace/app" in greeting and "timed out" in slow


async def test_errors() -> None:
    async with await SealboxSandboxClient().create() as session:
        for command, reason in (("head -c 11M /dev/zero", b"over the limit"), ("echo FORBIDDEN", b"not allowed")):
            result = await session.exec(command)
            assert (result.exit_code, result.stdout) == (126, b"") and reason in result.stderr
        with pytest.raises(WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        await session.exec("ln -s /etc/passwd link")
        with pytest.raises(InvalidManifestPathError):
            await session.read(Path("link"))
        with pytest.raises(ValueError, match="never as 'root'"):
            await session.exec("id", user="root")


async def test_a_failed_start_leaves_nothing() -> None:
    with pytest.raises(WorkspaceStartError, match="/srv"):
        async with await SealboxSandboxClient().create(manifest=Manifest(root="/srv")):
            pass


async def test_resume_attaches_or_restores(tmp_path: Path) -> None:
    client = SealboxSandboxClient(env={"KEY": "a secret"})
    manifest = Manifest(entries={"once*": File(content=b"new", ephemeral=True)})
    first = await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path))
    await first.start()
    await first.exec("echo old > 'once*'; echo kept > once-more; ln -s /bin/cat show; touch /tmp/same")
    saved = json.dumps(client.serialize_session_state(first.state))
    assert "a secret" not in saved

    async with await client.resume(client.deserialize_session_state(json.loads(saved))) as attached:
        assert (await attached.exec("test -e /tmp/same")).ok() and await attached.running()
    assert not await first.running()

    async with await client.resume(client.deserialize_session_state(json.loads(saved))) as restored:
        result = await restored.exec("test ! -e /tmp/same && ./show once-more 'once*'")
        assert result.stdout == b"kept\nnew"
