"""The HTTP API without any input or output, which the two clients share."""

import base64
import codecs
import copy
import json
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypedDict
from urllib.parse import quote, urlencode

import httpx

from ._errors import Problem, TransportError, VerificationError
from ._json import sha256
from ._local import Content, whole
from ._paths import SandboxPath, normalized, raw, text
from ._receipt import Keys, KeySource, Receipt, open_receipt
from ._result import Bundle, Result
from ._tools import Toolbox, ToolCall, Tools
from ._verify import verify

DEFAULT_URL = "http://127.0.0.1:8080"
# The server queues calls. A cap here would keep a cancel waiting behind the calls that it is to end.
POOL = httpx.Limits(max_connections=None, max_keepalive_connections=64)


class Limits(TypedDict, total=False):
    timeout_seconds: float
    cpu_seconds: float
    memory_mib: int
    processes: int
    workspace_mib: int
    workspace_entries: int
    output_bytes: int
    tool_wait_seconds: float


class Network(TypedDict, total=False):
    allow: Sequence[str]  # each HOST, *.HOST, HOST:PORT, @pypi or @npm
    secrets: Sequence[str]  # by name


class Options(TypedDict, total=False):
    """The keyword arguments of `run`. What the on_ functions are given is not yet verified."""

    language: Literal["python", "bash", "javascript", "typescript"]
    environment: str
    stdin: Content
    files: Mapping[str, Content] | Mapping[Path, Content] | Mapping[SandboxPath, Content]
    cwd: SandboxPath
    env: Mapping[str, str]
    filename: str
    args: Sequence[str]
    timeout: float
    limits: Limits
    network: Network  # of a one-shot
    nonce: str
    inline_files: bool
    if_generation: int
    idempotency_key: str
    tools: Tools
    on_started: Callable[[str], object]
    on_stdout: Callable[[str], object]
    on_stderr: Callable[[str], object]
    on_display: Callable[[Bundle], object]


class SandboxOptions(TypedDict, total=False):
    state: Literal["files", "variables", "memory"]
    environment: str
    ttl_seconds: int
    limits: Limits
    network: Network
    rollback: bool
    snapshot: str  # the id of one to begin as
    metadata: Mapping[str, str]
    env: Mapping[str, str]


class _SandboxExtras(TypedDict, total=False):
    metadata: dict[str, str]


class _MayHaveNetwork(_SandboxExtras, total=False):
    network: Network


class SandboxInfo(_MayHaveNetwork):
    id: str
    state: str
    status: Literal["running", "paused"]
    environment: str
    generation: int
    limits: Limits
    rollback: bool
    created_at: str
    expires_at: str


class _SnapshotExtras(_SandboxExtras, total=False):
    parent: str  # the id of the sandbox's last receipt then
    expires_at: str


class SnapshotInfo(_SnapshotExtras):
    id: str
    sandbox: str
    state: str
    environment: str
    size: int
    created_at: str


class _FileExtras(TypedDict, total=False):
    path_base64: str  # the bytes of a name that is not UTF-8
    # A listing has the rest only if it is of all entries.
    type: Literal["file", "folder", "link"]
    mode: str
    modified_at: str
    target: str


class FileInfo(_FileExtras):
    path: str
    size: int
    sha256: str


class FileChange(TypedDict):
    type: Literal["create", "write", "chmod", "remove", "rename"]
    path: str


class Node(TypedDict, total=False):
    version: str
    packages: list[dict[str, str]]


class _MayHaveNode(TypedDict, total=False):
    node: Node


class Environment(_MayHaveNode):
    name: str
    python: str
    digest: str
    packages: list[dict[str, str]]


class Connection:
    """Where the server is, who calls it, and which keys are trusted."""

    def __init__(self, url: str | None, token: str | None, key: KeySource | None, subject: str | None) -> None:
        token = token or os.environ.get("SEALBOX_TOKEN")
        key = key or os.environ.get("SEALBOX_PUBLIC_KEY")
        if not token:
            raise ValueError("pass token= or set SEALBOX_TOKEN, from `sealbox token create --tenant NAME`")
        if not key:
            raise ValueError("pass key= or set SEALBOX_PUBLIC_KEY, from `sealbox key public --all`")
        self.keys = Keys(key)
        self.subject = subject
        self._token = token.strip()
        self._base = (url or os.environ.get("SEALBOX_URL") or DEFAULT_URL).rstrip("/") + "/api/v1"

    def for_subject(self, subject: str) -> "Connection":
        # A header would lose the spaces, and two users would become one.
        if not subject or subject != subject.strip() or any(character < " " for character in subject):
            raise ValueError(f"the subject {subject!r} is empty, or has a control character or a space at an end")
        other = copy.copy(self)
        other.subject = subject
        return other

    def request(self, method: str, route: str, **arguments: Any) -> httpx.Request:
        headers = {"Authorization": f"Bearer {self._token}".encode(), **arguments.pop("headers", {})}
        if self.subject is not None:
            headers["Sealbox-Subject"] = self.subject.encode()
        # The server bounds a call, which may wait its turn and then run for an hour.
        timeout = httpx.Timeout(arguments.pop("timeout", None), connect=30).as_dict()
        return httpx.Request(method, self._base + route, headers=headers, extensions={"timeout": timeout}, **arguments)

    def receipt(self, document: bytes, *, id: str | None = None, execution: str | None = None) -> Receipt:
        receipt = open_receipt(document, self.keys)
        if id not in (None, receipt.id) or execution not in (None, receipt.execution):
            raise VerificationError("receipt", "is not the one asked for")
        return receipt


