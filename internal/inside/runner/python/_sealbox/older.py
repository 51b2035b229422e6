"""The rules for files that are older than the call, in a sandbox that strangers may share.

Such a file must neither take over a call nor be passed over in silence.
docs/imports.md has the rules. Child interpreters run this module too: see children.py.
"""

import builtins
import os
import site
import stat
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import FileFinder, FileLoader, PathFinder, SourceFileLoader

from . import importers, imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

CURE = "To use it, send it with the call, or `touch` it in the call first"

began = 0  # In nanoseconds. All that the call writes has a later time of change.
last_inodes: dict[int, int] = {}  # By device. All that the call makes has a higher number.
inputs: frozenset[str] = frozenset()
warned: set[str] = set()
# By module name, older files that a library's import passed over for an installed module, and that module.
ambiguous: dict[str, tuple[str, str]] = {}
plain_import = builtins.__import__


def enforce(beginning: int, inodes: dict[int, int], input_paths: "list[str]") -> None:
    global began, last_inodes, inputs
    began, last_inodes, inputs = beginning, inodes, frozenset(input_paths)
    imports.finder_class = SharedFinder
    imports.forget_listings()
    SourceFileLoader.get_data = get_data  # type: ignore[method-assign,assignment]


def is_older(path: str) -> bool:
    """Whether an earlier call or an upload left this file, or the one that it links to."""
    folder, name = os.path.split(path)
    if not began or not imports.is_kept(folder):
        return False
    path = os.path.join(os.path.realpath(folder), name)
    try:
        if path not in inputs and not is_written_since(os.lstat(path)):
            return True
    except OSError:
        return False
    return os.path.islink(path) and os.path.exists(path) and is_older(os.path.realpath(path))


def is_written_since(status: os.stat_result) -> bool:
    # No code can set the ctime. But it also moves with a chmod, or when another link to the file is removed.
    if status.st_ctime_ns <= began:
        return False
    if status.st_dev in last_inodes and status.st_ino > last_inodes[status.st_dev]:
        return True
    has_one_name = status.st_nlink == 1 or stat.S_ISDIR(status.st_mode)
    return has_one_name and began < status.st_mtime_ns <= status.st_ctime_ns


def warn_skipped(path: str, what: str) -> None:
    """Say on stderr, once, that a file was passed over."""
    if path not in warned:
        warned.add(path)
        try:
            os.write(2, os.fsencode(f"sealbox: {path} is older than this call, so {what}. {CURE}.\n"))
        except OSError:
            pass  # The code has closed it.


def get_data(loader: SourceFileLoader, path: str) -> bytes:
    """Refuse older bytecode, which need not be that of its source. Only packages that pip compiled keep theirs."""
    if "__pycache__" in str(path) and is_older(str(path)):
        if not (importers.is_packaged(loader.path) and is_older(loader.path)):
            raise FileNotFoundError(f"{path} is older than this call")
    return FileLoader.get_data(loader, path)


class SharedFinder(imports.FolderFinder):
    _loaders: "list[tuple[str, Any]]"

    def find_spec(self, fullname: str, target: "ModuleType | None" = None) -> "ModuleSpec | None":
        if fullname in ("sitecustomize", "usercustomize") and self.path == site.USER_SITE:
            return None
        spec = super().find_spec(fullname, target)
        if spec is None or not is_older_module(spec):
            return spec
        return self.find_own(fullname) or (spec if is_allowed(spec) else None)

    def discover(self, parent: "ModuleSpec | None" = None) -> "Any":
        """List every module, as Python 3.15 does to suggest a name. That imports none, so no rule applies."""
        plain: Any = FileFinder(self.path, *((loader, [suffix]) for suffix, loader in self._loaders))
        return plain.discover(parent)

    def find_own(self, fullname: str) -> "ModuleSpec | None":
        """Find a module as if this folder had no older one."""
        base = os.path.join(self.path, fullname.rpartition(".")[2])
        has_init = False
        for stem, locations in ((f"{base}/__init__", [base]), (base, None)):
            for suffix, loader in self._loaders:
                if os.path.isfile(stem + suffix):
                    spec: ModuleSpec = self._get_spec(loader, fullname, stem + suffix, locations, None)  # type: ignore[attr-defined]
                    if not is_older_module(spec):
                        return spec
                    has_init = has_init or bool(locations)
        if has_init or not holds_own_module(base):
            return None
        spec = ModuleSpec(fullname, None)
        spec.submodule_search_locations = [base]
        return spec


