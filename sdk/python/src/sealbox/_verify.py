"""Holding a result against its receipt, and the receipt against the request."""

import base64
from collections.abc import Mapping
from typing import Any

from ._errors import VerificationError
from ._json import Members, digest, parse, sha256, text_of
from ._paths import normalized
from ._receipt import KeySource, Receipt, open_receipt
from ._result import Exit, Result, result_of

_SIGNED_IF_PRESENT = ("exit_code", "signal", "truncated", "limit_hit", "generation", "rolled_back")


def verify(
    document: bytes | str,
    key: KeySource,
    *,
    request: Mapping[str, Any] | None = None,
    sandbox: str | None = None,
    sandbox_env: Mapping[str, str] | None = None,
    subject: str | None = None,
    fresh: bool = False,
    self_contained: bool = False,
) -> Result:
    """Returns the result in a JSON document, if a trusted key signed every field of it.

    `request` is the body that was sent, which the receipt must answer exactly, in `sandbox` or else as a one-shot.
    Without it, the result may be the answer to anyone's request. `sandbox_env` is what the sandbox was made with.
    `fresh` and `self_contained` demand those properties of the receipt.
    """
    fields = parse(document)
    members = Members("", fields)
    receipt = open_receipt(members.nested("receipt").left, key)
    members.require(receipt.kind == "execution", "receipt", f"records a {receipt.kind}, which has no result")
    _check_result(members, receipt)

    asked = receipt.requested
    if request is not None:
        _check_request(request, asked)
    one_shot = request is not None and not sandbox
    if one_shot:
        sandbox, sandbox_env = "", sandbox_env or {}
    _check_place(asked, subject, sandbox if one_shot else sandbox or None, sandbox_env)
    network = (request or {}).get("network") or {}
    for part in ("allow", "secrets") if one_shot else ():
        _demand("network", set(asked.get("network", {}).get(part, [])) <= set(network.get(part) or []))
    is_closed = not network.get("allow") and "tool_calls" not in receipt.observed
    if (fresh or (one_shot and is_closed)) and not receipt.fresh:
        raise VerificationError("fresh", "was demanded, but earlier code, a connection or a tool may have shaped it")
    if self_contained and not receipt.self_contained:
        raise VerificationError("self_contained", "was demanded, but the call had the variables of earlier calls")
    return result_of(fields, receipt, text_of(document))


def verify_process(
    document: bytes | str,
    key: KeySource,
    *,
    request: Mapping[str, Any] | None = None,
    sandbox: str | None = None,
    sandbox_env: Mapping[str, str] | None = None,
    subject: str | None = None,
) -> Exit:
    """Returns how a process ended, if a trusted key signed that. `request` is the body that started it."""
    reply = Members("", parse(document))
    receipt = open_receipt(reply.nested("receipt").left, key)
    reply.require(receipt.kind == "process_end", "receipt", f"records a {receipt.kind}, not the end of a process")
    seen = receipt.observed
    reply.equal("id", seen["process"])
    ending: dict[str, Any] = {name: seen.get(name) for name in ("status", "exit_code", "signal", "limit_hit", "reason")}
    for name, signed in (ending | {name: seen.get(name) for name in ("network", "output_left_open")}).items():
        reply.require(digest(reply.left.get(name)) == digest(signed), name)
    if request is not None:
        _check_command(request, receipt.requested)
    _check_place(receipt.requested, subject, sandbox, sandbox_env)
    return Exit(id=seen["process"], receipt=receipt, json=text_of(document), **ending)


def _check_place(
    asked: dict[str, Any], subject: str | None, sandbox: str | None, sandbox_env: Mapping[str, str] | None
) -> None:
    _demand("subject", subject in (None, asked.get("subject", "")))
    _demand("sandbox", sandbox in (None, asked.get("sandbox", "")))
    if sandbox_env is not None:
        made_with = digest(dict(sandbox_env)) if sandbox_env else None
        _demand("sandbox_env", asked.get("sandbox_variables_sha256") == made_with)


def _check_command(request: Mapping[str, Any], asked: dict[str, Any]) -> None:
    argv, timeout = request.get("argv"), request.get("timeout_seconds")
    _demand("nonce", asked.get("nonce", "") == request.get("nonce", ""))
    _demand("command", asked.get("code_sha256") == sha256(request.get("command", "")))
    _demand("argv", asked.get("arguments_sha256") == (digest(["", *argv]) if argv else None))
    _demand("env", asked.get("variables_sha256") == digest(request.get("env", {})))
    _demand("cwd", asked.get("cwd", "") == request.get("cwd", ""))
    _demand("terminal", asked.get("verb") == ("terminal" if request.get("terminal") else None))
    _demand("timeout", not timeout or 0 < asked.get("limits", {}).get("timeout_seconds", 0) <= timeout)


