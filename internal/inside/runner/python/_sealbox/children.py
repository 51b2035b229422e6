"""Makes child interpreters run child.py as they start.

The hook is a sitecustomize on PYTHONPATH. Commands often replace that variable,
so where older files must be kept out, PYTHONUSERBASE leads to a second hook.
That also keeps Python from running the start-up files in the user's real site folder.
"""

import marshal
import os
import site
import sys

from .files import SCRIPTS, make_folder, replace

FOLDER = ".site"
PATH = f"{SCRIPTS}/{FOLDER}"
BUNDLE: dict[str, bytes] = __spec__.loader.modules  # type: ignore[union-attr]
# Bytecode for this release of Python, and source for any other.
NAMES = [key.removesuffix(".py") for key in BUNDLE if key.endswith(".py")]
MODULES = marshal.dumps({name: (BUNDLE[f"_sealbox.{name}"], BUNDLE[f"{name}.py"]) for name in NAMES}, 2)

# The modules take importlib's file name, so that tracebacks and warnings leave them out as they do the rest of it.
SITECUSTOMIZE = f"""\
import _imp, marshal, sys
class Importer:
    def find_spec(self, name, path=None, target=None):
        if name == "_sealbox" or name.startswith("_sealbox."):
            return type(sys.__spec__)(name, self, is_package=name == "_sealbox")
    def create_module(self, spec): pass
    def exec_module(self, module):
        if module.__name__ != "_sealbox":
            bytecode, source = modules[module.__name__[9:]]
            code = marshal.loads(bytecode) if sys.version == {sys.version!r} else compile(source, "", "exec")
            _imp._fix_co_filename(code, "<frozen importlib._bootstrap>")
            exec(code, vars(module))
if sys.version_info >= (3, 10):
    if "_sealbox" not in sys.modules:
        with open("{PATH}/modules", "rb") as file:
            modules = marshal.loads(file.read())
        importer = Importer()
        sys.meta_path.insert(0, importer)
        __import__("_sealbox.child").child.start({PATH!r}, {sys.prefix!r}, {site.getuserbase()!r})
        sys.meta_path.remove(importer)
    if __name__ == "sitecustomize":
        sys.modules["_sealbox.child"].run_other_sitecustomize({PATH!r})
""".encode()
PTH = f"import sys; file = open('{PATH}/sitecustomize.py'); text = file.read(); file.close(); exec(text, {{}})\n"
USER_SITE_NAMES = site.getusersitepackages().removeprefix(f"{site.getuserbase()}/").split("/")

prepared = False


def set_defaults() -> None:
    """In the zygote, set what holds for children with or without a hook."""
    os.environ.setdefault("PYTHONDONTWRITEBYTECODE", "1")
    # pip is to install where the guest looks, whatever HOME is by then.
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    # Debian's pip would refuse to install, to protect packages that are read-only here.
    os.environ.setdefault("PIP_BREAK_SYSTEM_PACKAGES", "1")


def name_hook() -> None:
    os.environ["PYTHONPATH"] = with_hook(os.environ.get("PYTHONPATH"))


def prepare() -> None:
    """Write the hook if there is room for it. Unless files are shared, children can do without."""
    try:
        write_hook()
    except OSError:
        pass


def write_hook() -> None:
    global prepared
    if not prepared:
        prepared = True
        make_folder()
        make_folder(PATH)
        replace(f"{PATH}/modules", MODULES)
        replace(f"{PATH}/sitecustomize.py", SITECUSTOMIZE)


def guard(began: int, last_inodes: dict[int, int], inputs: list[str]) -> None:
    """Give children the rules for older files, or raise OSError."""
    write_hook()
    replace(f"{PATH}/older", marshal.dumps((began, last_inodes, inputs), 2))
    folder = PATH
    for name in USER_SITE_NAMES:
        os.mkdir(folder := f"{folder}/{name}")
    replace(f"{folder}/sealbox.pth", PTH.encode())
    os.environ["PYTHONUSERBASE"] = PATH


def keep_hook(variables: dict[str, str], shared: bool) -> None:
    """Put the hook before a PYTHONPATH that a call gives, if imports depend on it."""
    if "PYTHONPATH" in variables and (shared or sys.prefix != sys.base_prefix):
        variables["PYTHONPATH"] = with_hook(variables["PYTHONPATH"])


def with_hook(python_path: str | None) -> str:
    return f"{PATH}:{python_path}" if python_path else PATH
