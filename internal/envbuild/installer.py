"""Runs pip or npm inside a memory sandbox, and prints each event as a line of JSON.

Package code runs beside this, so the host trusts nothing printed here.
"""

import glob
import importlib.util
import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import zipfile

BUILD = "/dev/shm/build"  # A sandbox sends what is in /tmp to the server after each cell.
VENV = f"{BUILD}/venv"
NPM = f"{BUILD}/npm"


def tell(**event: object) -> None:
    print(json.dumps(event), flush=True)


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


def install_pip(arguments: list[str], inherit: bool) -> int:
    pip = find_pip()
    if pip is None:
        tell(missing=True)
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
    status = run(command, variables, BUILD)
    os.unlink(inherited)
    return status


def install_npm(arguments: list[str]) -> int:
    npm = shutil.which("npm")
    if npm is None:
        tell(missing=True)
        return 1
    os.makedirs(f"{NPM}/node_modules")
    with open(f"{NPM}/package.json", "w", encoding="utf-8") as file:
        file.write("{}")
    variables = {name: value for name, value in os.environ.items() if not name.lower().startswith("npm_config_")}
    return run([npm, "install", *arguments], variables, NPM)


def run(command: list[str], variables: dict[str, str], cwd: str) -> int:
    variables["HOME"] = variables["TMPDIR"] = os.path.dirname(BUILD)
    with subprocess.Popen(command, env=variables, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        for line in child.stdout or ():
            tell(say=line.decode(errors="replace").rstrip()[:2000])
    return child.returncode


def site_packages() -> str:
    question = "import sysconfig; print(sysconfig.get_path('purelib'), end='')"
    return subprocess.check_output([f"{VENV}/bin/python", "-c", question], text=True)


def install() -> None:
    """Run the job that stdin holds."""
    job = json.load(sys.stdin)
    os.mkdir(BUILD)
    for name in os.listdir("/workspace"):
        shutil.move(f"/workspace/{name}", BUILD)
    try:
        if job["tool"] == "npm":
            tell(exit=install_npm(job["arguments"]))
        else:
            tell(exit=install_pip(job["arguments"], job["inherit"]))
    except Exception as error:
        tell(say=f"ERROR: {error}")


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
