"""Adapts a few modules to a sandbox, as each is imported."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _frozen_importlib import ModuleSpec
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

# The function of this package that is given each module.
ADAPTERS = {
    "threading": "streams.adapt_threading",
    "asyncio": "execute.adapt_asyncio",
    "traceback": "stacks.adapt_traceback",
    "inspect": "stacks.adapt_inspect",
    "linecache": "sources.adapt_linecache",
    "multiprocessing.spawn": "sources.adapt_spawn",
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


def own(name: str) -> "Any":
    """Return MODULE.NAME of this package."""
    module, _, attribute = name.partition(".")
    return getattr(__import__(f"_sealbox.{module}", fromlist=[attribute]), attribute)


def install() -> None:
    for name, adapter in ADAPTERS.items():
        if name in sys.modules:
            own(adapter)(sys.modules[name])
    sys.meta_path.insert(0, AdaptingFinder())


class AdaptingFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        global loaded_library
        if path is None and name not in sys.stdlib_module_names:
            loaded_library = True
        if name not in ADAPTERS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = AdaptingLoader(spec)  # type: ignore[assignment]
                return spec
        return None


class AdaptingLoader:
    def __init__(self, spec: "ModuleSpec") -> None:
        self.spec = spec
        self.loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        self.spec.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        try:
            own(ADAPTERS[self.spec.name])(module)
        except (AttributeError, ImportError):
            pass  # Another module of that name, or a release that has moved things. It works as it is.
