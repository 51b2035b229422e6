class SealboxError(Exception):
    """The base of this package's errors. What the code does is never one: see Result.status."""


class TransportError(SealboxError):
    """The server could not be reached, or its answer was cut short."""


class ArchiveError(SealboxError):
    """A downloaded archive is damaged, or has an entry that is not safe to unpack."""


class OutputLimitError(SealboxError):
    """A command wrote more to one stream than `max_output_bytes`, and was ended."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.limit = limit

    def __str__(self) -> str:
        return f"the output is over the limit of {self.limit} bytes"


class Problem(SealboxError):
    """The server refused or failed. `code` is stable, such as "busy" or "policy_denied"."""

    def __init__(
        self, code: str, status: int, detail: str, rule: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(code, status, detail, rule, retry_after)
        self.code = code
        self.status = status
        self.detail = detail
        self.rule = rule
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class VerificationError(SealboxError):
    """A reply cannot be trusted. `field` names what its receipt contradicts."""

    def __init__(self, field: str, reason: str = "does not match the receipt") -> None:
        super().__init__(field, reason)
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.field or 'the document'} {self.reason}"
