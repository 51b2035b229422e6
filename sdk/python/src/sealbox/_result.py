import base64
import codecs
import html
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ._receipt import Receipt

Status = Literal["ok", "error", "exited", "timeout", "out_of_memory", "killed", "cancelled"]
Bundle = dict[str, Any]

_BASE64 = re.compile(r"[A-Za-z0-9+/=\n]+")
_SHOWN_CHARACTERS = 100_000


@dataclass(frozen=True)
class GuestError:
    """An uncaught exception, as the code reported it."""

    name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class OutputFile:
    """A file that the call made or changed. Its content is None if the server left it out."""

    path: str
    size: int
    sha256: str
    content: bytes | None = field(repr=False)


@dataclass(frozen=True)
class NotKept:
    """Something that the call wrote and its sandbox does not keep."""

    path: str
    reason: str


@dataclass(frozen=True)
class LostVariable:
    """A variable that could not be saved or loaded, as the code's process reported it."""

    name: str
    reason: str


@dataclass(frozen=True)
class Contact:
    """A host that a sandbox has reached, or was refused. The code chose the name of one that was refused."""

    host: str
    port: int  # 0 if the name was only looked up
    allowed: bool
    sent: int
    received: int
    reason: str | None = None  # why it failed, or was refused if not for want of a rule


def contacts_of(fields: dict[str, Any]) -> list[Contact]:
    return [Contact(*map(contact.get, Contact.__annotations__)) for contact in fields.get("network", [])]


@dataclass(frozen=True)
class Output:
    """A stretch of stdout or stderr, in `text`, or one display."""

    type: Literal["stdout", "stderr", "display"]
    text: str = ""
    display: Bundle | None = None


@dataclass(frozen=True, repr=False)
class Result:
    """A verified result. `json` is the document as it came, to save for `sealbox verify`."""

    id: str
    status: Status
    exit_code: int | None
    signal: int | None
    stdout: str
    stderr: str
    stdout_bytes: bytes
    stderr_bytes: bytes
    value: Bundle | None
    displays: list[Bundle]
    error: GuestError | None
    files: list[OutputFile]
    not_kept: list[NotKept]
    order: list[dict[str, Any]]
    truncated: dict[str, dict[str, int]]
    limit_hit: str | None
    generation: int | None
    state_lost: bool
    rolled_back: bool
    inherited: bool
    restored: bool
    variables_lost: list[LostVariable]
    network: list[Contact]
    usage: dict[str, float]
    receipt: Receipt
    json: str

    @property
    def ok(self) -> bool:
        """The code reached its end."""
        return self.status == "ok"

    @property
    def text(self) -> str | None:
        """The last expression's value, as plain text."""
        text = (self.value or {}).get("text/plain")
        return text if isinstance(text, str) else None

    def outputs(self) -> Iterator[Output]:
        """Yields stdout, stderr and the displays in the order in which the code made them."""
        streams = {"stdout": _Stream(self.stdout_bytes), "stderr": _Stream(self.stderr_bytes)}
        displays = iter(self.displays)
        rest: list[dict[str, Any]] = [{"type": name, "bytes": stream.size} for name, stream in streams.items()]
        for part in [*self.order, *rest, *[{"type": "display"}] * len(self.displays)]:
            kind: Any = part["type"]
            if kind == "display" and (display := next(displays, None)) is not None:
                yield Output(kind, display=display)
            elif kind in streams and (text := streams[kind].take(part.get("bytes", 0))):
                yield Output(kind, text)

    def __repr__(self) -> str:
        parts = {"stdout": self.stdout, "stderr": self.stderr, "text": self.text}
        shown = "".join(f" {name}={text[:200]!r}" for name, text in parts.items() if text)
        return f"<Result {self.status}{shown}>"

    def _repr_html_(self) -> str:
        """All of a result is the guest's to choose, so only escaped text and raster images are shown."""
        parts = []
        room = {"stdout": _SHOWN_CHARACTERS, "stderr": _SHOWN_CHARACTERS}
        for output in self.outputs():
            if output.display is not None:
                parts.append(_show(output.display))
            elif room[output.type] >= 0:
                parts.append(_pre(output.text, room[output.type]))
                room[output.type] -= len(output.text)
        parts.append(_show(self.value or {}))
        if self.error and self.error.traceback not in self.stderr:
            parts.append(_pre(self.error.traceback))
        parts += [_pre(f"{file.path} ({file.size} bytes)") for file in self.files]
        parts += [_pre(f"{lost.path} was not kept: {lost.reason}") for lost in self.not_kept]
        parts += [_pre(f"The variable {lost.name} was lost: {lost.reason}") for lost in self.variables_lost]
        parts += [_pre(f"{contact.host} was refused") for contact in self.network if not contact.allowed]
        notes = [self.status, "fresh" if self.receipt.fresh else "not fresh", f"receipt {self.receipt.id[:12]}"]
        notes += [f"{name} truncated" for name in self.truncated]
        return f"<div>{''.join(parts)}<small>{html.escape(' · '.join(notes))}</small></div>"


