import importlib
import os
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSample, read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, text_editor
from inspect_ai.util import SandboxEnvironment, SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check
from sealbox import Client

pytestmark = pytest.mark.anyio

# docs/frameworks.md lists these too.
NEED_ROOT = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")
needs_root = pytest.mark.xfail(raises=SandboxUserUnsupportedError, reason="it adds an account as root")


@pytest.fixture(autouse=True)
def keep_logs_out_of_the_checkout(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def adapter() -> ModuleType:
    return importlib.import_module("sealbox.integrations.inspect")


def test_example(run_example: Callable[[str], str]) -> None:
    assert "sealbox.integrations.inspect" not in sys.modules  # Inspect must find it by its entry point
    assert run_example("inspect_task.py") == "success 1.0\n"


class TestConformance:
    @pytest.fixture(scope="class")
    async def environment(self, adapter: ModuleType) -> AsyncIterator[SandboxEnvironment]:
        environments = await adapter.SealboxEnvironment.sample_init("checks", None, {})
        yield environments["default"]
        await adapter.SealboxEnvironment.sample_cleanup("checks", None, environments, False)

    @pytest.mark.parametrize(
        "check", [pytest.param(name, marks=[needs_root] if name in NEED_ROOT else []) for name in self_check.__all__]
    )
    async def test(self, check: str, environment: SandboxEnvironment) -> None:
        await getattr(self_check, check)(environment)


def run_sample(*calls: tuple[str, dict[str, Any]], sandbox: Any = "sealbox", **options: Any) -> EvalSample:
    """Returns the sample as Inspect reads it back from its log."""
    script = [*(ModelOutput.for_tool_call("m", *call) for call in calls), ModelOutput.from_content("m", "Done.")]
    for output in script:
        output.usage = ModelUsage()
    tools = use_tools(bash(), bash_session(), text_editor())
    task = Task([Sample("go", setup="echo ready > state")], solver=[tools, generate()], sandbox=sandbox)
    [log] = eval(task, model=get_model("mockllm/model", custom_outputs=script), display="none", **options)
    saved = read_eval_log(log.location)
    assert saved.eval.sandbox == task.sandbox
    return saved.samples[0]


def replies(sample: EvalSample) -> list[str]:
    assert sample.error is None, sample.error.traceback
    return [m.error.message if m.error else m.text for m in sample.messages if m.role == "tool"]


def test_a_forged_reply_fails_the_sample(lying_server: None) -> None:
    sample = run_sample(("bash", {"command": "echo honest"}))
    assert "VerificationError" in sample.error.message


def test_options_and_limits(adapter: ModuleType) -> None:
    config = adapter.SealboxConfig(env={"WORD": "given"}, limits={"memory_mib": 512})
    commands = ["echo $WORD $(<state)", "head -c 11M /dev/zero", "echo FORBIDDEN", "echo \0"]
    calls = [("bash", {"command": command}) for command in commands]
    sample = run_sample(*calls, sandbox=("sealbox", config))
    given, flood, denied, invalid = replies(sample)
    assert "not allowed" in denied and "null byte" in invalid
    assert given == "given ready\n" and "exceeded its output limit of 10 MiB" in flood


def test_an_unknown_environment_is_named() -> None:
    assert "no-such" in run_sample(sandbox=("sealbox", "no-such")).error.message


@pytest.mark.skipif(os.getenv("TEST_THOROUGH") != "true", reason="slow: set SEALBOX_TEST_THOROUGH")
def test_the_tools_that_inspect_injects() -> None:
    view, edit, typed = replies(
        run_sample(
            ("text_editor", {"command": "view", "path": "/workspace/state"}),
            ("text_editor", {"command": "create", "path": "/workspace/note", "file_text": "written"}),
            ("bash_session", {"action": "type_submit", "input": "echo $((6 * 7))"}),
        )
    )
    assert "ready" in view and "42" in typed
    assert "History parent / cannot be trusted" in edit  # a known limit, which docs/frameworks.md gives


def test_a_sample_that_runs_out_of_time_leaves_nothing() -> None:
    assert run_sample(("bash", {"command": "sleep 600"}), time_limit=1).limit.type == "time"


async def test_cleanup_deletes_only_inspects_sandboxes(adapter: ModuleType) -> None:
    with Client() as client, client.create_sandbox() as other:
        await adapter.SealboxEnvironment.sample_init("left", None, {})
        with pytest.raises(ValueError, match="no sandbox"):
            await adapter.SealboxEnvironment.cli_cleanup(other.id)
        await adapter.SealboxEnvironment.cli_cleanup(None)
        assert [info["id"] for info in client.sandboxes()] == [other.id]
