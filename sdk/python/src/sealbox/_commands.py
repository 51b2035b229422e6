"""Processes without any input or output, which the two clients share."""

import codecs
import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypedDict

import httpx

from ._errors import OutputLimitError, Problem, TransportError, VerificationError
from ._json import sha256
from ._local import Content, pieces
from ._paths import SandboxPath, text
from ._protocol import Connection, Handle, body_of, route, with_query
from ._result import CommandResult, Exit
from ._verify import verify_process

# A str is a line for bash. A list is a program and its arguments, which no shell reads.
Command = str | Sequence[SandboxPath]
Stream = Literal["stdout", "stderr"]

STREAMS: tuple[Stream, ...] = ("stdout", "stderr")
# How long a caller that is interrupted waits for its process to be killed.
KILL_SECONDS = 5
# How long a start waits for a short command to end.
_SHORT_SECONDS = 0.1
# Within the minute for which proxies commonly let a reply be silent.
_POLL_SECONDS = 30
# As much stdin as a policy can read at a time.
_INPUT_BYTES = 32 << 20


class _CommandOptions(TypedDict, total=False):
    cwd: SandboxPath
    env: Mapping[str, str]
    timeout: float  # ends it, with all that it started
    nonce: str


class StartOptions(_CommandOptions, total=False):
    terminal: tuple[int, int]  # its columns and rows; all output is then stdout
    close_stdin: bool


class ExecOptions(_CommandOptions, total=False):
    """What the on_ functions are given is not yet verified."""

    stdin: Content
    max_output_bytes: int  # of each stream; more is an OutputLimitError
    on_stdout: Callable[[str], object]
    on_stderr: Callable[[str], object]


class _ProcessExtras(TypedDict, total=False):
    terminal: bool
    exit_code: int
    signal: int
    limit_hit: str
    reason: str
    output_left_open: bool


class ProcessInfo(_ProcessExtras):
    """What the server says of a process. It is not verified."""

    id: str
    pid: int
    status: str
    command: str
    started_at: str
    output: dict[Stream, dict[Literal["offset", "size"], int]]


class Log(str):
    """A piece of output, as text. `data` has its bytes, and `end` is the offset from which to read on."""

    stream: Stream
    data: bytes
    end: int


def _body(command: Command, options: Mapping[str, Any], known: type) -> dict[str, Any]:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    cwd, size = options.get("cwd"), options.get("terminal")
    return body_of(
        command=command if isinstance(command, str) else None,
        argv=None if isinstance(command, str) else [text(word) for word in command],
        cwd=None if cwd is None else text(cwd),
        env=options.get("env"),
        timeout_seconds=options.get("timeout"),
        terminal={"cols": size[0], "rows": size[1]} if size else None,
        close_stdin=options.get("close_stdin"),
        nonce=options.get("nonce") or secrets.token_hex(16),
    )


def start_body(command: Command, options: StartOptions) -> dict[str, Any]:
    return _body(command, options, StartOptions)


class Reading:
    """The place of a reader in one stream, which outlasts a broken connection."""

    def __init__(self, process_route: str, stream: Stream, offset: int | None, follow: bool) -> None:
        self._route = process_route + "/output"
        self._stream, self._offset, self.follow = stream, offset, follow
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.done = False

    def route(self) -> str:
        offset = None if self._offset is None else str(self._offset)
        return with_query(self._route, {"stream": self._stream, "offset": offset, "follow": str(self.follow).lower()})

    @contextmanager
    def attempt(self, response: httpx.Response) -> Iterator[None]:
        """Lets a connection that got somewhere break. The next one reads on, or is told what was dropped."""
        began, first = time.monotonic(), int(response.headers.get("Sealbox-Offset", 0))
        self._offset = first
        try:
            yield
            self.done = True
        except httpx.RequestError as error:
            if self._offset == first and time.monotonic() - began < 1:
                raise TransportError(f"the process's {self._stream} was cut short: {error}") from error

    def take(self, data: bytes) -> Iterator[Log]:
        self._offset = (self._offset or 0) + len(data)
        log = Log(self._decoder.decode(data, self.done))
        log.stream, log.data, log.end = self._stream, data, self._offset
        if log or data:
            yield log


