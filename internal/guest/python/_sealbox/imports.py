"""Makes the workspace importable without letting a file there run uninvited.

It comes last on sys.path, so it shadows nothing. That leaves the modules that
libraries try and can do without: subprocess tries msvcrt, pandas tries pyarrow.
So the workspace does not answer a library that is being imported.

This module also runs as sitecustomize in child interpreters, so it stands alone.
"""

import os
import sys
from _frozen_importlib_external import FileFinder, _get_supported_file_loaders  # type: ignore[attr-defined]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _frozen_importlib import ModuleSpec
    from types import FrameType, ModuleType

CODE = sys._getframe().f_code
WORKSPACE = "/workspace"

installed: tuple[str, ...] = ()  # How the file names of libraries begin.


def in_workspace(path: object) -> bool:
    return isinstance(path, str) and f"{path}/".startswith(f"{WORKSPACE}/")


class WorkspaceFinder(FileFinder):
    def find_spec(self, fullname: str, target: "ModuleType | None" = None) -> "ModuleSpec | None":
        spec = super().find_spec(fullname, target)
        return None if spec and "." not in fullname and is_uninvited(fullname, sys._getframe(1)) else spec


def is_uninvited(name: str, frame: "FrameType | None") -> bool:
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith("<frozen importlib"):
            if not code.co_filename.startswith(installed):
                return False
            if name in sys.stdlib_module_names:
                return True
            if code.co_name == "<module>":
                return frame.f_globals.get("__name__") != "__main__"
        frame = frame.f_back
    return False


def path_hook(path: str) -> WorkspaceFinder:
    if not (in_workspace(path) and os.path.isdir(path)):
        raise ImportError("not a folder in the workspace")
    return WorkspaceFinder(path, *_get_supported_file_loaders())


def install() -> None:
    global installed
    installed = ("<frozen ", *(f"{path}/" for path in sys.path if path and not in_workspace(path)))
    sys.path_hooks.insert(0, path_hook)
    # Bytecode would be returned as output, and could outlive its source.
    sys.dont_write_bytecode = True


def forget_listings() -> None:
    """Calls can follow each other faster than a folder's time of change moves on."""
    for path in [path for path in sys.path_importer_cache if path[:10] == WORKSPACE]:
        del sys.path_importer_cache[path]


class LateFinder:
    """Moves the entry that Python puts first on sys.path, after sitecustomize has run, to the end."""

    def __init__(self) -> None:
        self.first = sys.path[0]

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self.first not in sys.path[1:]:
            return
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        index = sys.path.index(self.first, 1) - 1
        if in_workspace(os.path.abspath(sys.path[index])):
            sys.path.append(sys.path.pop(index))


def customize_child(folder: str) -> None:
    sys.path[:] = [path for path in sys.path if path != folder]
    install()
    if not getattr(sys.flags, "safe_path", False):
        sys.meta_path.insert(0, LateFinder())
    # As in the guest, a timeout must not lose the lines that have been printed.
    if sys.stdout is not None:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # This module took the place of any that the environment has.
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # noqa: F401
    except ImportError:
        sys.modules["sitecustomize"] = ours
