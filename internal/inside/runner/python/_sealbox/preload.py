"""Does once, in the zygote, what each guest would otherwise do for itself."""

import builtins
import codecs
import os

from . import children, hooks, imports, paths, script_file, standard, streams, values


def warm(names: list[str], keeps: bool) -> None:
    """Prepare the interpreter for guests, and import those of the named modules that exist."""
    # The zygote may have no threads. Each guest raises this to its share.
    os.environ["OMP_NUM_THREADS"] = "1"
    # A matplotlibrc in the workspace could otherwise name a module to run as the backend.
    os.environ.setdefault("MPLBACKEND", "agg")
    codecs.lookup("utf-8-sig")  # Its first use imports a module.
    children.set_defaults()
    streams.prepare()
    imports.install()
    hooks.install()
    script_file.watch_stats()
    builtins.display = values.display  # type: ignore[attr-defined]
    paths.note_own_modules()
    if names:
        from . import libraries

        libraries.preload(names, keeps)
    streams.set_write_through(True)  # A library may have started a thread.
    hooks.loaded_library = False
    imports.add_user_site()
    standard.install()
