"""What the adapters share."""

import asyncio
from collections.abc import AsyncIterator

import anyio
import httpx
import pytest
from sealbox import AsyncClient, Client, OutputLimitError, Problem
from sealbox.integrations._files import Files
from sealbox.integrations._shell import SandboxGoneError, Shell

pytestmark = pytest.mark.anyio


@pytest.fixture
async def shell() -> AsyncIterator[Shell]:
    yield (shell := Shell(None, {"limits": {"workspace_mib": 2, "memory_mib": 128}}))
    await shell.delete()


async def test_either_client_is_used_as_it_was_set_up() -> None:
    requests: list[httpx.Request] = []
    client = Client(subject="ada", http=httpx.Client(event_hooks={"request": [requests.append]}))
    shell = Shell(client, {})
    assert (await shell.run(["cat"], stdin=b"\xff")).stdout == b"\xff" and requests
    async with AsyncClient(subject="ada") as same, AsyncClient(subject="bob") as other:
        assert (await Shell(same, {}, shell.id).run(["true"])).exit_code == 0
        with pytest.raises(SandboxGoneError):
            await Shell(other, {}, shell.id).run(["true"])
    await shell.delete()


@pytest.mark.parametrize("by_anyio", [False, True])
async def test_a_cancelled_creation_leaves_nothing(by_anyio: bool) -> None:
    async def cancel_once_made(response: httpx.Response) -> None:
        if response.request.method == "POST":
            scope.cancel() if by_anyio else opening.cancel()
            await asyncio.sleep(0.05)

    async def open() -> None:
        with scope:
            await Shell(client, {}).open()
            pytest.fail("it was not cancelled")

    async with AsyncClient(http=httpx.AsyncClient(event_hooks={"response": [cancel_once_made]})) as client:
        scope, opening = anyio.CancelScope(), asyncio.create_task(open())
        await asyncio.wait([opening])
        assert opening.cancelled() or opening.result() is None
        assert [info async for info in client.sandboxes()] == []


async def test_use_keeps_alive_only_an_adapters_sandbox(shell: Shell) -> None:
    with Client() as client, client.create_sandbox(state="memory", ttl_seconds=600) as users:
        adapters = client.sandbox(await shell.open())
        adapters.set_ttl(600)
        for sandbox, extended in ((adapters, True), (users, False)):
            before = sandbox.info()["expires_at"]
            await Shell(client, {}, sandbox.id).run(["true"])
            assert (sandbox.info()["expires_at"][:16] > before[:16]) == extended


async def test_output_is_whole_or_an_error(shell: Shell) -> None:
    assert len((await shell.run(["head", "-c", "10M", "/dev/zero"])).stdout) == 10 << 20  # more than the server holds
    with pytest.raises(OutputLimitError):
        await shell.run(["sh", "-c", "head -c 1001 /dev/zero >&2; sleep 600"], max_output_bytes=1000, timeout=60)
    last = max(await (await shell.sandbox()).processes(), key=lambda info: "sleep" in info["command"])
    assert (await (await shell.sandbox()).process(last["id"]).wait()).status == "killed"


async def test_stdin_may_be_more_than_one_request_holds(shell: Shell) -> None:
    stdin = bytes(101 << 20)
    assert int((await shell.run(["wc", "-c"], stdin=stdin)).stdout) == len(stdin)
    assert (await shell.run(["head", "-c", "1"], stdin=stdin)).stdout == b"\0"


async def test_running_out_of_memory_is_told(shell: Shell) -> None:
    done = await shell.run(["python3", "-c", "b'x' * (256 << 20)"])
    assert done.exit_code == 137 and b"out of memory" in done.stderr


async def test_a_failed_write_loses_nothing(shell: Shell) -> None:
    files = Files(shell)
    await files.write("kept", b"old")
    with pytest.raises(OSError, match="No space left"):
        await files.write("kept", bytes(3 << 20))
    with pytest.raises(ValueError, match="not allowed"):
        await files.write("kept", b"FORBIDDEN")
    assert await files.read("kept") == b"old"
    assert [entry.name for entry in await files.list_folder(".")] == ["kept"]


async def test_names_are_only_names(shell: Shell) -> None:
    files, names = Files(shell), ["$(touch x)", "-rf", "back\\n", "line\nbreak", "shutil.py", "zoë"]
    for name in names:
        await files.write(name, b"raise SystemExit")
    await files.copy("-rf", "/tmp/copy")
    assert await files.read("/tmp/copy") == b"raise SystemExit"
    assert [entry.name for entry in await files.list_folder(".")] == names
    await shell.run(["bash", "-c", r"mkdir odd; echo bytes > odd/$'\xff'"])
    [odd] = await files.list_folder("odd")
    assert await files.read(f"odd/{odd.name}") == b"bytes\n"
    with pytest.raises(ValueError, match="NUL"):
        await files.read("a\0b")


async def test_bad_options_are_named() -> None:
    with pytest.raises(TypeError, match="'state'"):
        Shell(None, {"state": "files"})
    with pytest.raises(Problem, match="no-such"):
        await Shell(None, {"environment": "no-such"}).run(["true"])
