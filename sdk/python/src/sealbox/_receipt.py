"""Keys, envelopes and chains."""

import base64
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ._errors import VerificationError
from ._json import Members, parse, sha256, text_of

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "https://github.com/sealbox-dev/sealbox/receipt/v1"
_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----")


class Keys:
    """The public keys that you trust: the output of `sealbox key public --all`, or a file that holds it."""

    def __init__(self, source: "KeySource") -> None:
        self._by_id: dict[str, ec.EllipticCurvePublicKey] = {}
        if isinstance(source, Keys):
            self._by_id = source._by_id
            return
        text = _pem_text(source)
        blocks = _PEM.findall(text)
        if not blocks or len(blocks) != text.count("-----BEGIN"):
            raise ValueError("the key must be PEM public keys alone, as `sealbox key public` prints them")
        for block in blocks:
            spki = base64.b64decode(re.sub(r"\\[nr]", "", block))
            key = serialization.load_der_public_key(spki)
            if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
                raise ValueError("the key is not an ECDSA P-256 key")
            self._by_id[sha256(spki)] = key

    def _check(self, key_id: str, signature: bytes, payload: bytes) -> None:
        if key_id not in self._by_id:
            raise VerificationError("receipt.signatures[0].keyid", f"is {key_id[:64]!r}, which is not a trusted key")
        signed = b"DSSEv1 %d %s %d %s" % (len(_PAYLOAD_TYPE), _PAYLOAD_TYPE.encode(), len(payload), payload)
        try:
            self._by_id[key_id].verify(signature, signed, ec.ECDSA(hashes.SHA256()))
        except InvalidSignature:
            raise VerificationError("receipt.payload", "or receipt.signatures[0].sig was changed") from None


KeySource = Keys | str | bytes | os.PathLike[str]


def _pem_text(source: str | bytes | os.PathLike[str]) -> str:
    if isinstance(source, str) and "-----" in source:
        return source
    return text_of(source if isinstance(source, bytes) else Path(source).read_bytes())


@dataclass(frozen=True)
class Receipt:
    """What a trusted key signed. The three dictionaries are those of the specification."""

    id: str
    key_id: str
    kind: str
    execution: str | None
    requested: dict[str, Any]
    observed: dict[str, Any]
    reported: dict[str, Any]

    @property
    def fresh(self) -> bool:
        """No earlier guest code can have shaped the call."""
        return self.kind == "execution" and self.observed.get("fresh") is True

    @property
    def self_contained(self) -> bool:
        """The call had a new process, and loaded no saved variables. Its sandbox's files were still inputs."""
        new_process = self.requested.get("state") in ("none", "files", "variables")
        return self.kind == "execution" and new_process and not self.observed.get("inherited")

    @property
    def parent(self) -> str | None:
        """Of a fork's first receipt: the id of the last one of the sandbox that was copied."""
        return self.observed.get("parent") if self.kind == "forked" else None

    @property
    def previous(self) -> str | None:
        """The id of the receipt before this one in its sandbox's chain."""
        return self.observed.get("previous")


def open_receipt(envelope: bytes | str | dict[str, Any], key: KeySource) -> Receipt:
    """Returns the content of a bare receipt, if a trusted key signed it."""
    outer = Members("receipt", envelope if isinstance(envelope, dict) else parse(envelope))
    outer.equal("payloadType", _PAYLOAD_TYPE)
    payload = outer.binary("payload")
    signatures = outer.items("signatures")
    outer.require(len(signatures) == 1, "signatures", "must hold one signature")
    outer.end()
    inner = Members("receipt.signatures[0]", signatures[0])
    key_id, signature = inner.text("keyid"), inner.binary("sig")
    inner.end()
    Keys(key)._check(key_id, signature, payload)

    statement = json.loads(payload)
    known = statement.get("_type") == _STATEMENT_TYPE and statement.get("predicateType") == _PREDICATE_TYPE
    outer.require(known, "payload", "is not a receipt that this release can read")
    p = statement["predicate"]
    return Receipt(
        sha256(payload), key_id, p["kind"], p.get("execution"), p["requested"], p["observed"], p.get("reported", {})
    )


def check_chain(receipts: Sequence[Receipt]) -> None:
    """Raises VerificationError unless the receipts, oldest first, are an unbroken stretch of one sandbox's history.

    A fork's history goes on from its parent's.
    """
    if not receipts:
        raise VerificationError("chain", "needs a receipt")
    for i, (before, after) in enumerate(pairwise(receipts), 1):
        sandbox = before.requested.get("sandbox")
        follows = sandbox == after.requested.get("sandbox") and after.previous == before.id
        if not sandbox or not (follows or after.parent == before.id):
            raise VerificationError("chain", f"breaks between receipts {i} and {i + 1}")
