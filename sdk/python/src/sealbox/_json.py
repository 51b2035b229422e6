"""Strict reading and digests of JSON, as the receipt specification has them."""

import base64
import hashlib
import json
import math
import re
from typing import Any

from ._errors import VerificationError

_MAX_DEPTH = 128
_SURROGATE = re.compile("[\ud800-\udfff]")
_PLAIN_KEY = re.compile(r"[A-Za-z0-9_/+-]{1,64}")


def sha256(data: bytes | str) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def digest(value: Any) -> str:
    return sha256(canonical(value))


def canonical(value: Any) -> bytes:
    if value is None:
        return b"n"
    if isinstance(value, bool):
        return b"t" if value else b"f"
    if isinstance(value, int | float):
        return b"d%s;" % (b"?" if value != value else _decimal(repr(value)).encode())
    if isinstance(value, str):
        raw = value.encode()
        return b"s%d:%s" % (len(raw), raw)
    if isinstance(value, list):
        return b"[%s]" % b"".join(map(canonical, value))
    # Code points sort as their UTF-8 does.
    return b"{%s}" % b"".join(canonical(key) + canonical(value[key]) for key in sorted(value))


def _decimal(literal: str) -> str:
    mantissa, _, power = literal.lower().partition("e")
    whole, _, fraction = mantissa.lstrip("-").partition(".")
    digits = (whole + fraction).lstrip("0")
    if not digits:
        return "0"
    significant = digits.rstrip("0")
    exponent = int(power or 0) + len(digits) - len(significant) - len(fraction)
    return f"{'-' if mantissa[0] == '-' else ''}{significant}e{exponent}"


def _float(literal: str) -> float:
    """A number that a float cannot hold becomes NaN, which matches no receipt."""
    value = float(literal)
    return value if math.isfinite(value) and _decimal(repr(value)) == _decimal(literal) else math.nan


def text_of(document: bytes | str) -> str:
    """Drops a byte order mark, and decodes the UTF-16 that PowerShell's > writes."""
    if isinstance(document, bytes):
        return document.decode(json.detect_encoding(document))
    return document.removeprefix("\ufeff")


def parse(document: bytes | str) -> Any:
    """Reads JSON, and refuses repeated keys and lone surrogates, which libraries disagree about."""
    try:
        return _checked(json.loads(text_of(document), object_pairs_hook=tuple, parse_float=_float), "", 0)
    except (ValueError, RecursionError) as error:
        raise VerificationError("", f"is not JSON: {error}") from None


def _checked(value: Any, path: str, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise VerificationError("", "is nested too deeply")
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        raise VerificationError(path, "has a lone surrogate")
    if isinstance(value, list):
        return [_checked(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(value)]
    if not isinstance(value, tuple):
        return value
    members = {}
    for key, item in value:
        if _checked(key, path, depth) in members:
            raise VerificationError(_member(path, key), "appears twice")
        members[key] = _checked(item, _member(path, key), depth + 1)
    return members


def _member(parent: str, key: str) -> str:
    name = key if _PLAIN_KEY.fullmatch(key) else json.dumps(key[:64])
    return f"{parent}.{name}" if parent else name


class Members:
    """An object under examination. Each member is taken once, and `end` objects to any that is left."""

    def __init__(self, path: str, value: Any) -> None:
        if not isinstance(value, dict):
            raise VerificationError(path, "is not a JSON object")
        self._path = path
        self.left: dict[str, Any] = dict(value)

    def require(self, ok: bool, key: str, reason: str = "does not match the receipt") -> None:
        if not ok:
            raise VerificationError(_member(self._path, key), reason)

    def take(self, key: str) -> Any:
        self.require(key in self.left, key, "is missing")
        return self.left.pop(key)

    def nested(self, key: str) -> "Members":
        return Members(_member(self._path, key), self.take(key))

    def text(self, key: str) -> str:
        value = self.take(key)
        self.require(isinstance(value, str), key, "is not a string")
        return str(value)

    def items(self, key: str) -> list[Any]:
        value = self.take(key)
        self.require(isinstance(value, list), key, "is not a list")
        return list(value)

    def binary(self, key: str) -> bytes:
        text = self.text(key)
        try:
            raw = base64.b64decode(text)
        except ValueError:
            raw = b""
        self.require(base64.b64encode(raw).decode() == text, key, "is not base64")
        return raw

    def equal(self, key: str, expected: Any) -> None:
        if not isinstance(expected, dict):
            self.require(canonical(self.take(key)) == canonical(expected), key)
            return
        inner = self.nested(key)
        for name in sorted(expected):
            inner.equal(name, expected[name])
        inner.end()

    def end(self) -> None:
        if self.left:
            self.require(False, min(self.left), "is not covered by the receipt")
