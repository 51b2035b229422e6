"""Runs in the sandbox before each step of a smolagents agent. Its stdin has the variables to set.

Its globals are the agent's, so each import is inside a function.
"""


def final_answer(*args: object, **kwargs: object) -> None:
    """Gives the answer to the task, and ends the code."""
    import json

    def plain(value: object) -> object:
        if isinstance(value, set | frozenset):
            return list(value)
        return value.tolist() if hasattr(value, "tolist") else str(value)

    def as_json(value: object) -> object:
        try:
            return json.loads(json.dumps(value, default=plain, allow_nan=False))
        except (TypeError, ValueError):
            return str(value)

    globals()["submit_final_answer"](*map(as_json, args), **{name: as_json(each) for name, each in kwargs.items()})
    raise SystemExit


def _set_variables() -> None:
    import pickle
    import sys

    for name, pickled in pickle.loads(sys.stdin.buffer.read()).items():
        try:
            globals()[name] = pickle.loads(pickled)
        except Exception as error:
            print(f"[sealbox] The variable {name} could not be loaded: {error!r}")


_set_variables()
del _set_variables
