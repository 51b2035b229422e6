"""Drives a Jupyter kernel for the benchmark.

It prints the kernel's pid. Then for each line [code, stdout, count] it runs the
cell that often, and prints the nanoseconds that each run took.
"""

import json
import subprocess
import sys
import time
from typing import Any

from jupyter_client.manager import start_new_kernel


def time_cell(client: Any, code: str, expected: str) -> int:
    printed: list[str] = []
    start = time.perf_counter_ns()
    reply = client.execute_interactive(code, output_hook=lambda out: printed.append(out["content"].get("text", "")))
    took = time.perf_counter_ns() - start
    if reply["content"]["status"] != "ok" or "".join(printed) != expected:
        sys.exit(f"the kernel answered {code!r} with {printed!r}")
    return took


def main() -> None:
    manager, client = start_new_kernel(kernel_name="python3", stderr=subprocess.DEVNULL)
    try:
        print(manager.provisioner.pid, flush=True)
        for line in sys.stdin:
            code, expected, count = json.loads(line)
            print(json.dumps([time_cell(client, code, expected) for _ in range(count)]), flush=True)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


main()
