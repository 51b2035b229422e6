"""Tells a library's import from one that the call's own code asked for.

Child interpreters run this module too: see children.py.
"""

import sys

from .imports import is_kept

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# These only pass on the name that their caller gave them.
MACHINERY = frozenset(("importlib", "_frozen_importlib", "_frozen_importlib_external", "pkgutil"))
OWN_MACHINERY = frozenset(("_sealbox.imports", "_sealbox.importers", "_sealbox.older", "_sealbox.patches"))
SAVED_FORM = "_sealbox.saved"
FINDER_FUNCTIONS = frozenset(("find_spec", "is_shadowed"))

# It is the job of these to load the user's code by name. Their own import statements are still a library's.
LOADERS = frozenset(
    "runpy unittest doctest pydoc pdb timeit pickle shelve multiprocessing concurrent logging "
    "_pytest django flask gunicorn uvicorn".split()
)


def asking_library() -> str | None:
    """Return the file of the library that wants the module being looked for, or None if the user's code does."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        module = getattr(frame.f_globals.get("__spec__"), "name", "")
        package = module.partition(".")[0]
        if package in MACHINERY and function in ("create_module", "exec_module"):
            # An extension module is starting, and has no frame of its own.
            file = getattr(frame.f_locals.get("self"), "path", file)
            return None if is_users(file) else file
        passes_on = package in MACHINERY or module in OWN_MACHINERY or function in FINDER_FUNCTIONS
        # A cell is in no file. And the modules that saved variables need were imported by one.
        if file.startswith("<") and frame.f_globals.get("__name__") == "__main__" or module.startswith(SAVED_FORM):
            return None
        # Text given to exec belongs to whoever ran it.
        is_text = file.startswith("<") and not file.startswith(("<frozen ", "<sealbox>"))
        if not (passes_on or is_text):
            return None if is_users(file) or package in LOADERS and not is_at_import_statement(frame) else file
        frame = frame.f_back
    return None


def is_users(file: str) -> bool:
    return not (file.startswith("<") or is_packaged(file)) and (file.startswith("/dev/") or is_kept(file))


def is_packaged(path: str) -> bool:
    return "/site-packages/" in path


def is_at_import_statement(frame: "FrameType") -> bool:
    # The instruction's number differs between releases, and the module that knows it could be shadowed.
    instructions = instructions_of("import a") - instructions_of("a = 0; a = None") - {0}
    return frame.f_code.co_code[frame.f_lasti] in instructions


def instructions_of(source: str) -> set[int]:
    return set(compile(source, "", "exec").co_code[::2])