class ProcessHandle:
    """What a process is to both clients."""

    def __init__(self, connection: Connection, sandbox: Handle, id: str, body: Mapping[str, Any] | None) -> None:
        self.id = id
        self._connection, self._sandbox = connection, sandbox
        self._body = body  # what its receipt must name, if that is known
        self._route = sandbox._route + route("processes", id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def _readings(self, stream: Stream | None, offset: int | None, follow: bool) -> list[Reading]:
        if offset and not stream:
            raise ValueError('an offset is in one stream: pass "stdout" or "stderr" too')
        return [Reading(self._route, name, offset, follow) for name in ([stream] if stream else STREAMS)]

    def _input(self, close: bool) -> str:
        return with_query(self._route + "/input", {"close": "true" if close else None})

    def _polls(self, timeout: float | None) -> Iterator[str]:
        """Yields routes that wait for the end, until the time is up."""
        left = float("inf") if timeout is None else max(timeout, 0)
        deadline = time.monotonic() + left
        while left >= 0:
            yield f"{self._route}?wait={min(left, _POLL_SECONDS):.3f}"
            left = deadline - time.monotonic()
        raise TimeoutError(f"the process still runs after {timeout} s")

    def _ending(self, document: bytes) -> Exit | None:
        if json.loads(document).get("status") == "running":
            return None
        keys, subject, sandbox = self._connection.keys, self._connection.subject, self._sandbox
        end = verify_process(
            document, keys, request=self._body, sandbox=sandbox.id, sandbox_env=sandbox._env, subject=subject
        )
        if end.id != self.id:
            raise VerificationError("id", "is that of another process")
        return end


def input_pieces(stdin: bytes) -> Iterator[tuple[bytes, bool]]:
    """Yields each piece to send, and whether it is the last."""
    for start in range(0, len(stdin), _INPUT_BYTES):
        yield stdin[start : start + _INPUT_BYTES], start + _INPUT_BYTES >= len(stdin)


@contextmanager
def may_not_read() -> Iterator[None]:
    """A command may end without reading its stdin. Its receipt says whether it did."""
    try:
        yield
    except Problem as problem:
        if problem.code != "conflict":
            raise


class Job:
    """One `exec`: its request, and the output so far."""

    def __init__(self, command: Command, options: ExecOptions) -> None:
        self.stdin = b"".join(pieces(options.get("stdin") or b""))
        self.body = _body(command, options, ExecOptions) | {"close_stdin": not self.stdin, "followed": True}
        self.wait = 0 if self.stdin else _SHORT_SECONDS
        self._callbacks = {"stdout": options.get("on_stdout"), "stderr": options.get("on_stderr")}
        self._max_output = options.get("max_output_bytes")
        self._output = {name: bytearray() for name in STREAMS}

    @staticmethod
    def written(end: Exit | None) -> list[Stream]:
        """Returns the streams that have output, or may yet."""
        return [name for name in STREAMS if not end or end.receipt.observed[f"{name}_sha256"] != sha256(b"")]

    def add(self, log: Log) -> None:
        self._output[log.stream] += log.data
        if self._max_output is not None and len(self._output[log.stream]) > self._max_output:
            raise OutputLimitError(self._max_output)
        if log and (callback := self._callbacks[log.stream]):
            callback(str(log))

    def finish(self, end: Exit) -> CommandResult:
        given, seen = end.receipt.requested.get("stdin_sha256"), end.receipt.observed
        beginnings = (sha256(self.stdin[:size]) for size in range(0, len(self.stdin), _INPUT_BYTES))
        ended_first = not seen.get("stdin_closed") and any(given == digest for digest in beginnings)
        if given != sha256(self.stdin) and not ended_first:
            raise VerificationError("stdin", "in the receipt is not what was sent")
        output: dict[str, Any] = {}
        for name in STREAMS:
            data = bytes(self._output[name])
            if sha256(data) != seen[f"{name}_sha256"]:
                raise VerificationError(name)
            output |= {name: data.decode(errors="replace"), f"{name}_bytes": data}
        return CommandResult(**vars(end), **output)
