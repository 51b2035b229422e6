"""Fails if the packages in the given folders import in a circle, or the zygote reaches past the runner's entry."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path


def named_modules(path: Path) -> Iterator[str]:
    """Yield what a module may import: at its top, in a function, or by a name in a string."""
    package = path.parent.name
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            base = ".".join(filter(None, (package if node.level else "", node.module)))
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Constant) and (adapter := re.fullmatch(r"(\w+)\.adapt_\w+", str(node.value))):
            yield f"{package}.{adapter[1]}"


paths = [path for folder in sys.argv[1:] for path in Path(folder).glob("*/*.py")]
modules = {f"{path.parent.name}.{path.stem}": path for path in paths}
graph = {name: modules.keys() & named_modules(path) for name, path in modules.items()}
graphlib.TopologicalSorter(graph).prepare()

trusted = {name for name in graph if name.startswith("_sealbox_zygote.")}
reached = {used for name in trusted for used in graph[name]} - trusted
assert reached == {"_sealbox.runner"}, reached
