"""Runs a script in a new, bare interpreter, if one of its input files stands in for a preloaded module.

The preloaded libraries have bound the installed module, and cannot be loaded a
second time. The new interpreter takes this process's place, inside the same walls.
"""

import marshal
import os
import sys

from . import call, hidden, libraries, report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

START = """\
import marshal, sys
sys.path[:] = filter(None, sys.path)
with open({fd}, "rb") as file:
    boot, modules, header, stdin_fd = marshal.load(file)
exec(boot, names := {{"__name__": "boot"}})
sys.meta_path.insert(0, names["Importer"](modules))
__import__("_sealbox.runner").runner.resume(header, stdin_fd)
"""


def if_shadowed(first: call.Call) -> None:
    folder = f"{os.path.realpath(first.cwd) if first.cwd else call.WORKSPACE}/"
    modules = [path for path in first.inputs if path.startswith(folder) and path.endswith((".py", ".pyc", ".so"))]
    names = (path.removeprefix(folder).partition("/")[0].partition(".")[0] for path in modules)
    if hidden.searched_names.isdisjoint(names):
        return
    importer: Any = __spec__.loader
    fd = call.memory_file(b"restart")
    with open(fd, "wb", closefd=False) as file:
        marshal.dump((importer.boot, importer.modules, first.header, first.stdin_fd), file)
    os.lseek(fd, 0, os.SEEK_SET)
    os.set_inheritable(report.REPORT_FD, True)
    if first.cell:
        os.set_inheritable(call.CALL_FD, True)
    if first.tools or first.role:
        os.set_inheritable(call.ANSWERS_FD, True)
    os.execve(sys.executable, [sys.executable, "-s", "-c", START.format(fd=fd)], libraries.variables)
