"""Makes a script appear to lie in its working folder, where it expects its data.

The script is not an output, and a new name in a kept folder costs a walk of
the tree. So the file is made only when the code uses its path: to open it, to
ask about it, or to start a program. The orchestrator removes it after the call.
"""

import os
import sys

from . import files

STICKY = 0o1000

shown = ""  # The path that the script sees.
saved = ""  # Its copy in SCRIPTS.
path = ""  # The same as shown, until the file has been made.
content = b""


def place(folder: str, name: str, code: bytes) -> str:
    """Return the script's path. A file of other content keeps its name."""
    global shown, saved, path, content
    saved = files.save_script(name, code)
    for prefix in ("", "_", "__") if os.access(folder, os.W_OK) else ():
        if not os.access(candidate := f"{folder}/{prefix}{name}", os.F_OK, follow_symlinks=False):
            shown, path, content = candidate, candidate, code
            return path
        if holds(candidate, code):
            return candidate
    return saved


def holds(file_path: str, code: bytes) -> bool:
    try:
        if not os.path.isfile(file_path) or os.path.getsize(file_path) != len(code):
            return False
        with open(file_path, "rb") as file:
            return file.read() == code
    except OSError:
        return False


def make() -> None:
    global path
    wanted, path = path, ""
    try:
        if wanted:
            # The orchestrator knows the file by this mark: it is sticky, and its time is its inode's number.
            files.create(wanted, content, 0o644 | STICKY)
            inode = os.stat(wanted).st_ino
            os.utime(wanted, (inode, inode))
    except OSError:
        pass  # The code has taken the name, or filled the folder.


def make_if_meant(file: object) -> None:
    if path and (file == path if type(file) is str else hasattr(file, "__fspath__") and str(file) == path):
        make()


class WatchedStat:
    """Stands in for a function of os that raises no audit event. Like a builtin, it binds no self."""

    def __init__(self, name: str) -> None:
        self.__wrapped__ = getattr(os, name)
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = "os", self.__wrapped__.__doc__

    def __call__(self, /, path: object, *arguments: object, **options: object) -> object:
        make_if_meant(path)
        try:
            return self.__wrapped__(path, *arguments, **options)
        except Exception as error:
            error.__traceback__ = None  # Leave this frame out.
            raise

    def __reduce__(self) -> str:
        return self.__name__


def watch_stats() -> None:
    """Call this before libraries load, as some keep these functions. The runner's own copy of os is spared."""
    public = sys.modules["os"]
    for watched in map(WatchedStat, ("stat", "lstat", "access")):
        setattr(public, watched.__name__, watched)
        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if watched.__wrapped__ in abilities:
                abilities.add(watched)