@dataclass(frozen=True)
class Exit:
    """How a process ended, verified. `json` is the document as it came, to save for `sealbox verify`."""

    id: str
    status: Literal["exited", "timeout", "out_of_memory", "killed"]
    exit_code: int | None
    signal: int | None
    limit_hit: str | None
    reason: str | None  # why the server ended it, if not for a limit
    receipt: Receipt = field(repr=False)
    json: str = field(repr=False)

    @property
    def network(self) -> list[Contact]:
        """What its sandbox reached or was refused meanwhile."""
        return contacts_of(self.receipt.observed)

    @property
    def output_left_open(self) -> bool:
        """A child still held its stdout or stderr. What that writes later is dropped."""
        return bool(self.receipt.observed.get("output_left_open"))

    @property
    def ok(self) -> bool:
        """It exited with 0."""
        return self.status == "exited" and self.exit_code == 0


@dataclass(frozen=True)
class CommandResult(Exit):
    """How a command ended, with all of its output, verified."""

    stdout: str
    stderr: str
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)


class _Stream:
    """Gives raw output out as text, a stretch at a time. A character may span two stretches."""

    def __init__(self, raw: bytes) -> None:
        self.size = len(raw)
        self._raw = io.BytesIO(raw)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def take(self, count: float) -> str:
        return self._decoder.decode(self._raw.read(int(count)), self._raw.tell() == self.size)


def _pre(text: str, room: int = _SHOWN_CHARACTERS) -> str:
    if len(text) > room:
        text = f"{text[:room]}\n[the rest is not shown]"
    return f"<pre>{html.escape(text)}</pre>" if text else ""


def _show(bundle: Bundle) -> str:
    for mime_type in ("image/png", "image/jpeg"):
        data = bundle.get(mime_type)
        if isinstance(data, str) and _BASE64.fullmatch(data):
            return f'<img src="data:{mime_type};base64,{data}">'
    return _pre(str(bundle.get("text/plain", ", ".join(bundle))))


def result_of(fields: dict[str, Any], receipt: Receipt, document: str) -> Result:
    def raw(name: str) -> bytes:
        return base64.b64decode(fields.get(f"{name}_base64", "")) or fields[name].encode()

    def file(f: dict[str, Any]) -> OutputFile:
        content = None if f.get("omitted") else base64.b64decode(f["content_base64"])
        return OutputFile(f["path"], f["size"], f["sha256"], content)

    return Result(
        id=fields["id"],
        status=fields["status"],
        exit_code=fields.get("exit_code"),
        signal=fields.get("signal"),
        stdout=fields["stdout"],
        stderr=fields["stderr"],
        stdout_bytes=raw("stdout"),
        stderr_bytes=raw("stderr"),
        value=fields.get("value"),
        displays=fields["displays"],
        error=GuestError(**fields["error"]) if "error" in fields else None,
        files=[file(f) for f in fields["files"]],
        not_kept=[NotKept(lost["path"], lost["reason"]) for lost in fields.get("not_kept", [])],
        order=fields.get("order", []),
        truncated=fields.get("truncated", {}),
        limit_hit=fields.get("limit_hit"),
        generation=fields.get("generation"),
        state_lost=fields["state_lost"],
        rolled_back=fields.get("rolled_back", False),
        inherited=fields.get("inherited", False),
        restored=fields.get("restored", False),
        variables_lost=[LostVariable(lost["name"], lost["reason"]) for lost in fields.get("variables_lost", [])],
        network=contacts_of(fields),
        usage=fields["usage"],
        receipt=receipt,
        json=document,
    )
