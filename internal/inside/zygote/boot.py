"""The zygote's first code: it makes the embedded packages importable.

Descriptor 4 holds this file, a NUL, and then either "B" and the bytecode that
an earlier zygote compiled, or "S" and each module's path and source, with NULs
between them.
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

BUNDLE_FD = 4
# Child interpreters run these, and may be another release of Python. So the bundle has their source too.
FOR_CHILDREN = ("child", "importers", "imports", "older", "patches")


class Importer:
    """Serves the packages from memory, so that no file stands for them."""

    boot = sys._getframe(1).f_code  # This file, for restart.py.

    def __init__(self, modules: dict[str, bytes]) -> None:
        self.modules = modules
        # The package keeps its own, so that code may replace len or os.write and still be reported.
        self.builtins = dict(vars(sys.modules["builtins"]))
        self.os = type(os)("os")
        vars(self.os).update(vars(os))

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in self.modules:
            return None
        return ModuleSpec(name, self, is_package=f"{name}/" in self.modules)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        names = vars(module)
        names["__builtins__"] = self.builtins
        exec(marshal.loads(self.modules[module.__name__]), names)
        if "os" in names:
            names["os"] = self.os


def compiled(sources: bytes) -> dict[str, bytes]:
    parts = sources.split(b"\0")
    modules = {}
    for path, source in zip(map(bytes.decode, parts[::2]), parts[1::2], strict=True):
        stem = path.removesuffix(".py").partition("/")[2]
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if path.endswith("/__init__.py"):
            modules[f"{name}/"] = b""  # This marks a package.
        modules[name] = marshal.dumps(compile(source, f"<sealbox>/{stem}.py", "exec", dont_inherit=True))
        if stem in FOR_CHILDREN:
            modules[f"{stem}.py"] = source
    return modules


def read_bundle() -> bytes:
    return os.pread(BUNDLE_FD, os.fstat(BUNDLE_FD).st_size, 0)


def compile_bundle(sources: bytes, start: int) -> None:
    """Put bytecode in the sources' place. A child does it, as every fork would pay for the heap it leaves."""
    if os.fork() == 0:
        bytecode = marshal.dumps(compiled(sources))
        os.ftruncate(BUNDLE_FD, start - 1)
        os.pwrite(BUNDLE_FD, b"B" + bytecode, start - 1)
        os._exit(0)
    try:
        os.wait()
    except ChildProcessError:
        pass  # It has ended, and SIGCHLD is ignored.


def install() -> None:
    if sys.path and sys.path[0] == "":
        del sys.path[0]
    whole = read_bundle()
    start = whole.index(0) + 2
    if whole[start - 1] == ord("S"):
        compile_bundle(whole[start:], start)
        whole = read_bundle()
    modules = marshal.loads(memoryview(whole)[start:])
    os.close(BUNDLE_FD)
    sys.meta_path.insert(0, Importer(modules))


if __name__ == "__main__":
    install()
    from _sealbox_zygote import zygote

    zygote.main()
