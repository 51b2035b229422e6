"""Sets where a call imports from: a script as under python3, and cells as under ipykernel."""

import os
import site
import sys
import time

from . import children, imports, older, patches
from .call import WORKSPACE, Call
from .files import SCRIPTS, make_folder

# Standard modules that sealbox has imported, and that a new python3 would still have to look for.
own_modules: list[str] = []


def note_own_modules() -> None:
    names = list(sys.modules)
    first = next(index for index, name in enumerate(names) if name.startswith("_sealbox"))
    for name in names[first:]:
        if not name.startswith("_") and "." not in name and sys.modules[name].__spec__.has_location:  # type: ignore[union-attr]
            own_modules.append(name)


def begin_script(call: Call, folder: str) -> None:
    """Put the working folder first. A cell gives the empty entry, which follows its changes of folder."""
    if call.variables.get("PYTHONNOUSERSITE"):
        sys.path.remove(site.getusersitepackages())
    elif call.inputs and not call.shared:
        run_user_start_up_files()
    sys.path.insert(0, folder)
    if call.inputs or call.shared:
        place = folder or call.cwd or WORKSPACE
        for name in own_modules:
            if os.access(f"{place}/{name}.py", os.F_OK) or os.access(f"{place}/{name}/__init__.py", os.F_OK):
                forget(name)


def forget(package: str) -> None:
    for name in [name for name in sys.modules if imports.top(name) == package]:
        del sys.modules[name]


def begin_cells() -> None:
    make_folder()
    run_user_start_up_files()
    # The empty entry is the working folder, whichever that is at the time.
    sys.path.insert(imports.first_site_index(), "")


def run_user_start_up_files() -> None:
    if os.path.isdir(folder := site.getusersitepackages()):
        site.addsitedir(folder)
        site.execusercustomize()


def guard_against_older_files(call: Call) -> None:
    """Apply the rules of older.py to this process and its children, or raise OSError."""
    make_folder()
    inodes, began = last_inodes(), file_clock()
    children.guard(began, inodes, call.inputs)
    older.enforce(began, inodes, call.inputs)
    preloaded = getattr(sys.modules.get("_sealbox.hidden"), "modules", {})
    patches.install_for_older_files(children.PATH, preloaded)
    # An older file may bear this very time, so the call must write nothing before the clock has moved on.
    while file_clock() == began:
        time.sleep(0.0002)


def last_inodes() -> dict[int, int]:
    """Make a file on each tmpfs of the kept folders, to see how far it has counted. Mostly they share one."""
    inodes: dict[int, int] = {}
    for folder in imports.KEPT:
        try:
            if (device := os.stat(folder).st_dev) not in inodes:
                inodes[device] = new_inode(folder)
        except OSError:
            pass  # There is no room. Files must then show by their times that they are the call's.
    return inodes


def new_inode(folder: str) -> int:
    try:
        # Without a name it changes no folder, and so gives the box nothing to look at.
        fd = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except OSError:  # gVisor has no such files.
        fd = os.open(probe := f"{folder}.sealbox-probe", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        os.unlink(probe)
    number = os.fstat(fd).st_ino
    os.close(fd)
    return number


def file_clock() -> int:
    """Return the time that a file changed now would bear. On some kernels it moves in steps of milliseconds."""
    os.utime(SCRIPTS)
    return os.stat(SCRIPTS).st_ctime_ns
