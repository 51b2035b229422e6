"""What the adapters that run Python cells share."""

from .._result import Result
from .._sync import Client


def sync_client(client: Client | None) -> Client:
    if client is not None and not isinstance(client, Client):
        raise TypeError("this framework runs code on threads: pass sealbox.Client() or sealbox.local()")
    return client or Client()


def transcript(result: Result) -> str:
    """Returns both streams in order, and then all else that a model must know of the call."""
    text = "".join(output.text for output in result.outputs())
    if result.error and result.error.traceback not in text:
        text += result.error.traceback
    notes = [f"Some of the {name} was left out." for name in result.truncated]
    notes += [f"{lost.path} was not kept: {lost.reason}" for lost in result.not_kept]
    notes += [f"The variable {lost.name} was lost: {lost.reason}" for lost in result.variables_lost]
    if result.status == "exited" and result.exit_code:
        notes.append(f"The code exited with {result.exit_code}.")
    elif result.status not in ("ok", "error", "exited"):
        notes.append(f"The code was stopped: {result.status}.")
    if result.limit_hit:
        notes.append(f"It reached its limit of {result.limit_hit}.")
    if result.state_lost:
        notes.append("The interpreter was restarted, and earlier variables may be gone.")
    if notes and text and not text.endswith("\n"):
        text += "\n"
    return text + "".join(f"[sealbox] {note}\n" for note in notes)


def succeeded(result: Result) -> bool:
    return result.ok or result.status == "exited" and not result.exit_code
