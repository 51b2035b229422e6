"""Gives child interpreters the rules of imports.py, through a sitecustomize on PYTHONPATH."""

import marshal
import os
import sys

from . import imports
from .call import HOME

FOLDER = ".site"
PATH = f"{HOME}/{FOLDER}"
SITECUSTOMIZE = f"""\
import marshal, sys
if sys.hexversion == {sys.hexversion}:
    exec(marshal.loads({marshal.dumps(imports.CODE)!r}))
    customize_child({PATH!r})
""".encode()

prepared = False


def prepare() -> None:
    global prepared
    if prepared:
        return
    prepared = True
    try:
        os.mkdir(PATH)
        fd = os.open(f"{PATH}/sitecustomize.py", os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(fd, SITECUSTOMIZE)
        os.close(fd)
    except OSError:
        return
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (PATH, os.environ.get("PYTHONPATH"))))
