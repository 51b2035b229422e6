"""Runs the calls on stdin, a JSON list, in a Jupyter kernel, and prints what each gave."""

import json
import sys
from pathlib import Path

from jupyter_client.manager import KernelManager


def run(kernel, call):
    for name, content in (call["Files"] or {}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    cell = {"Stdout": "", "DisplayTypes": []}

    def take(message):
        kind, content = message["msg_type"], message["content"]
        if kind == "stream" and content["name"] == "stdout":
            cell["Stdout"] += content["text"].replace("\r\n", "\n")
        elif kind == "error":
            cell["Error"] = content["ename"]
        elif kind == "execute_result":
            cell["Value"], cell["ValueTypes"] = content["data"]["text/plain"], sorted(content["data"])
        elif kind == "display_data":
            cell["DisplayTypes"].append(sorted(content["data"]))

    kernel.execute_interactive(call["Code"], output_hook=take, stop_on_error=False, timeout=300)
    return cell


manager = KernelManager(transport="ipc", ip="kernel")
manager.start_kernel(stdout=sys.stderr)
try:
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(300)
    print(json.dumps([run(client, call) for call in json.load(sys.stdin)]))
finally:
    manager.shutdown_kernel(now=True)
