"""Finds modules in the folders that code can write, and adds the user's own packages to sys.path.

Child interpreters run this module too: see children.py.
"""

import os
import site
import sys
import time
from _frozen_importlib_external import (  # type: ignore[attr-defined]
    FileFinder,
    PathFinder,
    _get_supported_file_loaders,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _frozen_importlib import ModuleSpec
    from collections.abc import Iterable
    from types import ModuleType

KEPT = ("/home/sandbox/", "/tmp/", "/workspace/")
USER_HOME = "/home/user/"  # The workspace's other name, which in some memory sandboxes is no link.
# A virtual environment may lie in a kept folder. To its own interpreter, its packages are installed ones.
INSTALLED = tuple(f"{prefix}/{lib}/python" for prefix in (sys.prefix, sys.base_prefix) for lib in ("lib", "lib64"))
CLOCK_TICK_SECONDS = 0.02  # At most, of the clock that stamps files.


def top(name: str) -> str:
    """Return the top-level package of a module's name."""
    return name.partition(".")[0]


def is_kept(path: str) -> bool:
    """Whether a path leads into one of the folders that a sandbox can keep."""
    try:
        return not path.startswith(INSTALLED) and f"{os.path.realpath(path)}/".startswith(KEPT)
    except (OSError, ValueError):  # The working folder has gone, or this is no path.
        return False


class FolderFinder(FileFinder):
    """Python lists a folder again when its time changes. Here a whole call can pass before the clock ticks."""

    _path_cache: set[str]
    _path_mtime: float
    names: "set[str]" = set()  # Of the folder's entries, without their suffixes.

    def find_spec(self, fullname: str, target: "ModuleType | None" = None) -> "ModuleSpec | None":
        now = time.time()
        spec = super().find_spec(fullname, target)
        if abs(now - self._path_mtime) < CLOCK_TICK_SECONDS:
            self._path_mtime = 0.5  # No folder has this time, and -1 means that there is no folder.
        return spec

    def _fill_cache(self) -> None:
        super()._fill_cache()  # type: ignore[misc]
        self.names = {name.partition(".")[0] for name in self._path_cache}


finder_class = FolderFinder


def path_hook(path: str) -> FolderFinder:
    # The user's site folder is made by the first `pip install`, which may come after a search.
    if not (path == site.USER_SITE or isinstance(path, str) and is_kept(path) and os.path.isdir(path)):
        raise ImportError("not a folder that code can write")
    return finder_class(path, *_get_supported_file_loaders())


def install() -> None:
    sys.path_hooks.insert(0, path_hook)
    # Python has searched the folders of PYTHONPATH already, with finders of its own.
    for path in [path for path in sys.path_importer_cache if is_kept(path)]:
        del sys.path_importer_cache[path]
    # Bytecode would be returned as output, and could outlive its source.
    sys.dont_write_bytecode = True


def finders(entries: "Iterable[object]") -> list[FolderFinder]:
    """Return the finders of those entries of a search path that code can write."""
    finder_of = PathFinder._path_importer_cache  # type: ignore[attr-defined]
    every = (finder_of(entry) for entry in entries if isinstance(entry, str) and not entry.startswith(INSTALLED))
    return [finder for finder in every if isinstance(finder, FolderFinder)]


def local_names(entries: "Iterable[object]", wanted: "set[str] | frozenset[str]") -> set[str]:
    """Return the wanted names that a file or folder in one of the writable entries has."""
    found: set[str] = set()
    for finder in finders(entries):
        FolderFinder.find_spec(finder, "?")  # This brings its names up to date.
        found |= finder.names & wanted
    return found


def forget_listings() -> None:
    """Make the next import look at the writable folders anew, and at those that were missing."""
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, FolderFinder) or finder is None and not str(path).startswith(INSTALLED):
            sys.path_importer_cache.pop(path, None)


def first_site_index() -> int:
    """Return where the standard library ends on sys.path."""
    sites = (index for index, path in enumerate(sys.path) if path.endswith(("/site-packages", "/dist-packages")))
    return next(sites, len(sys.path))


def add_user_site() -> None:
    """Put the folder of `pip install --user` where Python would, without running any file in it."""
    site.ENABLE_USER_SITE = True
    if (folder := site.getusersitepackages()) not in sys.path:
        in_venv = sys.prefix != sys.base_prefix
        sys.path.insert(first_site_index() + in_venv, folder)
