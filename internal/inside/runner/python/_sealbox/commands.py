"""A cell's !commands: bash, with the cell's variables filled in."""

import ast
import io
import os
import re
import subprocess
import sys
from typing import Any

from . import bash, errors, lookups, sources, streams
from .call import memory_file

EXPANSION = re.compile(r"\{\{|\}\}|\$\$|\$\{[^}]*\}|\$([A-Za-z_]\w*)|\{([^{}]+)\}")


class Lines(list[str]):
    """A command's output, with IPython's short names for it."""

    @property
    def n(self) -> str:
        return "\n".join(self)

    @property
    def s(self) -> str:
        return " ".join(self)


def expand(command: str, scope: dict[str, Any]) -> str:
    """Fill in $name and {expression}. What Python does not know is left for the shell."""

    def fill(match: re.Match[str]) -> str:
        name, expression = match.groups()
        if name:
            quoted = command[: match.start()].count("'") % 2
            if not quoted and lookups.is_unloaded(name) and name not in scope:
                from . import askers

                if askers.may_expand(name):
                    lookups.look_up_for(scope, name)
            return str(scope[name]) if name in scope and not quoted else match[0]
        if not expression:
            return match[0][0] if len(match[0]) == 2 else match[0]
        try:
            # The shell has its own meaning for {a,b}.
            return (
                match[0]
                if isinstance(ast.parse(expression, mode="eval").body, ast.Tuple | ast.Constant)
                else str(eval(expression, scope))
            )
        except Exception:
            return match[0]

    return EXPANSION.sub(fill, command)


def caller_scope() -> dict[str, Any]:
    frame = sys._getframe(1)
    while frame.f_back and (sources.is_ours(frame) or errors.runs_magic(frame)):
        frame = frame.f_back
    return frame.f_globals if frame.f_locals is frame.f_globals else {**frame.f_globals, **frame.f_locals}


def shell(command: str) -> None:
    scope = caller_scope()
    scope["_exit_code"] = run_bash("-c", expand(command, dict(scope)))


def output_of(command: str) -> Lines:
    scope = caller_scope()
    done = subprocess.run(
        ["bash", "-c", expand(command, dict(scope))],
        executable=bash.find(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    scope["_exit_code"] = done.returncode
    return Lines(done.stdout.decode("utf-8", "replace").splitlines())


def run_script(code: bytes, argv: list[str]) -> int:
    """Run a bash script, and return its exit code."""
    status = run_bash(bash.save("main.sh", code), *argv)
    return status if status >= 0 else 128 - status


def run_bash(*arguments: str) -> int:
    """Run bash, whose output is captured where the cell's own is."""
    streams.drain()
    # Files, since a pipe would have to wait for background jobs.
    files = [open(memory_file(b"output"), "rb") if is_captured(each) else None for each in (sys.stdout, sys.stderr)]
    status = subprocess.call(["bash", *arguments], executable=bash.find(), stdout=files[0], stderr=files[1])
    for file, stream in zip(files, (sys.stdout, sys.stderr), strict=True):
        if file:
            with file:
                stream.write(os.pread(file.fileno(), file.tell(), 0).decode("utf-8", "replace"))
    streams.drain()
    return status


def is_captured(stream: object) -> bool:
    return isinstance(stream, io.StringIO)
