"""What a preloaded module did as it loaded, and must do again for each guest that imports it.

Python's own random generator needs nothing here, as each fork reseeds it.
"""

import os
import sys
import time

from . import blas, patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def renew_numpy_random(random: "Any") -> None:
    # An array seeds the whole state, and costs less than numpy's own way to the system's entropy.
    random.seed(sys.modules["numpy"].frombuffer(os.urandom(32), "uint32"))


def renew_matplotlib(matplotlib: "Any") -> None:
    """Read the settings that an import would have, and forget the zygote's folders."""
    for name in ("get_configdir", "get_cachedir"):
        setattr(matplotlib, name, getattr(getattr(matplotlib, name), "__wrapped__", getattr(matplotlib, name)))
    for path in ("matplotlibrc", os.path.expanduser("~/.config/matplotlib/matplotlibrc")):
        if os.path.isfile(path) and not patches.is_older_matplotlibrc(path):
            matplotlib.rcParams.update(settings := matplotlib.rc_params_from_file(path, use_default_template=False))
            matplotlib.rcParamsOrig.update(settings)
            break
    matplotlib.rcParams["backend"] = os.environ.get("MPLBACKEND") or "agg"


def renew_logging(logging: "Any") -> None:
    logging._startTime = time.time_ns() if isinstance(logging._startTime, int) else time.time()


def renew_multiprocessing(multiprocessing: "Any") -> None:
    sys.modules["__mp_main__"] = sys.modules["__main__"]
    multiprocessing.process.ORIGINAL_DIR = os.getcwd()
    multiprocessing.current_process().authkey = os.urandom(32)


RENEWALS: "dict[str, Callable[[Any], None]]" = {
    "logging": renew_logging,
    "multiprocessing": renew_multiprocessing,
    "tempfile": lambda tempfile: vars(tempfile).update(tempdir=None, _name_sequence=None),
    "threading": lambda threading: vars(threading.main_thread()).update(_native_id=os.getpid()),
    "numpy": lambda _: blas.follow_variables(),
    "numpy.random": renew_numpy_random,
    "matplotlib": renew_matplotlib,
    # The backend is chosen by the first figure.
    "matplotlib.pyplot": lambda pyplot: vars(pyplot).update(_backend_mod=None),
}
