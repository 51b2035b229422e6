"""Runs pip or npm inside a memory sandbox, which has no network.

It is pointed at a server on the sandbox's loopback. That server holds each
request until the host has seen it in one call of turn() and answered it in
another. Package code runs beside this, so the host trusts nothing printed here.
"""

import glob
import http.server
import importlib.util
import json
import os
import queue
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import threading
import urllib.parse
import zipfile

BUILD = "/dev/shm/build"  # A sandbox sends what is in /tmp to the server after each cell.
VENV = f"{BUILD}/venv"
NPM = f"{BUILD}/npm"
ANSWER = "/workspace/answer"

events: "queue.Queue[dict[str, object]]" = queue.Queue()
answers: "queue.Queue[bool]" = queue.Queue()


class Relay(http.server.BaseHTTPRequestHandler):
    """Serves one request at a time, so an answer needs no address."""

    def do_GET(self) -> None:
        events.put({"get": urllib.parse.unquote(self.path)})
        if not answers.get():
            self.send_error(404)
            return
        with open(f"{BUILD}/answer", "rb") as body:
            os.unlink(body.name)
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream")
            self.send_header("Content-Length", str(os.fstat(body.fileno()).st_size))
            self.end_headers()
            shutil.copyfileobj(body, self.wfile)

    def log_message(self, format: str, *args: object) -> None:
        pass


def find_pip() -> str | None:
    """Return a script that runs pip under any interpreter, without installing it."""
    spec = importlib.util.find_spec("pip")
    if spec and spec.origin and os.path.exists(runner := f"{os.path.dirname(spec.origin)}/__pip-runner__.py"):
        return runner
    folders = [f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled", sysconfig.get_config_var("WHEEL_PKG_DIR")]
    for folder in filter(None, [*folders, "/usr/share/python-wheels"]):
        for wheel in glob.glob(f"{glob.escape(folder)}/pip-*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(f"{BUILD}/pip")
            return f"{BUILD}/pip/pip"
    return None


def install_pip(arguments: list[str], inherit: bool, address: str) -> int:
    pip = find_pip()
    if pip is None:
        events.put({"missing": True})
        return 1
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", VENV], check=True)
    with open(inherited := f"{site_packages()}/inherited.pth", "w", encoding="utf-8") as file:
        file.writelines(f"import site; site.addsitedir({folder!a})\n" for folder in site.getsitepackages() if inherit)
    command = [f"{VENV}/bin/python", pip, "install", *arguments]
    settings = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_NO_INPUT": "1",
        "PIP_PROGRESS_BAR": "off",
        "PIP_RETRIES": "0",
        "PIP_TIMEOUT": "86400",
        "PYTHONUNBUFFERED": "1",
    }
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")} | settings
    status = run(command, variables, BUILD, address)
    os.unlink(inherited)
    return status


def install_npm(arguments: list[str], address: str) -> int:
    npm = shutil.which("npm")
    if npm is None:
        events.put({"missing": True})
        return 1
    os.makedirs(f"{NPM}/node_modules")
    with open(f"{NPM}/package.json", "w", encoding="utf-8") as file:
        file.write("{}")
    variables = {name: value for name, value in os.environ.items() if not name.lower().startswith("npm_config_")}
    return run([npm, "install", *arguments], variables, NPM, address)


def run(command: list[str], variables: dict[str, str], cwd: str, address: str) -> int:
    variables["HOME"] = variables["TMPDIR"] = os.path.dirname(BUILD)
    with subprocess.Popen(command, env=variables, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        for line in child.stdout or ():
            events.put({"say": line.decode(errors="replace").rstrip().replace(address, "")[:2000]})
    return child.returncode


def site_packages() -> str:
    question = "import sysconfig; print(sysconfig.get_path('purelib'), end='')"
    return subprocess.check_output([f"{VENV}/bin/python", "-c", question], text=True)


def start() -> None:
    """Start the job that stdin holds."""
    job = json.load(sys.stdin)
    os.mkdir(BUILD)
    for name in os.listdir("/workspace"):
        shutil.move(f"/workspace/{name}", BUILD)
    server = http.server.HTTPServer(("127.0.0.1", job["port"]), Relay)

    def work() -> None:
        code, address = 1, f"http://127.0.0.1:{server.server_port}"
        try:
            if job["tool"] == "npm":
                code = install_npm(job["arguments"], address)
            else:
                code = install_pip(job["arguments"], job["inherit"], address)
        except Exception as error:
            events.put({"say": f"ERROR: {error}"})
        events.put({"exit": code})

    threading.Thread(target=server.serve_forever, daemon=True).start()
    threading.Thread(target=work, daemon=True).start()


def answer(found: bool) -> None:
    if found:
        shutil.move(ANSWER, BUILD)
    answers.put(found)


def turn() -> None:
    """Print what has happened since the last turn, once something has."""
    happened = [events.get()]
    while len(happened) < 200 and not events.empty():
        happened.append(events.get())
    print(json.dumps(happened))


def export_pip() -> None:
    """Write what pip installed to stdout, without what ties it to this folder."""
    for script in glob.glob(f"{VENV}/bin/*"):
        name = os.path.basename(script)
        if name.lower().startswith("activate") or os.path.islink(script):
            os.unlink(script)
        elif os.path.isfile(script):
            with open(script, "r+b") as file:
                if file.readline(200).startswith(f"#!{VENV}/bin/python".encode()):
                    rest = file.read()
                    file.seek(0)
                    file.write(b"#!/usr/bin/env python3\n" + rest)
                    file.truncate()
    os.unlink(f"{VENV}/pyvenv.cfg")
    if os.path.islink(f"{VENV}/lib64"):
        os.unlink(f"{VENV}/lib64")
    write_archive(VENV)


def export_npm() -> None:
    """Write node_modules to stdout. The host takes no links, and a copy of a command would not find its package."""
    for command in glob.glob(f"{NPM}/node_modules/**/.bin/*", recursive=True):
        if os.path.islink(command):
            target = shlex.quote(os.readlink(command))
            os.unlink(command)
            with open(command, "w", encoding="utf-8") as file:
                file.write(f'#!/bin/sh\nexec "${{0%/*}}"/{target} "$@"\n')
            os.chmod(command, 0o755)
    os.unlink(f"{NPM}/package.json")
    write_archive(NPM)


def write_archive(folder: str) -> None:
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", bufsize=1 << 18, dereference=True) as archive:
        archive.add(folder, ".")
    sys.stdout.buffer.flush()
