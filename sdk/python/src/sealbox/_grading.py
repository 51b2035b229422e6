"""Gradings: the request, the verified answer, and many at the server's pace."""

import asyncio
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, TypedDict

from ._errors import Problem, SealboxError, TransportError, VerificationError
from ._json import Members, digest, parse, sha256, text_of
from ._local import Content
from ._paths import normalized
from ._protocol import Limits, _twin
from ._receipt import KeySource, Receipt, open_receipt
from ._verify import _demand, _twin_digest

# After a failure of the server's own. A server that is only busy is asked until it has room.
MOST_ATTEMPTS = 4


class Case(TypedDict, total=False):
    stdin: str
    stdout: str


class GradeOptions(TypedDict, total=False):
    """The keyword arguments of `grade`. Give `tests` and `names`, or `cases`."""

    tests: str
    names: Sequence[str]
    test_files: Mapping[str, Content]
    cases: Sequence[Case]
    compare: Literal["tokens", "exact", "numbers"]
    stop_on_fail: bool
    files: Mapping[str, Content]
    language: Literal["python", "bash", "javascript", "typescript"]
    environment: str
    timeout: float
    limits: Limits
    nonce: str


@dataclass(frozen=True)
class CaseResult:
    verdict: Literal["passed", "wrong_answer", "error", "timeout", "out_of_memory"]
    usage: dict[str, float]
    message: str = ""
    fault: str | None = None  # "tests", if it was they that broke
    difference: dict[str, Any] | None = None  # line, expected and got


@dataclass(frozen=True)
class Grading:
    id: str
    verdict: Literal["passed", "failed"]
    passed: int
    total: int
    cases: list[CaseResult]
    receipt: Receipt = field(repr=False)
    json: str = field(repr=False)  # as it came, for `sealbox verify`

    @property
    def ok(self) -> bool:
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        """Else `if client.grade(...)` would reward every solution."""
        return self.ok


def grade_body(code: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - GradeOptions.__annotations__.keys():
        raise TypeError(f"grade() got an unexpected keyword argument {min(unknown)!r}")
    body = {name: value for name, value in options.items() if value is not None}
    if isinstance(body.get("names"), str):
        raise TypeError("names must be a list of names")
    for name in ("files", "test_files"):
        body[name] = [{"path": str(path)} | _twin("content", data) for path, data in body.get(name, {}).items()]
    body |= {"code": code, "names": list(body.get("names", ())), "limits": dict(body.get("limits", {}))}
    body["cases"] = [dict(case) for case in body.get("cases", ())]
    if "timeout" in body:
        body["limits"]["timeout_seconds"] = body.pop("timeout")
    return body | {"nonce": body.get("nonce") or secrets.token_hex(16)}


def verify_grading(
    document: bytes | str, key: KeySource, *, request: Mapping[str, Any] | None = None, subject: str | None = None
) -> Grading:
    """Returns the grading in a JSON document, if a trusted key signed all of it. `request` is what was sent."""
    reply = Members("", parse(document))
    receipt = open_receipt(reply.nested("receipt").left, key)
    reply.require(receipt.kind == "grading", "receipt", f"records a {receipt.kind}, not a grading")
    fields = reply.left
    if digest(fields) != receipt.observed["grading"]["reply_sha256"]:
        raise VerificationError("")
    if request is not None:
        _check_request(request, receipt.requested, fields["salt"])
    _demand("subject", subject in (None, receipt.requested.get("subject", "")))
    known = CaseResult.__annotations__.keys()
    cases = [CaseResult(**{name: case[name] for name in known & case.keys()}) for case in fields["cases"]]
    return Grading(
        fields["id"], fields["verdict"], fields["passed"], fields["total"], cases, receipt, text_of(document)
    )


def _check_request(sent: Mapping[str, Any], asked: dict[str, Any], salt: str) -> None:
    files = [[file["path"], _twin_digest(file, "content")] for file in sent.get("test_files", [])]
    cases = [[case.get("stdin") or "", case["stdout"]] for case in sent.get("cases", [])]
    checks = [salt, sent.get("tests", ""), list(sent.get("names", [])), files, cases, sent.get("compare", "")]
    _demand("nonce", asked.get("nonce", "") == sent.get("nonce", ""))
    _demand("code", asked.get("code_sha256") == sha256(sent["code"]))
    _demand("tests", asked.get("tests_sha256") == digest([*checks, sent.get("stop_on_fail", False)]))
    _demand("language", asked.get("language") == (sent.get("language") or "python"))
    _demand("environment", not sent.get("environment") or asked.get("environment") == sent["environment"])
    inputs = {normalized(file["path"]): _twin_digest(file, "content") for file in sent.get("files", [])}
    _demand("files", inputs == {file["path"]: file["sha256"] for file in asked.get("files", [])})
    for name, limit in sent.get("limits", {}).items():
        _demand("limits", not limit or 0 < asked.get("limits", {}).get(name, 0) <= limit)


def _pause_after(error: SealboxError, failures: "count[int]") -> float:
    """Returns the seconds to wait before asking again, or raises an error that waiting will not mend."""
    code = error.code if isinstance(error, Problem) else "unavailable" if isinstance(error, TransportError) else ""
    if code != "busy" and (code != "unavailable" or next(failures) >= MOST_ATTEMPTS):
        raise error
    return (getattr(error, "retry_after", None) or 1) * random.uniform(0.25, 1.25)


def grade_each(
    grade: Callable[..., Grading], requests: Iterable[Mapping[str, Any]], concurrency: int, return_errors: bool
) -> list[Any]:
    stopped = False

    def patiently(request: Mapping[str, Any]) -> Grading | None:
        failures = count(1)
        while not stopped:
            try:
                return grade(**request)
            except SealboxError as error:
                time.sleep(_pause_after(error, failures))
        return None

    with ThreadPoolExecutor(concurrency) as threads:
        try:
            futures = [threads.submit(patiently, request) for request in requests]
            return [
                each.exception() if return_errors and isinstance(each.exception(), Problem) else each.result()
                for each in futures
            ]
        finally:
            stopped = True


async def grade_each_async(
    grade: Callable[..., Awaitable[Grading]],
    requests: Iterable[Mapping[str, Any]],
    concurrency: int,
    return_errors: bool,
) -> list[Any]:
    if concurrency < 1:
        raise ValueError("concurrency must be above zero")
    places = asyncio.Semaphore(concurrency)

    async def patiently(request: Mapping[str, Any]) -> Grading:
        failures = count(1)
        async with places:
            while True:
                try:
                    return await grade(**request)
                except SealboxError as error:
                    await asyncio.sleep(_pause_after(error, failures))

    async def outcome(request: Mapping[str, Any]) -> Grading | Problem:
        try:
            return await patiently(request)
        except Problem as problem:
            if not return_errors:
                raise
            return problem

    tasks = [asyncio.ensure_future(outcome(request)) for request in requests]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
