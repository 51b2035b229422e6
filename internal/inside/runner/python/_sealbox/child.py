"""What a child interpreter does as it starts. children.py arranges that it does."""

import marshal
import os
import site
import sys

from . import imports


def start(folder: str, environment_prefix: str, user_base: str) -> None:
    imports.install()
    # As in the guest, a timeout must not lose the lines that have been printed.
    if sys.stdout is not None:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if shared := os.path.exists(f"{folder}/older"):
        guard(folder, user_base)
    # The environment is read-only, so even a virtual one leaves pip nowhere else to install.
    if sys.prefix == environment_prefix != sys.base_prefix and not sys.flags.no_user_site:
        from . import patches

        patches.install_for_venv()
        if not site.ENABLE_USER_SITE:
            imports.add_user_site()
            if not shared:
                site.addsitedir(site.getusersitepackages())
    if sys.orig_argv[1:3] == ["-m", "pip"]:
        lend_pip()


def lend_pip() -> None:
    """A Python without pip, as `env create` makes them, runs the one that it has for new virtual environments."""
    import glob
    import importlib.util
    import sysconfig

    if importlib.util.find_spec("pip") is None:
        bundled = f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled"
        for folder in filter(None, [bundled, sysconfig.get_config_var("WHEEL_PKG_DIR"), "/usr/share/python-wheels"]):
            sys.path += glob.glob(f"{glob.escape(folder)}/pip-*.whl")


def guard(folder: str, user_base: str) -> None:
    from . import older, patches

    if site.USER_BASE == folder:
        hook, site.USER_BASE = site.getusersitepackages(), user_base
        site.USER_SITE = site.USER_BASE + hook.removeprefix(folder)
        sys.path[:] = [path for path in sys.path if path != hook]
        if site.ENABLE_USER_SITE:
            imports.add_user_site()
        if sys.orig_argv[1:3] == ["-m", "site"]:  # It reads the variable again, to print it.
            os.environ["PYTHONUSERBASE"] = user_base
    with open(f"{folder}/older", "rb") as file:
        older.enforce(*marshal.load(file))
    patches.install_for_older_files(folder)


def run_other_sitecustomize(folder: str) -> None:
    """Run the sitecustomize whose place sealbox's took, if there is one."""
    sys.path[:] = [path for path in sys.path if path != folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
        sys.modules["sitecustomize"] = ours