def _check_result(result: Members, receipt: Receipt) -> None:
    seen = receipt.observed
    result.equal("id", receipt.execution)
    result.equal("status", seen["status"])
    result.equal("usage", seen["usage"])
    result.equal("state_lost", seen.get("state_lost", False))
    for name in _SIGNED_IF_PRESENT:
        if name in seen:
            result.equal(name, seen[name])
    for name in ("stdout", "stderr"):
        _check_stream(result, name, seen[f"{name}_sha256"])
    _check_reported(result, receipt.reported)
    _check_files(result, seen.get("files", []))
    for name, signed in seen.get("others", {}).items():
        result.require(digest(result.take(name)) == signed, name)
    result.end()


def _check_stream(result: Members, name: str, signed: str) -> None:
    text, twin = result.text(name), f"{name}_base64"
    if sha256(text) != signed:
        result.require(twin in result.left, name)
        raw = result.binary(twin)
        result.require(sha256(raw) == signed, twin)
        result.require(raw.decode(errors="replace") == text, name)


def _check_reported(result: Members, reported: dict[str, Any]) -> None:
    if "value_sha256" in reported:
        result.require(digest(result.take("value")) == reported["value_sha256"], "value")
    displays, signed = result.items("displays"), reported.get("displays_sha256", [])
    result.require(len(displays) == len(signed), "displays")
    for i, display in enumerate(displays):
        if digest(display) != signed[i]:
            raise VerificationError(f"displays[{i}]")
    if "error" in reported:
        error = result.nested("error")
        error.equal("name", reported["error"]["name"])
        for name in ("message", "traceback"):
            error.require(sha256(error.text(name)) == reported["error"][f"{name}_sha256"], name)
        error.end()


def _check_files(result: Members, signed: list[dict[str, Any]]) -> None:
    files = result.items("files")
    result.require(len(files) == len(signed), "files")
    for i, expected in enumerate(signed):
        file = Members(f"files[{i}]", files[i])
        for name in ("path", "size", "sha256"):
            file.equal(name, expected[name])
        if expected.get("omitted"):
            file.equal("omitted", True)
        else:
            file.require(sha256(file.binary("content_base64")) == expected["sha256"], "content_base64")
        file.end()


def _demand(name: str, met: bool) -> None:
    if not met:
        raise VerificationError(name, "in the receipt is not what was sent")


def _twin_digest(fields: Mapping[str, Any], name: str) -> str:
    return sha256(base64.b64decode(fields.get(f"{name}_base64", "")) or fields.get(name, ""))


def _tools_digest(tools: list[Mapping[str, Any]]) -> str | None:
    parts = [[t["name"], t.get("description") or "", t.get("parameters"), bool(t.get("async"))] for t in tools]
    return digest(parts) if parts else None


def _check_request(request: Mapping[str, Any], asked: dict[str, Any]) -> None:
    arguments = [request.get("filename", ""), *request.get("args", [])]
    _demand("nonce", asked.get("nonce", "") == request.get("nonce", ""))
    _demand("code", asked.get("code_sha256") == _twin_digest(request, "code"))
    _demand("stdin", asked.get("stdin_sha256") == _twin_digest(request, "stdin"))
    _demand("env", asked.get("variables_sha256") == digest(request.get("env", {})))
    _demand("args", asked.get("arguments_sha256") == (None if arguments == [""] else digest(arguments)))
    _demand("cwd", asked.get("cwd", "") == request.get("cwd", ""))
    _demand("verb", "verb" not in asked)
    _demand("tools", asked.get("tools_sha256") == _tools_digest(request.get("tools") or []))
    _demand("language", asked.get("language") == (request.get("language") or "python"))
    _demand("environment", not request.get("environment") or asked.get("environment") == request["environment"])
    sent = {normalized(f["path"]): _twin_digest(f, "content") for f in request.get("files", [])}
    _demand("files", sent == {f["path"]: f["sha256"] for f in asked.get("files", [])})
    for name, limit in request.get("limits", {}).items():
        _demand("limits", not limit or 0 < asked.get("limits", {}).get(name, 0) <= limit)
