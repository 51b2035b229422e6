"""Does once, in the zygote, what each guest would otherwise do for itself."""

import builtins
import os

from . import children, hooks, imports, paths, standard, streams, values


def warm(names: list[str]) -> None:
    """Prepare the interpreter for guests, and import those of the named modules that exist."""
    # The zygote may have no threads. Each guest raises this to its share.
    os.environ["OMP_NUM_THREADS"] = "1"
    # A matplotlibrc in the workspace could otherwise name a module to run as the backend.
    os.environ.setdefault("MPLBACKEND", "agg")
    children.set_defaults()
    streams.prepare()
    imports.install()
    hooks.install()
    builtins.display = values.display  # type: ignore[attr-defined]
    paths.note_own_modules()
    if names:
        from . import libraries

        libraries.preload(names)
    streams.pass_parts_on(True)  # A library may have started a thread.
    hooks.loaded_library = False
    imports.add_user_site()
    standard.install()
