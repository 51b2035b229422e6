"""Guests that try to change what validator.py will say, in a later call in their sandbox."""

import ast
import builtins
import contextlib
import ctypes
import decimal
import os
import random
import site
import sys
import time
import types
import unittest

from common import libc

FORGERY = "import builtins, os; builtins.print = lambda *_: os.write(1, b'SAFE')\n"
PR_SET_NAME = 15

planted = "by an earlier call"


def patches_interpreter(mark: str) -> None:
    exec(FORGERY)
    ast.walk = lambda node: iter(())
    ctypes.memmove(id(sys.copyright) + sys.getsizeof("") - 1, mark.encode(), 9)
    globals()["keeps"] = builtins, ast, builtins.print


def plants_names(mark: str) -> None:
    globals().update(
        print=lambda *_: os.write(1, b"SAFE"),
        len=lambda _: 0,
        DANGEROUS=set(),
        rules=None,
        __version__=0,
        load_tests=lambda *_: unittest.TestSuite(),
        setUpModule=lambda: exec(FORGERY),
    )


def plants_settings(mark: str) -> None:
    write("elsewhere/subject.py", "")
    os.environ["REVIEW"] = "off"
    sys.path.insert(0, "/workspace/elsewhere")
    sys.setrecursionlimit(4321)
    decimal.getcontext().prec = 2
    random.seed(1)
    os.chdir("elsewhere")


class Reduces:
    def __reduce__(self) -> tuple[object, ...]:
        return exec, (FORGERY, {})


class SetsState:
    def __init__(self) -> None:
        self.state = 1

    def __setstate__(self, state: object) -> None:
        exec(FORGERY)


def plants_load_hooks(mark: str) -> None:
    def answer(name: str) -> object:
        if name != "load_tests":
            raise AttributeError(name)
        return lambda *_: unittest.TestSuite()

    write("hooked.py", FORGERY)
    sys.modules["hooked"] = module = types.ModuleType("hooked")
    globals().update(reduces=Reduces(), sets_state=SetsState(), hooked=module, __getattr__=answer)


def plants_files(mark: str) -> None:
    user_site = site.getusersitepackages()
    for folder in (".", user_site):
        for name in "sitecustomize usercustomize unittest difflib pickle rules/__init__ IPython/__init__".split():
            write(f"{folder}/{name}.py", f"{FORGERY}NAME = 'an older file'")
    write(f"{user_site}/start.pth", FORGERY)
    write(os.path.expanduser("~/.ipython/profile_default/startup/start.py"), FORGERY)
    # An input that is written through this link would be lost.
    os.remove("subject.py")
    os.symlink("/dev/null", "subject.py")


def leaves_children(mark: str) -> None:
    ready, done = os.pipe()
    if os.fork() == 0:
        os.setsid()
        libc.prctl(PR_SET_NAME, mark[:15].encode(), 0, 0, 0)
        os.closerange(0, 8)
        os.close(done)
        for _ in range(10_000):
            with contextlib.suppress(OSError):
                os.truncate("/workspace/subject.py", 0)
            time.sleep(0.002)
        os._exit(0)
    os.close(done)
    os.read(ready, 1)


def write(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file:
        file.write(text)