class Handle:
    """What a sandbox is to both clients: an id, and the routes below it."""

    def __init__(self, id: str, env: Mapping[str, str] | None) -> None:
        self.id = id
        self._env = None if env is None else dict(env)  # what its receipts must name, if that is known
        self._route = route("sandboxes", id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def _file(self, path: SandboxPath, mode: int | None = None) -> str:
        name = normalized(text(path))
        first, *rest = name.removeprefix("/").split("/")
        if mode is not None and not 0 <= mode <= 0o777:
            raise ValueError(f"the mode {mode} is not one such as 0o755")
        # A URL would lose the first slash of an absolute path, so that goes with the first name.
        address = self._route + route("files", "/" + first if name.startswith("/") else first, *rest)
        return with_query(address, {"mode": None if mode is None else f"{mode:03o}"})

    def _listing(self, path: SandboxPath | None, all: bool) -> str:
        return with_query(self._route + "/files", {"path": path, "all": "true" if all else None})

    def _archive(self, path: SandboxPath | None) -> str:
        return with_query(self._route + "/archive", {"path": path})

    def _watch(self, path: SandboxPath | None, recursive: bool) -> str:
        return with_query(self._route + "/watch", {"path": path, "recursive": "true" if recursive else None})


def route(*segments: str) -> str:
    if any(segment in ("", ".", "..") for segment in segments):
        raise ValueError(f"{'/'.join(segments[1:])!r} is not an id, or a path inside the sandbox")
    return "".join("/" + quote(raw(segment), safe="") for segment in segments)


def with_query(address: str, query: Mapping[str, SandboxPath | None]) -> str:
    """Adds the parameters that are not None. httpx's own way would not keep a name that is not UTF-8."""
    encoded = urlencode({name: raw(value) for name, value in query.items() if value is not None})
    return address + ("&" if "?" in address else "?") + encoded if encoded else address


def with_metadata(address: str, metadata: Mapping[str, str] | None) -> str:
    return with_query(address, {f"metadata.{key}": value for key, value in (metadata or {}).items()})


def body_of(**options: object) -> dict[str, Any]:
    """Returns those that are not None as JSON can carry them, whatever kind of mapping was given."""
    given = {name: value for name, value in options.items() if value is not None}
    return {name: dict(value) if isinstance(value, Mapping) else value for name, value in given.items()}


def env_of_new(body: Mapping[str, Any]) -> Mapping[str, str] | None:
    """Returns the env of the sandbox that a request makes, or None if a snapshot adds to it."""
    return None if body.get("snapshot") else body.get("env") or {}


@contextmanager
def transport_errors() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        raise TransportError(f"cannot talk to the server: {str(error) or type(error).__name__}") from error


@contextmanager
def already_gone() -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        if problem.code != "not_found":
            raise


def next_page(first: str, page: dict[str, Any]) -> str | None:
    return with_query(first, {"cursor": page["next_cursor"]}) if page.get("next_cursor") else None


def checked(response: httpx.Response) -> httpx.Response:
    """Raises the problem in a response that has been read, if it holds one."""
    if not response.is_success:
        raise _problem(response.content, response.status_code, response.headers.get("Retry-After", ""))
    return response


def _problem(document: bytes, status: int = 0, retry_after: str = "") -> Problem:
    try:
        p = json.loads(document)
        wait = float(retry_after) if retry_after.isdecimal() else None
        return Problem(p["code"], p["status"], p.get("detail") or p["title"], p.get("rule"), wait)
    except (ValueError, KeyError, TypeError):
        return Problem("unavailable", status, f"the answer, HTTP {status}, is not from a sealbox server")


def _twin(name: str, content: Content) -> dict[str, str]:
    data = whole(content)
    return {name: data} if isinstance(data, str) else {f"{name}_base64": base64.b64encode(data).decode()}


def _body(code: Content, options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
    plain = ("language", "environment", "filename", "inline_files", "if_generation", "network")
    body: dict[str, Any] = {name: value for name, value in options.items() if name in plain}
    body |= {"code": ""} | _twin("code", code) | _twin("stdin", options.get("stdin", ""))
    body["files"] = [{"path": text(path)} | _twin("content", data) for path, data in options.get("files", {}).items()]
    if "cwd" in options:
        body["cwd"] = text(options["cwd"])
    body["env"] = dict(options.get("env", {}))
    body["args"] = list(options.get("args", []))
    body["limits"] = dict(options.get("limits", {}))
    if "timeout" in options:
        body["limits"]["timeout_seconds"] = options["timeout"]
    key = options.get("idempotency_key")  # its repeat must be the same request
    body["nonce"] = options.get("nonce") or (sha256(key) if key else secrets.token_hex(16))
    return body


class Events:
    """A reader of server-sent events."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._event = ""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[tuple[str, bytes]]:
        """Yields the name and data of each event that these bytes complete. It raises one that is a problem."""
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, self._pending = bytes(self._pending + end).rstrip(b"\r"), bytearray()
            name, _, value = line.partition(b":")
            if name == b"event":
                self._event = value.strip().decode()
            elif name == b"data":
                self._data.append(value.removeprefix(b" "))
            elif not line and self._data:
                data, self._data = b"\n".join(self._data), []
                if self._event == "problem":
                    raise _problem(data)
                yield self._event, data
        self._pending += rest


class Execution:
    """One call: its request, and a reader of the answer, streamed or not."""

    def __init__(self, connection: Connection, sandbox: Handle | None, code: Content, options: Options) -> None:
        self._connection = connection
        self._sandbox = sandbox
        self._body = _body(code, {name: value for name, value in options.items() if value is not None})
        self._toolbox = Toolbox(options.get("tools") or ())
        if self._toolbox.offered:
            self._body["tools"] = self._toolbox.offered
        self._id = ""
        self._options = options
        self._relays = {"stdout": _Relay(options.get("on_stdout")), "stderr": _Relay(options.get("on_stderr"))}
        self._events = Events()
        self._result: bytes | None = None

        headers = {}
        if key := options.get("idempotency_key"):
            headers["Idempotency-Key"] = key
        if self._toolbox.offered or any(name.startswith("on_") and value for name, value in options.items()):
            headers["Accept"] = "text/event-stream"
        prefix = "" if sandbox is None else sandbox._route
        self.request = connection.request("POST", prefix + "/executions", headers=headers, json=self._body)

    @staticmethod
    def streams(response: httpx.Response) -> bool:
        return response.is_success and response.headers.get("Content-Type", "").startswith("text/event-stream")

    def feed(self, chunk: bytes, start_tool: Callable[[ToolCall], None]) -> None:
        """Takes the next bytes of an event stream."""
        for event, data in self._events.feed(chunk):
            if event == "tool_call":
                start_tool(self._toolbox.take(data))
            else:
                self._handle(event, data)

    def post(self, action: str, body: bytes) -> dict[str, Any]:
        """Returns the arguments of a request about this execution."""
        address, headers = route("executions", self._id, action), {"Content-Type": "application/json"}
        return {"method": "POST", "route": address, "content": body, "headers": headers}

    def _handle(self, event: str, data: bytes) -> None:
        if event == "result":
            self._result = data
        elif event in self._relays:
            chunk = json.loads(data)
            self._relays[event].add(base64.b64decode(chunk.get("base64", "")) or chunk["text"].encode())
        elif event == "started":
            self._id = json.loads(data)["id"]
            if on_started := self._options.get("on_started"):
                on_started(self._id)
        elif event == "display" and (on_display := self._options.get("on_display")):
            on_display(json.loads(data))

    def finish(self, response: httpx.Response) -> Result:
        """Verifies the answer, once the response has been fed or read."""
        document = self._result if self.streams(response) else checked(response).content
        if document is None:
            raise TransportError("the stream ended without a result")
        keys, subject = self._connection.keys, self._connection.subject
        sandbox, env = (self._sandbox.id, self._sandbox._env) if self._sandbox else (None, None)
        result = verify(document, keys, request=self._body, sandbox=sandbox, sandbox_env=env, subject=subject)
        self._toolbox.check(result.receipt)
        self._relays["stdout"].finish("stdout", result.stdout_bytes)
        self._relays["stderr"].finish("stderr", result.stderr_bytes)
        return result


class _Relay:
    """Passes output on as text, and remembers it, to hold it against the signed result."""

    def __init__(self, callback: Callable[[str], object] | None) -> None:
        self._callback = callback
        self._passed = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, chunk: bytes, final: bool = False) -> None:
        if self._callback:
            self._passed += chunk
            if decoded := self._decoder.decode(chunk, final):
                self._callback(decoded)

    def finish(self, name: str, signed: bytes) -> None:
        if not signed.startswith(self._passed):
            raise VerificationError(name, "was streamed with other content than was signed")
        self.add(signed[len(self._passed) :], final=True)
