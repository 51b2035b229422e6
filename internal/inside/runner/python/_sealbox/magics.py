"""The commonest %magics, for an environment without IPython."""

from __future__ import annotations

import contextlib
import getopt
import io
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from . import execute, lookups, report, session, syntax, values
from .commands import caller_scope, expand, output_of, run_script, shell


class UsageError(Exception):
    __module__ = "builtins"


def magic(name: str, line: str, *body: str) -> object:
    if name not in MAGICS:
        known = ", ".join(f"%{each}" for each in MAGICS if each != "!")
        raise UsageError(f"%{name} needs IPython: install it in this environment. These work without it: {known}")
    return MAGICS[name](line, *body)


def options_of(name: str, words: list[str], letters: str) -> tuple[dict[str, str], list[str]]:
    try:
        options, rest = getopt.getopt(words, letters)
    except getopt.GetoptError as error:
        raise UsageError(f"%{name}: {error} without IPython: install it in this environment") from None
    return dict(options), rest


def run_body(text: str, name: str) -> object:
    return execute.run(execute.build(syntax.translate(text)[0], name), caller_scope())


def change_directory(line: str) -> None:
    # The code's own chdir, which the saved form notices.
    sys.modules["os"].chdir(os.path.expanduser(expand(line, dict(caller_scope())).strip("'\"") or "~"))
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
    wall, cpu = time.perf_counter(), time.process_time()
    value = run_body(body or line, "<timed>")
    print(f"CPU time: {time.process_time() - cpu:.3g} s\nWall time: {time.perf_counter() - wall:.3g} s")
    return value


def time_loops(line: str, body: str = "") -> object:
    import timeit

    _, flags, line = re.split(r"^((?:-[oq]*[nr] ?\d+\s*|-[a-z]+(?:\s+|$))*)", line, maxsplit=1)
    options, _ = options_of("timeit", flags.split(), "n:r:oq")
    timer = timeit.Timer(body or line, line if body and line else "pass", globals=caller_scope())
    loops = int(options["-n"]) if "-n" in options else timer.autorange()[0]
    runs = timer.repeat(int(options.get("-r", 3)), loops)
    timings = [run / loops for run in runs]
    if "-q" not in options:
        print(f"{min(timings):.3g} s per loop (best of {len(runs)} runs, {loops} loops each)")
    if "-o" not in options:
        return None
    average = sum(timings) / len(runs)
    stdev = (sum((timing - average) ** 2 for timing in timings) / len(runs)) ** 0.5
    spread = {"best": min(timings), "worst": max(timings), "average": average, "stdev": stdev}
    return SimpleNamespace(loops=loops, repeat=len(runs), all_runs=runs, timings=timings, **spread)


class Captured:
    """What %%capture NAME keeps. Calling it shows all that."""

    def __init__(self, stdout: str, stderr: str, bundles: list[Any]) -> None:
        self.stdout, self.stderr = stdout, stderr
        self.outputs = [SimpleNamespace(data=bundle) for bundle in bundles]

    def __str__(self) -> str:
        return self.stdout

    def show(self) -> None:
        sys.stdout.write(self.stdout)
        sys.stderr.write(self.stderr)
        for output in self.outputs:
            report.publish(output.data)

    __call__ = show


def capture(line: str, body: str) -> object:
    words, stdout, stderr = line.split(), io.StringIO(), io.StringIO()
    bundles: list[Any] = []
    with contextlib.ExitStack() as undo:
        if names := list(filter(str.isidentifier, words)):
            scope = caller_scope()
            undo.callback(lambda: scope.update({names[0]: Captured(stdout.getvalue(), stderr.getvalue(), bundles)}))
        if "--no-stdout" not in words:
            undo.enter_context(contextlib.redirect_stdout(stdout))
        if "--no-stderr" not in words:
            undo.enter_context(contextlib.redirect_stderr(stderr))
        if "--no-display" in words:
            return run_body(body, "<captured>")
        undo.callback(setattr, report, "publish", report.publish)
        report.publish = bundles.append  # type: ignore[assignment]
        if (value := run_body(body, "<captured>")) is not None:
            values.display(value)
        values.show_figures()
    return None


def load_extension(line: str) -> None:
    if line != "autoreload":
        raise UsageError(f"the extension {line} needs IPython: install it in this environment")


def autoreload(line: str) -> None:
    from . import reloading

    if line in ("", "now"):
        reloading.reload_changed()
    elif line in ("0", "off"):
        session.around = None
    elif line in ("2", "all", "3", "complete"):
        reloading.note_new()
        session.around = reloading.around_cell
    else:
        raise UsageError(f"%autoreload {line} needs IPython: install it in this environment")


def bash_cell(line: str, body: str) -> None:
    if status := run_script(body.encode(), []):
        raise subprocess.CalledProcessError(status, "bash")


def alias(command: str, line: str) -> None:
    shell(f"{command} {line}")


def reset(line: str) -> None:
    lookups.forget()
    scope = caller_scope()
    for name in [name for name in scope if not name.startswith("__")]:
        del scope[name]


def run_file(line: str) -> None:
    """Run a script as python would, and keep its variables. With -i it sees the cell's, and with -m it is a module."""
    scope = caller_scope()
    options, argv = options_of("run", shlex.split(expand(line, dict(scope))), "imn")
    if not argv:
        raise UsageError("%run needs the name of a file")
    made = scope if "-i" in options else {}
    with contextlib.ExitStack() as undo:
        undo.callback(lambda: scope.update({name: made[name] for name in made if not name.startswith("__")}))
        undo.callback(setattr, sys, "argv", sys.argv)
        sys.argv = argv
        try:
            if "-m" in options:
                import runpy

                made = runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
                return
            path = os.path.abspath(argv[0] if os.path.isfile(argv[0]) or argv[0].endswith(".py") else f"{argv[0]}.py")
            if "-i" not in options:
                undo.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
                sys.modules["__main__"] = main = execute.new_script_main(path)
                made = vars(main)
                if "-n" in options:
                    made["__name__"] = os.path.basename(path).removesuffix(".py")
            else:
                made["__file__"] = path
                undo.callback(made.pop, "__file__", None)
            sys.path.insert(0, folder := os.path.dirname(path))
            undo.callback(lambda: sys.path.remove(folder) if folder in sys.path else None)
            with open(path, "rb") as file:
                code = compile(file.read(), path, "exec", dont_inherit=True)
            exec(code, made)
        except SystemExit as leaving:
            if leaving.code:
                raise


def write_file(line: str, body: str) -> None:
    path = line.removeprefix("-a ").strip(" '\"")
    with open(path, "a" if line.startswith("-a ") else "w", encoding="utf-8") as file:
        file.write(body.removesuffix("\n") + "\n")
    print(f"Writing {path}")


MAGICS: dict[str, Callable[..., object]] = {
    "!": shell,
    "autoreload": autoreload,
    "cd": change_directory,
    "config": lambda line: None,
    "env": environment,
    **{name: partial(alias, name) for name in ("cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir")},
    "ll": partial(alias, "ls -l"),
    "load_ext": load_extension,
    "matplotlib": lambda line: None,
    "pip": lambda line: shell(f"'{sys.executable}' -m pip {line}"),
    "pwd": lambda line: os.getcwd(),
    "reload_ext": load_extension,
    "reset": reset,
    "run": run_file,
    "sx": output_of,
    "time": timed,
    "timeit": time_loops,
    "%bash": bash_cell,
    "%capture": capture,
    "%sh": bash_cell,
    "%time": timed,
    "%timeit": time_loops,
    "%writefile": write_file,
}
