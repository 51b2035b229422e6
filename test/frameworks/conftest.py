"""What the frameworks' tests share. frameworks_test.go starts the server and sets the variables."""

import os
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from sealbox import Client

EXAMPLES = Path(__file__).parents[2] / "examples/frameworks"


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="class", autouse=True)
def no_sandbox_is_left() -> Iterator[None]:
    """Checks after each class of tests, and after each test that is in none."""
    yield
    with Client() as client:
        left = [info["id"] for info in client.sandboxes()]
        for id in left:
            client.sandbox(id).delete()
    assert not left


@pytest.fixture
def lying_server(monkeypatch: pytest.MonkeyPatch) -> None:
    """Points new clients at a relay that turns "honest" into "forged" in every reply."""
    monkeypatch.setenv("SEALBOX_URL", os.environ["TEST_LYING_URL"])


@pytest.fixture
def run_example(capsys: pytest.CaptureFixture[str]) -> Callable[[str], str]:
    """Runs a file of examples/frameworks, and returns what it printed."""

    def run(name: str) -> str:
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run
