"""Drives a peer that is used from Python, for the benchmark.

    python peers.py PEER [MODULE...]

It imports the modules, and prints the pid of the peer's process. Then for each line
[code, stdout, count] it runs the code that often, and prints the nanoseconds that each run took.
"""

import gc
import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A pid, and a function that runs code and returns what that printed.
Peer = tuple[int, Callable[[str], str]]


@contextmanager
def jupyter() -> Iterator[Peer]:
    from jupyter_client.manager import start_new_kernel

    def run(code: str) -> str:
        printed: list[str] = []
        client.execute_interactive(code, output_hook=lambda out: printed.append(out["content"].get("text", "")))
        return "".join(printed)

    manager, client = start_new_kernel(kernel_name="python3", stderr=subprocess.DEVNULL)
    try:
        yield manager.provisioner.pid, run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@contextmanager
def fork() -> Iterator[Peer]:
    """The floor: a new process for each call, with no walls, no HTTP and no receipt."""

    def run(code: str) -> str:
        ours, theirs = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.dup2(theirs, 1)
                exec(code, {})
                sys.stdout.flush()
            finally:
                os._exit(0)
        os.close(theirs)
        with open(ours) as output:
            printed = output.read()
        os.waitpid(child, 0)
        return printed

    gc.freeze()
    yield os.getpid(), run


@contextmanager
def sandlock() -> Iterator[Peer]:
    from sandlock import Sandbox

    def run(code: str) -> str:
        return str(Sandbox(fs_readable=["/"]).run([sys.executable, "-c", code]).stdout.decode())

    yield os.getpid(), run


@contextmanager
def monty() -> Iterator[Peer]:
    from pydantic_monty import Monty

    def run(code: str) -> str:
        printed: list[str] = []
        with pool.checkout() as session:
            session.feed_run(code, print_callback=lambda _, text: printed.append(text))
        return "".join(printed)

    with Monty() as pool:
        yield os.getpid(), run


def timed(run: Callable[[str], str], code: str, expected: str) -> int:
    start = time.perf_counter_ns()
    printed = run(code)
    took = time.perf_counter_ns() - start
    if printed != expected:
        sys.exit(f"the peer answered {code!r} with {printed!r}")
    return took


def main(peer: str, *modules: str) -> None:
    for module in modules:
        importlib.import_module(module)
    with {"jupyter": jupyter, "fork": fork, "sandlock": sandlock, "monty": monty}[peer]() as (pid, run):
        print(pid, flush=True)
        for line in sys.stdin:
            code, expected, count = json.loads(line)
            print(json.dumps([timed(run, code, expected) for _ in range(count)]), flush=True)


main(*sys.argv[1:])
