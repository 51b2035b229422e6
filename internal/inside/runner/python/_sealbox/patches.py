"""Changes to the few libraries that look for files or packages by rules of their own.

Child interpreters run this module too: see children.py.
"""

import os
import site
import sys
from _frozen_importlib_external import PathFinder

from . import importers, older

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _frozen_importlib import ModuleSpec
    from collections.abc import Callable, Mapping, Sequence
    from types import ModuleType
    from typing import Any

    # It is given a module, and the function that runs the module's code.
    Patch = Callable[[Any, Callable[[Any], None]], None]

hook = ""  # The folder from which child interpreters load sealbox's hooks.


class PatchingFinder:
    def __init__(self, patches: "dict[str, Patch]") -> None:
        self.patches = patches

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if name in self.patches else ():
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = PatchingLoader(spec, self.patches[name])  # type: ignore[assignment]
                return spec
        return None

    def patch_loaded(self, modules: "Mapping[str, ModuleType]") -> None:
        for name, patch in self.patches.items():
            if name in modules:
                patch(modules[name], lambda module: None)


class PatchingLoader:
    def __init__(self, spec: "ModuleSpec", patch: "Patch") -> None:
        self.spec, self.patch = spec, patch
        self.loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        self.spec.loader = module.__loader__ = self.loader
        self.patch(module, self.loader.exec_module)


def install(patches: "dict[str, Patch]", *loaded: "Mapping[str, ModuleType]") -> None:
    """Patch the modules that have been loaded, and the others as they load."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := PatchingFinder(patches))
    for modules in loaded:
        finder.patch_loaded(modules)


def is_older_matplotlibrc(path: object) -> bool:
    if path != "matplotlibrc" or not older.is_older("matplotlibrc"):
        return False
    older.warn_skipped(os.path.abspath("matplotlibrc"), "matplotlib does not read it")
    return True


def skip_older_matplotlibrc(matplotlib: "Any", run: "Callable[[Any], None]") -> None:
    """matplotlib reads this file from the working folder as it loads, and evaluates parts of it."""
    exists = os.path.exists
    os.path.exists = lambda path: exists(path) and not is_older_matplotlibrc(path)
    try:
        run(matplotlib)
    finally:
        os.path.exists = exists


def skip_older_plugins(metadata: "Any", run: "Callable[[Any], None]") -> None:
    """A library that finds an entry point imports it, and fails if it cannot."""
    run(metadata)
    read_text = metadata.PathDistribution.read_text

    def read_unless_older(distribution: "Any", filename: str) -> "Any":
        if filename == "entry_points.txt" and older.is_older(path := f"{distribution._path}/{filename}"):
            library = importers.asking_library()
            if library and not (older.is_user_package(library) and importers.is_packaged(path)):
                older.warn_skipped(path, "libraries do not see its entry points")
                return None
        return read_text(distribution, filename)

    metadata.PathDistribution.read_text = read_unless_older


def use_real_user_base(sysconfig: "Any", run: "Callable[[Any], None]") -> None:
    """pip installs where sysconfig says, and PYTHONUSERBASE names sealbox's hook."""
    run(sysconfig)
    sysconfig._getuserbase = site.getuserbase
    if variables := getattr(sysconfig, "_CONFIG_VARS", None):
        variables["userbase"] = site.getuserbase()


def keep_hooks(subprocess: "Any", run: "Callable[[Any], None]") -> None:
    """A Python that is started with variables of its own needs the hooks too."""
    run(subprocess)
    execute_child = subprocess.Popen._execute_child

    def execute_with_hooks(popen: "Any", args: "Any", executable: "Any", *rest: "Any") -> None:
        preexec_fn, close_fds, pass_fds, cwd, env, *others = rest
        if env is not None:
            args = args if isinstance(args, str | bytes | os.PathLike) else list(args)
            program = executable or (args[0] if isinstance(args, list) else args)
            if os.path.basename(os.fsdecode(program)).startswith("python"):
                env = {"PYTHONUSERBASE": hook, **{os.fsdecode(name): value for name, value in env.items()}}
                env["PYTHONPATH"] = ":".join(filter(None, (hook, os.fsdecode(env.get("PYTHONPATH", "")))))
        execute_child(popen, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *others)

    subprocess.Popen._execute_child = execute_with_hooks


def allow_user_installs(virtualenv: "Any", run: "Callable[[Any], None]") -> None:
    """pip refuses --user in a virtual environment, where Python would not look at the user's packages."""
    run(virtualenv)
    virtualenv.virtualenv_no_global = lambda: False


def install_for_older_files(hook_folder: str, *loaded: "Mapping[str, ModuleType]") -> None:
    global hook
    hook = hook_folder
    patches: dict[str, Patch] = {
        "matplotlib": skip_older_matplotlibrc,
        "importlib.metadata": skip_older_plugins,
        "subprocess": keep_hooks,
        "sysconfig": use_real_user_base,
    }
    install(patches, sys.modules, *loaded)


def install_for_venv() -> None:
    install({"pip._internal.utils.virtualenv": allow_user_installs})
