"""One call's tools, without any input or output: what was offered, called and answered."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ._errors import Problem, SealboxError, VerificationError
from ._json import digest, sha256
from ._receipt import Receipt
from ._signatures import Function

Tools = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]
MOST_AT_ONCE = 64  # The server's bound.


class ToolCall:
    """A call that the code has made. Its entry is what the receipt must say of it."""

    def __init__(self, event: dict[str, Any], functions: dict[str, Function]) -> None:
        self._id, self._arguments = event["id"], event["arguments"]
        self._function = functions.get(event["name"])
        self._asked = self.entry = {"name": event["name"], "arguments_sha256": digest(self._arguments)}
        self.is_async = bool(self._function and self._function.is_async)
        self.answer = b""  # The body to send.
        self._is_refused = False

    def invoke(self) -> Any:
        if self._function is None:
            raise LookupError("there is no such tool")
        return self._function(self._arguments)

    def succeed(self, value: object) -> None:
        try:
            answer = json.dumps({"id": self._id, "value": value}, ensure_ascii=False, allow_nan=False).encode()
            signed = digest(json.loads(answer)["value"])
        except (TypeError, ValueError, RecursionError) as error:
            self._fail(f"the tool's value is not JSON: {error}")
        else:
            self.answer, self.entry = answer, self._asked | {"value_sha256": signed}

    def fail(self, error: BaseException) -> None:
        self._fail(f"{type(error).__name__}: {error}")

    def _fail(self, message: str) -> None:
        message = message.encode(errors="backslashreplace").decode()
        self.answer = json.dumps({"id": self._id, "error": message}).encode()
        self.entry = self._asked | {"error_sha256": sha256(message)}

    def pauses(self) -> Iterator[float]:
        """Yields the seconds to wait before each try to send the answer. The server takes it only once."""
        self._pauses = [1, 0.2, 0]
        while self._pauses:
            yield self._pauses.pop()

    def is_settled_by(self, error: SealboxError) -> bool:
        """Whether a failed try was the last that is needed. It raises the error if no other try can help."""
        status = error.status if isinstance(error, Problem) else 503
        if status in (400, 413) and not self._is_refused:
            self._is_refused = True
            self._fail(f"the tool's answer was refused: {error}")
            self._pauses.append(0)
        elif status != 409 and (not self._pauses or status < 500 and status != 429):
            raise error
        return status == 409  # The execution has ended, or an earlier try got through.

    def signed(self, is_answered: bool) -> dict[str, Any]:
        return self.entry if is_answered else self._asked


class Toolbox:
    def __init__(self, tools: Tools) -> None:
        named = tools.items() if isinstance(tools, Mapping) else [(_name_of(each), each) for each in tools]
        functions = [Function(name, function) for name, function in named]
        self.offered = [function.describe() for function in functions]
        self._functions = {function.name: function for function in functions}
        self._calls: list[ToolCall] = []

    def take(self, event: bytes) -> ToolCall:
        self._calls.append(ToolCall(json.loads(event), self._functions))
        return self._calls[-1]

    def check(self, receipt: Receipt) -> None:
        signed = receipt.observed.get("tool_calls", {"sha256": digest([])})
        unanswered = set(signed.get("unanswered", ()))
        if digest([call.signed(at not in unanswered) for at, call in enumerate(self._calls)]) != signed["sha256"]:
            raise VerificationError("tool_calls", "in the receipt are not those that were received and answered")


def _name_of(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__name__"):
        raise TypeError(f"the tool {type(function).__name__} has no name: pass tools={{name: function}}")
    return function.__name__
