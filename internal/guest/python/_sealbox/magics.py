"""The parts of IPython's syntax that ordinary notebooks use: !commands, and a few %magics."""

from __future__ import annotations

import ast
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from . import execute, script, streams
from .call import SCRIPTS

LINE = re.compile(r"(\s*)(?:([\w.,\s]+?)\s*=\s*)?(!!|!|%)(.*)", re.DOTALL)
EXPANSION = re.compile(r"\{\{|\}\}|\$\$|\$\{[^}]*\}|\$([A-Za-z_]\w*)|\{([^{}]+)\}")
SELF = "__import__('_sealbox.magics').magics"


class UsageError(Exception):
    __module__ = "builtins"


class Lines(list[str]):
    """A command's output, with IPython's short names for it."""

    @property
    def n(self) -> str:
        return "\n".join(self)

    @property
    def s(self) -> str:
        return " ".join(self)


def translate(text: str) -> str:
    """Turn a cell into Python, line for line. Only a line that the parser refuses is touched."""
    text = text.replace("\r\n", "\n")
    if text.lstrip().startswith(">>>"):
        text = re.sub(r"(?m)^ *(>>>|\.\.\.)( |$)", "", text)
    if text.lstrip().startswith("%%"):
        head, _, body = text.lstrip()[2:].partition("\n")
        name, _, rest = head.partition(" ")
        return f"{SELF}.magic({'%' + name!r}, {rest.strip()!r}, {body!r})"
    lines = textwrap.dedent(text).split("\n") if text.lstrip("\n")[:1].isspace() else text.split("\n")
    while (index := refused_line(lines)) is not None and (match := LINE.fullmatch(lines[index])):
        indent, target, mark, rest = match.groups()
        following = index + 1
        while rest.endswith("\\") and following < len(lines):
            rest, lines[following] = rest[:-1] + " " + lines[following], ""
            following += 1
        if mark == "%":
            name, _, rest = rest.partition(" ")
            call = f"magic({name!r}, {rest.strip()!r})"
        else:
            call = f"shell({rest!r}, {bool(target) or mark == '!!'})"
        lines[index] = f"{indent}{f'{target} = ' if target else ''}{SELF}.{call}"
    return "\n".join(lines)


def refused_line(lines: list[str]) -> int | None:
    try:
        ast.parse("\n".join(lines))
    except SyntaxError as error:
        if error.lineno and error.lineno <= len(lines):
            return error.lineno - 1
    return None


def expand(command: str, scope: dict[str, Any]) -> str:
    """Fill in $name and {expression}. What Python does not know is left for the shell."""

    def fill(match: re.Match[str]) -> str:
        name, expression = match.groups()
        if name:
            quoted = command[: match.start()].count("'") % 2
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
    while frame.f_back and execute.is_ours(frame):
        frame = frame.f_back
    return frame.f_globals if frame.f_locals is frame.f_globals else {**frame.f_globals, **frame.f_locals}


def shell(command: str, capture: bool = False) -> Lines | None:
    streams.flush()
    scope = caller_scope()
    done = subprocess.run(
        ["bash", "-c", expand(command, dict(scope))],
        executable=script.find_bash(),
        stdout=subprocess.PIPE if capture else None,
        stderr=subprocess.STDOUT if capture else None,
    )
    scope["_exit_code"] = done.returncode
    return Lines(done.stdout.decode("utf-8", "replace").splitlines()) if capture else None


def bash(code: bytes, argv: list[str]) -> int:
    """Run a bash script, and return its exit code."""
    streams.flush()
    path = f"{SCRIPTS}/main.sh"
    # An earlier script may still be reading its file.
    if os.path.lexists(path):
        os.unlink(path)
    script.create(path, script.as_bash_reads(code), 0o644)
    status = subprocess.run(["bash", path, *argv], executable=script.find_bash()).returncode
    return status if status >= 0 else 128 - status


def magic(name: str, line: str, *body: str) -> object:
    if name not in MAGICS:
        known = ", ".join(f"%{each}" for each in MAGICS)
        raise UsageError(f"%{name} is not available here. These are: {known}")
    return MAGICS[name](line, *body)


def change_directory(line: str) -> None:
    os.chdir(os.path.expanduser(expand(line, dict(caller_scope())).strip("'\"") or "~"))
    print(os.getcwd())


def environment(line: str) -> object:
    if not line:
        return dict(os.environ)
    name, *value = re.split(r"\s*=\s*|\s+", expand(line, dict(caller_scope())), maxsplit=1)
    if not value:
        return os.environ[name]
    os.environ[name] = value[0]
    print(f"env: {name}={value[0]}")
    return None


def timed(line: str, body: str = "") -> object:
    pieces, scope = execute.build(translate(body or line), "<timed>"), caller_scope()
    wall, cpu = time.perf_counter(), time.process_time()
    value = execute.run(pieces, scope)
    print(f"CPU time: {time.process_time() - cpu:.3g} s\nWall time: {time.perf_counter() - wall:.3g} s")
    return value


def time_loops(line: str, body: str = "") -> None:
    import timeit

    options = dict(re.findall(r"-([nr]) ?(\d+)", flags := re.split(r"^((?:-[nr] ?\d+\s*)*)", line, maxsplit=1)[1]))
    line = line[len(flags) :]
    timer = timeit.Timer(body or line, line if body and line else "pass", globals=caller_scope())
    loops = int(options["n"]) if "n" in options else timer.autorange()[0]
    runs = timer.repeat(int(options.get("r", 3)), loops)
    print(f"{min(runs) / loops:.3g} s per loop (best of {len(runs)} runs, {loops} loops each)")


def bash_cell(line: str, body: str) -> None:
    if status := bash(body.encode(), []):
        raise subprocess.CalledProcessError(status, "bash")


def alias(command: str, line: str) -> None:
    shell(f"{command} {line}")


def reset(line: str) -> None:
    scope = caller_scope()
    for name in [name for name in scope if not name.startswith("__")]:
        del scope[name]


def run_file(line: str) -> None:
    """Run a script in a main module of its own, and keep its variables."""
    scope, before = caller_scope(), sys.argv
    sys.argv = shlex.split(expand(line, dict(scope)))
    try:
        made = runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        sys.argv = before
    scope.update((name, value) for name, value in made.items() if not name.startswith("__"))


def write_file(line: str, body: str) -> None:
    path = line.removeprefix("-a ").strip(" '\"")
    with open(path, "a" if line.startswith("-a ") else "w", encoding="utf-8") as file:
        file.write(body.removesuffix("\n") + "\n")
    print(f"Writing {path}")


MAGICS: dict[str, Callable[..., object]] = {
    "cd": change_directory,
    "config": lambda line: None,
    "env": environment,
    **{name: partial(alias, name) for name in ("cat", "cp", "ls", "mkdir", "mv", "rm")},
    "matplotlib": lambda line: None,
    "pip": lambda line: shell(f"'{sys.executable}' -m pip {line}"),
    "pwd": lambda line: os.getcwd(),
    "reset": reset,
    "run": run_file,
    "time": timed,
    "timeit": time_loops,
    "%bash": bash_cell,
    "%sh": bash_cell,
    "%time": timed,
    "%timeit": time_loops,
    "%writefile": write_file,
}
