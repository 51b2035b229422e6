"""Builds the package with setuptools, and puts the sealbox binary into its wheel.

In a checkout, on Linux and with Go, pip's hooks compile the binary. Anywhere else the wheel is the client alone.
A release, which has its binaries already, runs this file:

    python3 build_backend.py FOLDER [GOARCH BINARY]
"""

import base64
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from setuptools import build_meta

PACKAGE = Path(__file__).resolve().parent
CHECKOUT = PACKAGE.parent.parent
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
# The binary is static, so it runs with any C library.
LINUXES = ["manylinux2014", "manylinux_2_17", "musllinux_1_1"]


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    return build(build_meta.build_wheel, wheel_directory, config_settings, compile_binary())


def build_editable(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    return build(build_meta.build_editable, wheel_directory, config_settings, compile_binary())


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    return in_package(build_meta.build_sdist, sdist_directory, config_settings).name


def in_package(hook: Any, folder: str, settings: Any) -> Path:
    """Returns the file that a hook of setuptools makes. pip may have started at the top of the checkout."""
    out, start = Path(folder).resolve(), Path.cwd()
    os.chdir(PACKAGE)
    try:
        return out / str(hook(str(out), settings))
    finally:
        os.chdir(start)


def compile_binary() -> tuple[str, bytes] | None:
    """Returns this machine's GOARCH and a binary for it, if one can be built here."""
    arch = next((arch for arch, machine in MACHINES.items() if machine == platform.machine()), None)
    in_checkout = (CHECKOUT / "cmd/sealbox").is_dir()
    if sys.platform != "linux" or arch is None or not in_checkout or os.environ.get("SEALBOX_CLIENT_ONLY"):
        return None
    env = {**os.environ, "CGO_ENABLED": "0", "GOOS": "linux", "GOARCH": arch, "GOWORK": "off"}
    # A Go that is too old cannot read go.mod.
    if not shutil.which("go") or subprocess.run(["go", "list", "-m"], cwd=CHECKOUT, env=env).returncode:
        print("sealbox: there is no Go that can build the binary, so this is the client alone", file=sys.stderr)
        return None
    with tempfile.TemporaryDirectory() as folder:
        command = ["go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", folder, "./cmd/sealbox"]
        if subprocess.run(command, cwd=CHECKOUT, env=env).returncode:
            sys.exit("sealbox: Go could not build the binary. Set SEALBOX_CLIENT_ONLY=1 to install the client alone.")
        return arch, Path(folder, "sealbox").read_bytes()


def build(hook: Any, folder: str, settings: Any, binary: tuple[str, bytes] | None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        plain = in_package(hook, scratch, settings)
        with zipfile.ZipFile(plain) as wheel:
            files = {name: wheel.read(name) for name in wheel.namelist()}
    release = "-".join(plain.name.split("-")[:2])
    platforms = ["any"]
    if binary:
        arch, files[f"{release}.data/scripts/sealbox"] = binary
        platforms = [f"{linux}_{MACHINES[arch]}" for linux in LINUXES]
    description = ["Wheel-Version: 1.0", "Generator: sealbox", f"Root-Is-Purelib: {'false' if binary else 'true'}"]
    description += [f"Tag: py3-none-{name}" for name in platforms]
    files[f"{release}.dist-info/WHEEL"] = "".join(line + "\n" for line in description).encode()
    name = f"{release}-py3-none-{'.'.join(platforms)}.whl"
    write_wheel(Path(folder, name), files, f"{release}.dist-info/RECORD")
    return name


def write_wheel(path: Path, files: dict[str, bytes], record: str) -> None:
    """The same files give the same bytes: neither order, times nor modes come from the machine."""
    names = sorted(files.keys() - {record}, key=lambda name: (".dist-info/" in name, name))
    rows = [f"{name},sha256={digest(files[name])},{len(files[name])}\n" for name in names]
    files = {**files, record: "".join([*rows, f"{record},,\n"]).encode()}
    with zipfile.ZipFile(path, "w") as wheel:
        for name in [*names, record]:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if ".data/scripts/" in name else 0o100644) << 16
            wheel.writestr(entry, files[name], zipfile.ZIP_DEFLATED)


def digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


if __name__ == "__main__":
    given = (sys.argv[2], Path(sys.argv[3]).read_bytes()) if sys.argv[2:] else None
    build(build_meta.build_wheel, sys.argv[1], None, given)
