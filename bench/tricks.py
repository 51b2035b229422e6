"""Measures what each speed trick of the zygote gains. Run it as root:

    python3 bench/tricks.py SEALBOX PYTHON

Each trick is taken out of a copy of the binary, by changing a line of the Python
that it embeds. The servers take turns. The figure is the processor time of a
server and all below it, which a busy machine disturbs less than the clock's.
"""

import contextlib
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

# The code to replace, and what takes its place.
TRICKS = {
    "nothing": (b"", b""),
    "immortal objects": (b"immortal.immortalize()", b"pass"),
    "rehearsal in the guest": (b"rehearsal.run()", b"pass"),
    "huge pages": (b"pages.collapse()", b"pass"),
}
PANDAS = "import pandas as pd; print(pd.DataFrame({'a': [1, 2]})['a'].sum())"
WORK = {"print": ("print(1+1)", 20), "pandas": (PANDAS, 10)}
ROUNDS = 25
IDLE_SANDBOXES = 5


def own_cgroup() -> Path:
    """Return this process's cgroup in the hierarchy that counts processor time."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    _, hierarchy, path = next((line for line in lines if "cpuacct" in line[1]), lines[-1])
    return Path(f"/sys/fs/cgroup/{hierarchy}{path}")


class Server:
    def __init__(self, url: str, token: str, cgroup: Path) -> None:
        self.connection = http.client.HTTPConnection(url)
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self.cgroup = cgroup

    def post(self, path: str, **body: str) -> dict[str, object]:
        self.connection.request("POST", f"/api/v1/{path}", json.dumps(body), self.headers)
        answer: dict[str, object] = json.load(self.connection.getresponse())
        return answer

    def run(self, code: str, path: str = "executions") -> str:
        answer = self.post(path, code=code)
        assert answer.get("status") == "ok", answer
        return str(answer["stdout"])

    def used_ms(self) -> float:
        if (usage := self.cgroup / "cpuacct.usage").exists():
            return int(usage.read_text()) / 1e6
        return int((self.cgroup / "cpu.stat").read_text().split()[1]) / 1e3

    def processor_ms(self, code: str, calls: int) -> float:
        """Return the processor time of a call, among calls that come back to back."""
        before = self.used_ms()
        for _ in range(calls):
            self.run(code)
        return (self.used_ms() - before) / calls

    def own_ms(self, code: str) -> float:
        """Return the processor time between the code's first line and its last, which its caller waits for."""
        timed = f"import time; began = time.process_time()\n{code}\nprint(time.process_time() - began)"
        return float(self.run(timed).split()[-1]) * 1000

    def idle_mb(self) -> float:
        path = f"sandboxes/{self.post('sandboxes', state='memory')['id']}/executions"
        self.run(PANDAS, path)
        memory = self.run("print(open('/proc/self/smaps_rollup').read())", path)
        return int(re.findall(r"Private_Dirty: +(\d+)", memory)[0]) / 1000


@contextlib.contextmanager
def serving(binary: bytes, python: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="tricks-") as folder:
        (program := Path(folder, "sealbox")).write_bytes(binary)
        program.chmod(0o755)
        (cgroup := own_cgroup() / Path(folder).name).mkdir()
        variables = {**os.environ, "SEALBOX_HOME": f"{folder}/home"}
        token = subprocess.check_output([program, "token", "create", "--tenant", "bench"], env=variables, text=True)
        with open(log := Path(folder, "log"), "w") as output:
            process = subprocess.Popen(
                [program, "serve", "--listen", "127.0.0.1:0", "--python", python],
                env=variables,
                stdout=output,
                stderr=output,
                preexec_fn=lambda: (cgroup / "cgroup.procs").write_text("0"),
            )
        try:
            while not (url := re.search(r"listening on http://(\S+)\n", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield Server(url[1], token.strip(), cgroup)
        finally:
            process.terminate()
            process.wait()
            for below, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(below)


def main(sealbox: str, python: str) -> None:
    binary = Path(sealbox).read_bytes()
    figures: dict[str, dict[str, list[float]]] = {name: {} for name in TRICKS}
    with contextlib.ExitStack() as stack:
        servers = {}
        for name, (old, new) in TRICKS.items():
            assert not old or binary.count(old) == 1, old
            servers[name] = stack.enter_context(serving(binary.replace(old, new.ljust(len(old))), python))
        is_preloaded = "# import pandas\nprint('_sealbox.libraries' in vars(__import__('sys'))['modules'])"
        while any([server.run(is_preloaded) != "True\n" for server in servers.values()]):
            time.sleep(1)
        for turn in range(ROUNDS):
            for work, (code, calls) in WORK.items():
                for name, server in servers.items():
                    figures[name].setdefault(f"{work}, processor ms", []).append(server.processor_ms(code, calls))
                    figures[name].setdefault(f"{work}, own ms", []).extend(server.own_ms(code) for _ in range(5))
            for name, server in servers.items() if turn < IDLE_SANDBOXES else ():
                figures[name].setdefault("idle MB", []).append(server.idle_mb())
    for name, columns in figures.items():
        print(f"without {name}:")
        for column, values in columns.items():
            ratios = [value / usual for value, usual in zip(values, figures["nothing"][column], strict=True)]
            print(f"  {column}: {statistics.median(values):.2f} ({statistics.median(ratios) - 1:+.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