def holds_own_module(folder: str) -> bool:
    try:
        return any(name.endswith(".py") and not is_older(f"{folder}/{name}") for name in os.listdir(folder))
    except OSError:
        return False


def is_older_module(spec: ModuleSpec) -> bool:
    folder = next(iter(spec.submodule_search_locations or ()), "")
    if spec.origin is None:
        return is_older(folder) and not any(path.startswith(f"{folder}/") for path in inputs)
    return is_older(spec.origin) or os.path.islink(folder) and is_older(folder)


def is_allowed(spec: ModuleSpec) -> bool:
    """Apply the rules to an older module. Raise ImportError if it is unclear which module is meant."""
    name, file = spec.name, spec.origin
    package = sys.modules.get(name.rpartition(".")[0])
    entries = list(getattr(package, "__path__", ()) if "." in name else sys.path)
    if file and any(isinstance(each, SharedFinder) and each.find_own(name) for each in imports.finders(entries)):
        return False
    if imports.is_kept(getattr(package, "__file__", None) or "/"):
        return True  # It is part of a package that was let in.
    library = importers.asking_library()
    # A package that the user installed needs the others that came with it.
    location = file or next(iter(spec.submodule_search_locations or ()))
    wanted = library is None or is_user_package(library) and importers.is_packaged(location)
    if file is None:  # A mere folder holds no code, and any module wins over it.
        return wanted and name not in sys.stdlib_module_names
    if name in sys.stdlib_module_names:
        warn_skipped(file, f"the name {name!r} is left to the standard library")
        return False
    installed = find_installed(name, entries, file)
    if not wanted:
        warn_skipped(file, f"it does not answer a library's import of {name!r}")
        if installed:
            note_ambiguous(name, file, installed)
    elif installed:
        raise ambiguity(name, file, installed)
    return wanted


def is_user_package(file: str) -> bool:
    return importers.is_packaged(file) and imports.is_kept(file)


def find_installed(name: str, entries: "list[Any]", file: str) -> str | None:
    """Return where an installed module of this name is, other than the file."""
    spec = PathFinder.find_spec(name, [each for each in entries if isinstance(each, str) and not imports.is_kept(each)])
    if not spec and site.USER_SITE in entries and not file.startswith(f"{site.USER_SITE}/"):
        spec = imports.FolderFinder.find_spec(imports.finders([site.USER_SITE])[0], name)
    # Editable installs add finders after Python's own.
    for finder in sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]:
        if not spec and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, entries if "." in name else None)
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return place if place and place != file else None


def ambiguity(name: str, file: str, installed: str) -> ImportError:
    return ImportError(
        f"{name!r} is both {file}, which is older than this call, and the installed {installed}. "
        f"To use the first, send it with the call, or `touch` it in the call before any import. "
        f"To use the second, rename or remove the first.",
        name=name,
        path=file,
    )


def note_ambiguous(name: str, file: str, installed: str) -> None:
    """The installed module will be in sys.modules, where the code's own import would find it without a search."""
    global plain_import
    if not ambiguous:
        plain_import, builtins.__import__ = builtins.__import__, import_unless_ambiguous
    ambiguous[name] = file, installed


def import_unless_ambiguous(
    name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
) -> "Any":
    top = name.partition(".")[0]
    if not level and top in ambiguous and os.path.exists(ambiguous[top][0]):
        if importers.is_at_import_statement(sys._getframe(1)) and importers.asking_library() is None:
            raise ambiguity(top, *ambiguous[top])
    return plain_import(name, globals, locals, fromlist, level)
