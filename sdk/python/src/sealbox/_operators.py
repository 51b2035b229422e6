"""What sandboxes and calls use, and the period that a list or a total covers."""

from datetime import datetime, timezone
from typing import Literal, TypedDict

from ._protocol import with_query

Scope = Literal["owner", "tenant"]


class _ActivityExtras(TypedDict, total=False):
    subject: str
    sandbox: str  # in which a call runs
    metadata: dict[str, str]


class Activity(_ActivityExtras):
    id: str
    kind: Literal["sandbox", "one-shot", "grading", "call"]
    tenant: str
    state: str
    status: Literal["running", "paused", "queued"]
    cpu_ms: float
    memory_bytes: int
    disk_bytes: int
    age_seconds: float
    created_at: str


class _ActivityReportExtras(TypedDict, total=False):
    unreached: list[str]  # replicas that did not answer


class ActivityReport(_ActivityReportExtras):
    activity: list[Activity]
    scope: Scope


class _OwnerUsageExtras(TypedDict, total=False):
    subject: str


class OwnerUsage(_OwnerUsageExtras):
    tenant: str
    calls: int
    cpu_ms: float
    wall_ms: float
    sandboxes: int


class _UsageReportExtras(TypedDict, total=False):
    since: str
    until: str


class UsageReport(_UsageReportExtras):
    usage: list[OwnerUsage]
    scope: Scope


def with_period(address: str, since: datetime | None, until: datetime | None) -> str:
    """A time with no zone is local, as elsewhere in Python."""
    ends = {"since": since, "until": until}
    return with_query(address, {name: at.astimezone(timezone.utc).isoformat() for name, at in ends.items() if at})
