"""Runs a call as `node file.js` would."""

import os

from .. import files, older, report, script_file
from ..call import ANSWERS_FD, Call
from . import FOLDER, command, write_runner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# Node.js tells the language by these. The first is the usual one.
EXTENSIONS = {"javascript": (".js", ".mjs", ".cjs"), "typescript": (".ts", ".mts", ".cts")}


def place(folder: str, name: str, call: Call) -> str:
    """Write the script, and return its path. Imports are resolved from there."""
    extensions = EXTENSIONS[call.language]
    path = script_file.place(folder, name if name.endswith(extensions) else name + extensions[0], call.code)
    script_file.make()
    return path if os.path.exists(path) else script_file.saved


def replace_process(call: Call, path: str) -> "NoReturn":
    write_runner(call)
    if call.shared:
        write_settings(call)
    # A link in the script's place must not move its imports to another folder.
    flags = ["--preserve-symlinks-main", f"--require={FOLDER}/script.cjs"]
    if call.name_variables:
        flags.append("--expose-internals")  # For its parser.
    os.set_inheritable(report.REPORT_FD, True)
    if call.tools:
        files.create(f"{FOLDER}/tools.json", call.tools.encode())
        os.set_inheritable(ANSWERS_FD, True)
    os.execv(call.node, [*command(call), *flags, path, *call.argv])


def write_settings(call: Call) -> None:
    import json

    # JavaScript's numbers are too short for times and inodes.
    inodes = {device: str(inode) for device, inode in older.last_inodes.items()}
    settings = {"began": str(older.began), "inodes": inodes, "inputs": call.inputs, "namesLost": call.name_variables}
    files.create(f"{FOLDER}/shared.json", json.dumps(settings).encode())
