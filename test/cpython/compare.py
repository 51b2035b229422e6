#!/usr/bin/env python3
"""Runs CPython's own tests outside a sandbox and inside, and lists those that pass only outside.

It needs a Python with its test package (Debian: libpython3.11-testsuite), and
takes about ten minutes for each place. It exits 1 if under 99% of the tests
that pass outside pass on the namespaces backend.
"""

import argparse
import ctypes
import fcntl
import json
import os
import select
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

MODULES = [
    f"test_{name}" for name in "subprocess threading signal asyncio multiprocessing_fork tempfile os sqlite3".split()
]
SUITE = Path(__file__).with_name("suite.py")
STALL_SECONDS = 90
NOBODY = 65534
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914

# Each test's outcome, and its detail.
Outcomes = dict[str, tuple[str, str]]


def become_ordinary() -> None:
    """Under root, run the outside tests as a guest runs: an ordinary user, with only loopback."""
    if os.geteuid() != 0:
        return
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        raise OSError("cannot make a network namespace")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def start(options: argparse.Namespace, place: str, module: str, folder: Path) -> "subprocess.Popen[bytes]":
    script, done = folder / "suite.py", folder / "done.json"
    script.write_bytes(SUITE.read_bytes())
    extra = options.extra and options.extra.name == module
    if extra:
        shutil.copytree(options.extra, folder / module, ignore=shutil.ignore_patterns("__pycache__"))
    if place != "outside":
        command = [options.sealbox, "run", "--backend", place, "--python", options.python, "--stdin", str(done)]
        command += ["--timeout", "1h", "--memory", "2GiB", *(["--file", module] if extra else [])]
        return subprocess.Popen([*command, str(script), "--", module], stdout=subprocess.PIPE, cwd=folder)
    if os.geteuid() == 0:
        os.chown(folder, NOBODY, NOBODY)
    with done.open() as stdin:
        return subprocess.Popen(
            [options.python, script, module],
            stdin=stdin,
            stdout=subprocess.PIPE,
            cwd=folder,
            env={"PATH": os.defpath, "HOME": str(folder), "LANG": "C.UTF-8"},
            preexec_fn=become_ordinary,
            start_new_session=True,
        )


def lines_until_stall(fd: int) -> Iterator[bytes]:
    rest = b""
    while select.select([fd], [], [], STALL_SECONDS)[0] and (chunk := os.read(fd, 1 << 16)):
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def run(options: argparse.Namespace, place: str, module: str) -> Outcomes:
    """Run a module. After a test that crashes or stalls, go on with the next."""
    outcomes: Outcomes = {}
    while True:
        last = ""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "done.json").write_text(json.dumps(list(outcomes)))
            with start(options, place, module, Path(folder)) as process:
                assert process.stdout
                for line in lines_until_stall(process.stdout.fileno()):
                    if line.startswith(b"\x1e"):
                        test, last, detail = json.loads(line[1:])
                        outcomes[test] = last, detail
                process.terminate()
        if all("_FailedTest" in test for test in outcomes):
            sys.exit(f"{module} did not start ({place}); if this Python lacks it, see --extra")
        if last != "unfinished":
            return outcomes
        print(f"{test} did not finish ({place})", file=sys.stderr)


def outcomes_of(options: argparse.Namespace, place: str, module: str) -> Outcomes:
    saved = options.keep / f"{place}-{module}.json" if options.keep else None
    if saved and saved.exists():
        return {test: (outcome, detail) for test, (outcome, detail) in json.loads(saved.read_text()).items()}
    outcomes = run(options, place, module)
    if saved:
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(outcomes, indent=1))
    return outcomes


def compare(options: argparse.Namespace, backend: str) -> float:
    """Print the differences, and return the share of tests that pass inside too."""
    total = differing = 0
    for module in options.modules:
        passing = [test for test, (how, _) in outcomes_of(options, "outside", module).items() if how == "passed"]
        inside = outcomes_of(options, backend, module)
        found = [(test, *inside.get(test, ("not run", ""))) for test in passing]
        differences = [each for each in found if each[1] != "passed"]
        print(f"{backend} {module}: {len(passing) - len(differences)} of {len(passing)}", flush=True)
        for test, outcome, detail in differences:
            print(f"  {test} {outcome}: {''.join(detail.strip().splitlines()[-1:])[:150]}")
        total, differing = total + len(passing), differing + len(differences)
    print(f"{backend}: {total - differing} of {total}, {1 - differing / total:.2%}")
    return 1 - differing / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sealbox", default="sealbox", help="the binary")
    parser.add_argument("--python", default="/usr/bin/python3")
    parser.add_argument("--backends", nargs="+", default=["namespaces", "gvisor"])
    parser.add_argument("--modules", nargs="+", default=MODULES)
    parser.add_argument("--extra", type=Path, help="Lib/test/test_sqlite3 of CPython's source, which Debian leaves out")
    parser.add_argument("--keep", type=Path, help="a folder for each module's outcomes; those already there are reused")
    options = parser.parse_args()
    if os.sep in options.sealbox:
        options.sealbox = os.path.abspath(options.sealbox)
    shares = {backend: compare(options, backend) for backend in options.backends}
    sys.exit(shares.get("namespaces", 1) < 0.99)


if __name__ == "__main__":
    main()
