"""Reward functions for RL trainers. The server is that of SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY.

A solution gets 1.0 if it passes everything, and else 0.0. A failure of sealbox's own raises, and is never a reward.
"""

import functools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# verl loads this file by its path, so the import cannot be relative.
from sealbox import Client, GradeOptions, Grading, Problem

_PYTHON = ("python", "python3", "py")
_FENCE = re.compile("(`{3,})")


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """Yields the language and the code of each fenced block."""
    fence = indent = tag = ""
    code: list[str] = []
    for line in text.split("\n"):
        before, ticks, after = parts if len(parts := _FENCE.split(line)) == 3 else (line, "", "")
        if not fence:
            tag = "".join(after.lower().split()[:1])
            # A block of Python may open after text, such as </think>.
            if ticks and (not before.strip() or after.strip().lower() in _PYTHON):
                fence, indent, code = ticks, "" if before.strip() else before, []
        elif ticks >= fence and _closes(before.removeprefix(indent), after.strip()):
            yield tag, "\n".join([*code, before.removeprefix(indent)])
            fence = ""
        else:
            code.append(line.removeprefix(indent))


def _closes(before: str, after: str) -> bool:
    """A fence that is indented further is in a docstring. One may also end the last line of code."""
    if not before.strip():
        return len(before) < 4
    return not before[-1].isspace() and (not after or after.startswith("</"))


def extract_code(completion: str) -> str:
    """Returns the last fenced block of Python, or else the last block, or else all of the text."""
    blocks = list(_blocks(completion))
    found = [code for tag, code in blocks if tag in _PYTHON] or [code for _, code in blocks] or [completion]
    return found[-1].encode(errors="replace").decode()  # A model can write half a surrogate pair.


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: str | Mapping[str, Any],
    extra_info: object = None,
    **options: Any,
) -> float:
    """For verl. `ground_truth` has the arguments of `grade`, or verl's `inputs` and `outputs`, and may be JSON."""
    task = json.loads(ground_truth) if isinstance(ground_truth, str) else ground_truth
    return _rewards([_request(solution_str, {**options, **task})])[0]


def code_reward(completions: Sequence[str | Sequence[Mapping[str, Any]]], **columns: Any) -> list[float]:
    """For TRL. The data set's columns are the arguments of `grade`, such as `tests` and `names`, or `cases`."""
    wanted = {
        name: values
        for name, values in columns.items()
        if name in (*GradeOptions.__annotations__, "inputs", "outputs", "fn_name")
    }
    texts = [each if isinstance(each, str) else each[-1].get("content") or "" for each in completions]
    return _rewards(
        [_request(text, {name: values[i] for name, values in wanted.items()}) for i, text in enumerate(texts)]
    )


def _request(completion: str, task: Mapping[str, Any]) -> dict[str, Any]:
    request = {
        name: value for name, value in task.items() if name in GradeOptions.__annotations__ and value is not None
    }
    # In a data set's column, each row has every row's keys, with None for those that it lacks.
    for name in request.keys() & {"files", "test_files", "limits"}:
        request[name] = {key: value for key, value in request[name].items() if value is not None}
    if task.get("fn_name") or task.get("assert_case") is not None:
        raise ValueError("a task with fn_name or assert_case must be given as tests and names")
    if task.get("inputs") is not None:
        request["cases"] = [{"stdin": i, "stdout": o} for i, o in zip(task["inputs"], task["outputs"], strict=True)]
    return {"stop_on_fail": True, **request, "code": extract_code(completion)}


def _rewards(requests: list[dict[str, Any]]) -> list[float]:
    return [_reward(outcome) for outcome in _client(os.getpid()).grade_many(requests, return_errors=True)]


def _reward(outcome: Grading | Problem) -> float:
    if not isinstance(outcome, Problem):
        return float(outcome.ok)
    # Else a model could end its own training by writing what the policy forbids.
    if outcome.code == "policy_denied":
        return 0.0
    raise outcome


@functools.cache
def _client(pid: int) -> Client:
    """A forked worker must not share its parent's connections."""
    return Client()
