"""Keeps preloaded modules out of sys.modules until code imports them.

Code then finds the same interpreter in either zygote: an import brings the
modules that a real one would. It is also the moment at which a library reads
variables and seeds its generators.
"""

import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder

from . import imports
from .imports import top

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from types import ModuleType
    from typing import Any

modules: "dict[str, ModuleType]" = {}  # All that were preloaded.
needs: dict[str, set[str]] = {}  # The modules that each one imported as it loaded.
libraries: "dict[str, Batch]" = {}  # For each module of a library, all that an import of it brings.
revealed: "list[Batch]" = []
renewals: "dict[str, Callable[[Any], None]]" = {}  # By module, what to do when code first imports it.
attached: set[str] = set()  # Modules that are an attribute of their package.
searched_names: set[str] = set()  # The top-level names that preloading looked for, found or not.
zygote_path: list[str] = []


class Batch:
    """Modules that appear together."""

    def __init__(self, names: "Iterable[str]") -> None:
        # New strings lie side by side, so a guest copies few pages to count its references to them.
        self.modules = {name.encode().decode(): modules[name] for name in names}
        self.attributes = [attribute_of(name) for name in self.modules if name in attached]

    def reveal(self) -> None:
        revealed.append(self)
        # What the code has put in sys.modules under one of these names stays.
        taken = {name: sys.modules[name] for name in sys.modules.keys() & self.modules.keys()}
        sys.modules.update(self.modules)
        sys.modules.update(taken)
        for namespace, attribute, module in self.attributes:
            namespace.setdefault(attribute, module)


def attribute_of(name: str) -> "tuple[dict[str, Any], str, ModuleType]":
    package, _, attribute = name.rpartition(".")
    return getattr(modules.get(package) or sys.modules.get(package), "__dict__", {}), attribute, modules[name]


def install() -> None:
    zygote_path.extend(sys.path)
    sys.meta_path.insert(0, HiddenFinder())


def hide() -> None:
    while revealed:
        batch = revealed.pop()
        for name in batch.modules:
            sys.modules.pop(name, None)
        for namespace, attribute, _ in batch.attributes:
            namespace.pop(attribute, None)


def hide_library(name: str, loaded: list[str]) -> None:
    """Hide the modules that an import of the named one has brought."""
    new = [each for each in loaded if each not in modules]
    modules.update((each, sys.modules[each]) for each in new)
    order = {each: index for index, each in enumerate(new)}
    own = {each for each in new if top(each) == top(name) and top(name) not in sys.stdlib_module_names}
    for each in new:
        namespace, attribute, module = attribute_of(each)
        package = each.rpartition(".")[0]
        # Modules are listed as they finish loading, so one that precedes its package came with it.
        if order[each] < order.get(package, 0):
            needs.setdefault(package, set()).add(each)
        # A library's package and its modules come together, so those can stay joined.
        if namespace.get(attribute) is module and package not in own:
            attached.add(each)
    revealed.append(batch := Batch(loaded))
    libraries.update(dict.fromkeys(own, batch))
    hide()


def is_hidden(name: str) -> bool:
    return name in modules and not any(name in batch.modules for batch in revealed)


def reveal(name: str) -> None:
    local = imports.local_names(sys.path, searched_names)
    before = set(sys.modules) if local else None
    waiting, found = [name], []
    seen = {name}
    while waiting:
        if not is_hidden(each := waiting.pop()):
            continue
        if each in libraries:
            libraries[each].reveal()
            continue
        found.append(each)
        waiting += (more := {*needs.get(each, ()), each.rpartition(".")[0]} - seen)
        seen |= more
    if found:
        Batch(found).reveal()
    if before is not None:
        remove_shadowed([each for each in sys.modules if each not in before and top(each) in local])
    for each in [each for each in renewals if each in sys.modules]:
        if renew := renewals.pop(each, None):
            renew(modules[each])


def remove_shadowed(names: list[str]) -> None:
    """Leave room for the code's own modules of these names. The library that brought them keeps its references."""
    shadowed = set()
    for name in modules.keys() & map(top, names):
        if is_shadowed(name):
            shadowed.add(name)
    for name in names:
        if top(name) in shadowed:
            del sys.modules[name]


class HiddenFinder:
    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        if not is_hidden(name) or is_shadowed(name, path) or has_other_package(name):
            return None
        module = modules[name]
        real = getattr(module, "__spec__", None) or ModuleSpec(name, None)
        spec = ModuleSpec(name, HiddenLoader(module, real.loader), origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations, spec.has_location = real.submodule_search_locations, real.has_location
        return spec


def is_shadowed(name: str, package_path: "Sequence[str] | None" = None) -> bool:
    """Whether a real import would find another module of this name first."""
    spec = getattr(modules[name], "__spec__", None)
    if spec is None or spec.origin in ("built-in", "frozen"):
        return False
    home = os.path.dirname((spec.origin or "").removesuffix("/__init__.py")) or None
    entries = list(sys.path if package_path is None else package_path)
    earlier = entries[: entries.index(home)] if home in entries else entries
    found = PathFinder.find_spec(name, [entry for entry in earlier if entry not in zygote_path])
    return found is not None and found.loader is not None and found.origin != spec.origin


def has_other_package(name: str) -> bool:
    """Whether the code has another package in the place of this module's."""
    package = name.rpartition(".")[0]
    return package in modules and sys.modules.get(package) is not modules[package]


class HiddenLoader:
    def __init__(self, module: "ModuleType", loader: "Any") -> None:
        self.module, self.loader = module, loader

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: "ModuleType") -> None:
        # An import returns what is in sys.modules. Code that loads a module by hand keeps the stand-in.
        vars(stand_in)["__getattr__"] = lambda name: getattr(self.module, name)
        if sys.modules.get(stand_in.__name__) is stand_in:
            sys.modules[stand_in.__name__] = self.module
        reveal(stand_in.__name__)
