"""Adapts a few modules to a sandbox, as each is imported."""

import sys

from . import patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

# The function of this package that is given each module.
ADAPTERS = {
    "threading": "streams.adapt_threading",
    "asyncio": "execute.adapt_asyncio",
    "traceback": "stacks.adapt_traceback",
    "inspect": "stacks.adapt_inspect",
    "linecache": "sources.adapt_linecache",
    "multiprocessing.spawn": "sources.adapt_spawn",
    "multiprocess.spawn": "sources.adapt_spawn",
    "multiprocessing.popen_forkserver": "lineage.adapt_forkserver",
    "matplotlib.figure": "figures.adapt_figure",
    "matplotlib.font_manager": "figures.adapt_fonts",
    "matplotlib.pyplot": "figures.adapt_pyplot",
    "PIL.ImageShow": "formats.adapt_pillow",
    "plotly.io._renderers": "formats.adapt_plotly",
    "sympy.interactive.printing": "notebook.adapt_sympy",
    "IPython": "notebook.adapt_package",
    "IPython.core.display_functions": "formats.adapt_ipython",
}

loaded_library = False  # Whether this process has looked for a module outside the standard library.


def adapt(module: "Any", run: "Callable[[Any], None]") -> None:
    name = module.__spec__.name
    run(module)
    own, _, function = ADAPTERS[name].partition(".")
    try:
        getattr(__import__(f"_sealbox.{own}", fromlist=[function]), function)(module)
    except (AttributeError, ImportError):
        pass  # Another module of that name, or a release that has moved things. It works as it is.


class AdaptingFinder(patches.PatchingFinder):
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        global loaded_library
        if path is None and name not in sys.stdlib_module_names:
            loaded_library = True
        return super().find_spec(name, path, target)


finder = AdaptingFinder(dict.fromkeys(ADAPTERS, adapt))


def install() -> None:
    finder.patch_loaded(sys.modules)
    sys.meta_path.insert(0, finder)


def when_imported(names: "Iterable[str]", observer: "Callable[[str], None]") -> None:
    """In a guest, tell an observer of each of these modules once it is imported. None of them may have an adapter."""
    hidden: Any = sys.modules.get("_sealbox.hidden")

    def observe(module: "Any", run: "Callable[[Any], None]") -> None:
        name = module.__spec__.name
        run(module)
        observer(name)

    for name in names:
        if name in sys.modules:
            observer(name)
        elif hidden and name in hidden.modules:
            renew = hidden.renewals.get(name, id)
            hidden.renewals[name] = lambda module, renew=renew: observe(module, renew)
        else:
            finder.patches[name] = observe
