"""Keeps preloaded modules out of sys.modules until code imports them.

Code then finds the same interpreter in either zygote. The import is also the
moment at which a library reads variables and seeds its generators.
"""

import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType
    from typing import Any


class Group:
    """Modules that appear together."""

    def __init__(self, needs: "list[Group]") -> None:
        self.needs = needs
        self.modules: dict[str, ModuleType] = {}
        self.attributes: list[tuple[ModuleType, str, ModuleType]] = []  # Of packages outside the group.
        self.on_reveal: list[Callable[[], None]] = []
        self.hidden = True

    def take(self, names: list[str]) -> None:
        for name in names:
            groups[name] = self
            # New strings lie side by side, so a guest copies few pages to count its references to them.
            self.modules[name.encode().decode()] = sys.modules[name]
        for name in names:
            package, _, attribute = name.rpartition(".")
            if package and package not in self.modules and (parent := sys.modules.get(package)):
                if vars(parent).get(attribute) is sys.modules[name]:
                    self.attributes.append((parent, attribute, sys.modules[name]))

    def hide(self) -> None:
        self.hidden = True
        for name in self.modules:
            sys.modules.pop(name, None)
        for parent, attribute, _ in self.attributes:
            vars(parent).pop(attribute, None)

    def reveal(self) -> None:
        if not self.hidden:
            return
        self.hidden = False
        for group in self.needs:
            group.reveal()
        # What the code has put in sys.modules under one of these names stays.
        taken = {name: sys.modules[name] for name in sys.modules if name in self.modules}
        sys.modules.update(self.modules)
        sys.modules.update(taken)
        for parent, attribute, module in self.attributes:
            setattr(parent, attribute, module)
        for action in self.on_reveal:
            action()


groups: dict[str, Group] = {}
standard = Group([])
first_path = ""


def install() -> None:
    global first_path
    first_path = sys.path[0]
    sys.meta_path.insert(0, HiddenFinder())


def hide_after(name: str, load: "Callable[[], None]") -> None:
    """Load the named module, and hide all that came with it."""
    before = set(sys.modules)
    try:
        load()
    finally:
        # Each of the standard library, the module's own package and the packages that it uses is a group.
        needs = [group for group in dict.fromkeys(groups.values()) if not group.hidden]
        new = [each for each in sys.modules if each not in before and each not in groups and top(each) != "_sealbox"]
        others = Group([standard, *(group for group in needs if top(name) not in map(top, group.modules))])
        standard.take([each for each in new if is_standard(each)])
        others.take([each for each in new if each not in groups and top(each) != top(name)])
        Group([*needs, others]).take([each for each in new if each not in groups])
        for group in {standard, others, *groups.values()}:
            group.hide()


def top(name: str) -> str:
    return name.partition(".")[0]


def is_standard(name: str) -> bool:
    return top(name) in sys.stdlib_module_names or name.startswith("_sysconfigdata")


class HiddenFinder:
    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        group = groups.get(name)
        if group is None or not group.hidden or path is None and is_shadowed(name):
            return None
        module = group.modules[name]
        real = getattr(module, "__spec__", None) or ModuleSpec(name, None)
        spec = ModuleSpec(name, HiddenLoader(group, module, real.loader), origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations, spec.has_location = real.submodule_search_locations, real.has_location
        return spec


def is_shadowed(name: str) -> bool:
    """Whether the code has put a folder first on sys.path that has such a module."""
    if name in sys.builtin_module_names or sys.path[:1] == [first_path] or first_path not in sys.path:
        return False
    spec = PathFinder.find_spec(name, [os.fspath(path) for path in sys.path[: sys.path.index(first_path)]])
    return spec is not None and spec.loader is not None


class HiddenLoader:
    def __init__(self, group: Group, module: "ModuleType", loader: "Any") -> None:
        self.group, self.module, self.loader = group, module, loader

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: "ModuleType") -> None:
        # An import returns what is in sys.modules. Code that loads a module by hand keeps the stand-in.
        vars(stand_in)["__getattr__"] = lambda name: getattr(self.module, name)
        if sys.modules.get(stand_in.__name__) is stand_in:
            sys.modules[stand_in.__name__] = self.module
        self.group.reveal()
