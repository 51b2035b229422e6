"""Contexts: sets of variables, each with a working folder and a count of cells. Imported modules are shared."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from . import execute, formats, hooks, notebook, report, session
from .call import Call, return_to, working_folder

# internal/guest/call.go describes these.
COUNT_TYPE = "application/vnd.sealbox.count+json"
COLUMNS_TYPE = "application/vnd.sealbox.columns+json"
MAX_ITEMS = 100_000
DEFAULT = "default"  # This context has the sandbox's own variables.


class Context:
    def __init__(self, main: ModuleType, folder: str, count: int = 0) -> None:
        self.main, self.folder, self.count = main, folder, count


contexts: dict[str, Context] = {}


@contextlib.contextmanager
def entered(call: Call) -> Iterator[ModuleType]:
    """Give one cell its context's variables, folder and formats. Calls with no context find none of the last two."""
    if call.context not in contexts:
        main = session.main if call.context == DEFAULT else notebook.new_main()
        os.makedirs(call.context_folder, exist_ok=True)
        contexts[call.context] = Context(main, call.context_folder)
    show_saved_pictures()
    context, origin = contexts[call.context], working_folder()
    context.count += 1
    report.display({COUNT_TYPE: {"count": context.count}})
    try:
        formats.extras["data"] = as_data
        return_to(context.folder)
        yield context.main
    finally:
        del formats.extras["data"]
        context.folder = working_folder()
        return_to(origin)


def reset(name: str) -> None:
    contexts.pop(name, None)
    if cells := sys.modules.get("_sealbox.node.cells"):
        cells.reset(name)
    if session.before_cell:
        from . import lookups

        lookups.note_losses("" if name == DEFAULT else name)
        lookups.forget()
    if name == DEFAULT:
        session.main = notebook.new_main()
    sys.modules["__main__"] = session.main


def as_data(thing: Any) -> dict[str, object] | None:
    try:
        if type(thing) in (dict, list) and len(thing) <= MAX_ITEMS:
            return {"application/json": json.loads(json.dumps(thing, allow_nan=False))}
        if formats.is_instance(thing, "pandas", "DataFrame") and thing.size <= MAX_ITEMS:
            options = {"orient": "values", "date_format": "iso", "double_precision": 15}
            return {COLUMNS_TYPE: {str(name): json.loads(column.to_json(**options)) for name, column in thing.items()}}
    except Exception:
        pass  # Its other forms are still shown.
    return None


@functools.cache
def show_saved_pictures() -> None:
    """In a context, a picture that the cell's own code saves to a path with Pillow is displayed too."""

    def adapt(module: str) -> None:
        picture = getattr(sys.modules.get(module), "Image", None)
        if picture is None:
            return  # Another module of that name.
        save = picture.save

        @functools.wraps(save)
        def save_and_show(self: object, fp: object, *arguments: object, **options: object) -> None:
            save(self, fp, *arguments, **options)
            own_code = sys._getframe(1).f_globals.get("__name__") == "__main__"
            if execute.in_context and own_code and isinstance(fp, str | os.PathLike) and report.is_owner():
                formats.display(self)

        picture.save = save_and_show

    hooks.when_imported(["PIL.Image"], adapt)
