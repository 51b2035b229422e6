import base64
import html
import re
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
    truncated: dict[str, dict[str, int]]
    limit_hit: str | None
    generation: int | None
    state_lost: bool
    rolled_back: bool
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

    def __repr__(self) -> str:
        parts = {"stdout": self.stdout, "stderr": self.stderr, "text": self.text}
        shown = "".join(f" {name}={text[:200]!r}" for name, text in parts.items() if text)
        return f"<Result {self.status}{shown}>"

    def _repr_html_(self) -> str:
        """All of a result is the guest's to choose, so only escaped text and raster images are shown."""
        parts = [_pre(self.stdout), _pre(self.stderr)]
        parts += [_show(bundle) for bundle in [*self.displays, self.value or {}]]
        if self.error and self.error.traceback not in self.stderr:
            parts.append(_pre(self.error.traceback))
        parts += [_pre(f"{file.path} ({file.size} bytes)") for file in self.files]
        notes = [self.status, "fresh" if self.receipt.fresh else "not fresh", f"receipt {self.receipt.id[:12]}"]
        notes += [f"{name} truncated" for name in self.truncated]
        return f"<div>{''.join(parts)}<small>{html.escape(' · '.join(notes))}</small></div>"


def _pre(text: str) -> str:
    if len(text) > _SHOWN_CHARACTERS:
        text = f"{text[:_SHOWN_CHARACTERS]}\n[{len(text) - _SHOWN_CHARACTERS} more characters]"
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
        truncated=fields.get("truncated", {}),
        limit_hit=fields.get("limit_hit"),
        generation=fields.get("generation"),
        state_lost=fields["state_lost"],
        rolled_back=fields.get("rolled_back", False),
        usage=fields["usage"],
        receipt=receipt,
        json=document,
    )
