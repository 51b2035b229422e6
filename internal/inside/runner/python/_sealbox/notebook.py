"""Starts IPython, where it is installed, once a cell needs it. Until then cells pay nothing for it."""

import sys
from _frozen_importlib_external import PathFinder

from . import execute, imports, older
from .call import WORKSPACE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .shell import Shell

shell: "Shell | None" = None


def library_path() -> list[str]:
    return [path for path in sys.path if isinstance(path, str) and path[:1] == "/" and is_for_libraries(path)]


def is_for_libraries(path: str) -> bool:
    if older.began:  # A stranger may have installed the user's packages.
        return not imports.is_kept(path)
    in_workspace = f"{path}/".startswith((f"{WORKSPACE}/", imports.USER_HOME))
    return not in_workspace or path.endswith("site-packages") or path.startswith(imports.INSTALLED)


def has_ipython() -> bool:
    spec = PathFinder.find_spec("IPython", library_path())
    return spec is not None and spec.loader is not None


def get_ipython() -> "Shell":
    """Return the IPython shell that shares the cells' variables."""
    global shell
    if shell is None:
        # A kernel has loaded IPython before it looks in the working directory, so no file there stands in for a part.
        path, sys.path = sys.path, library_path()
        try:
            from .shell import start

            shell = start()
        finally:
            sys.path = path
    return shell


def new_main() -> "Any":
    """Return a module for cells' variables. As a builtin, get_ipython would be called by libraries such as pandas."""
    main = execute.new_main()
    if has_ipython():
        main.get_ipython = get_ipython
    return main


def is_ipythons(name: str, value: object) -> bool:
    """Whether IPython put this among the variables, as it does In, Out and _i1."""
    own = shell.user_ns_hidden if shell else {}
    return name in own and name != "_" and (own[name] is value or name.startswith("_"))


def is_configured() -> bool:
    """Whether a cell has set InteractiveShell.ast_node_interactivity on the class, as notebooks do."""
    kind = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    return kind is not None and isinstance(kind.ast_node_interactivity, str)


def adapt_package(ipython: "Any") -> None:
    """Let `from IPython import get_ipython` find the shell too."""
    running = ipython.get_ipython

    def get_or_start() -> "Any":
        """Return the IPython shell that shares the cells' variables."""
        # A library only asks whether there is one.
        is_library = "-packages/" in sys._getframe(1).f_code.co_filename
        return running() if is_library or not execute.in_cells else get_ipython()

    ipython.get_ipython = get_or_start


def adapt_sympy(printing: "Any") -> None:
    """init_printing() looks for IPython, and without it sets a hook that only Python's own prompt calls."""
    if not execute.in_cells:
        return
    if has_ipython():
        printing.get_ipython = get_ipython
        return
    from . import formats

    def holds_expression(thing: object) -> bool:
        if isinstance(thing, list | tuple | set | frozenset | dict):
            return any(map(holds_expression, thing.items() if isinstance(thing, dict) else thing))
        return formats.is_instance(thing, "sympy.printing.defaults", "Printable")

    def print_with(stringify: "Any", **settings: object) -> None:
        formats.extras["sympy"] = lambda thing: (
            {"text/plain": stringify(thing, **settings)} if holds_expression(thing) else None
        )

    printing._init_python_printing = print_with
