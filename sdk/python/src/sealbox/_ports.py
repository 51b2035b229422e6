"""Requests to a sandbox's ports, without any input or output."""

import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict
from urllib.parse import unquote

import httpx

from ._errors import Problem
from ._protocol import Connection, Handle, checked, route


class FetchOptions(TypedDict, total=False):
    method: str
    headers: Mapping[str, str]
    content: str | bytes
    json: Any
    timeout: float | None  # for any one silence; a minute unless given


def request(connection: Connection, sandbox: Handle, port: int, path: str, options: FetchOptions) -> httpx.Request:
    # Such a path, as from a link in the guest's page, would take the token to another route of the API.
    if ".." in unquote(path.partition("?")[0].partition("#")[0]).split("/"):
        raise ValueError(f"the path {path!r} has a .. in it")
    arguments: dict[str, Any] = {"timeout": 60, **options}
    given = arguments.get("headers", {}).items()
    arguments["headers"] = {name: value for name, value in given if name.lower() != "authorization"}
    address = sandbox._route + route("ports", str(port)) + "/" + path.removeprefix("/")
    return connection.request(arguments.pop("method", "GET"), address, **arguments)


def from_guest(response: httpx.Response) -> httpx.Response:
    """Raises a problem that is sealbox's own."""
    return response if "Sealbox-Port" in response.headers else checked(response)


def excuse_no_previews(problem: Problem) -> None:
    """Raises the problem, unless it is that the server has no previews."""
    if "--preview-domain" not in problem.detail:
        raise problem
    warnings.warn(f"this URL needs the token, so a browser cannot open it: {problem.detail}", stacklevel=3)


def pauses(port: int, timeout: float) -> Iterator[float]:
    """Yields the pause after each try at a port, until the time is up."""
    deadline, pause = time.monotonic() + timeout, 0.01
    yield pause
    while time.monotonic() < deadline:
        yield (pause := min(pause * 1.5, 0.25))
    raise TimeoutError(f"nothing answered on port {port} in {timeout} s")


@contextmanager
def not_yet() -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        if problem.code != "port_unreachable":
            raise
