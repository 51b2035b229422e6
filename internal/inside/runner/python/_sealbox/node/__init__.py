"""Starts Node.js for a call in JavaScript or TypeScript. internal/inside/runner/javascript has what it runs."""

from .. import children, files
from ..call import Call, decode

FOLDER = f"{files.SCRIPTS}/.node"


def write_runner(call: Call) -> None:
    children.prepare()
    files.make_folder()
    files.make_folder(FOLDER)
    for file in call.node_files:
        name, _, source = file.partition(b"=")
        files.replace(f"{FOLDER}/{decode(name)}", source)


def command(call: Call) -> list[str]:
    """V8 would size its heap and its threads for the whole machine."""
    return [
        call.node,
        # Past its own bound V8 aborts, which from outside is a crash. So the sandbox's limit is to come first,
        f"--max-old-space-size={2 * call.memory_mib + 256}",
        # and garbage is to be collected long before either.
        "--heap-growing-percent=30",
        f"--max-semi-space-size={min(max(call.memory_mib // 64, 1), 16)}",
        f"--v8-pool-size={call.cpus}",
    ]
