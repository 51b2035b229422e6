"""Preloads libraries: it runs their first-use paths, and renews in each guest what must not be shared."""

import _thread
import ctypes
import io
import os
import sys
import time

from . import hidden

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The variables that each BLAS reads before OMP_NUM_THREADS, and the names of its function that sets the count.
BLAS = {
    "openblas": (
        ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
        [f"{prefix}openblas_set_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_")],
    ),
    "libmkl_rt": (("MKL_NUM_THREADS",), ["MKL_Set_Num_Threads"]),
    "libblis": (("BLIS_NUM_THREADS",), ["bli_thread_set_num_threads"]),
    "omp": ((), ["omp_set_num_threads"]),
}

thread_setters: "list[tuple[tuple[str, ...], Callable[[int], None]]]" = []


def preload(names: list[str]) -> None:
    hidden.install()
    steps = {}
    for name in names:
        for step in ("matplotlib", "matplotlib.pyplot") if hidden.top(name) == "matplotlib" else ():
            steps[step] = True
        steps[name] = True
    for name in steps:
        try:
            hidden.hide_after(name, lambda: load(name))  # noqa: B023
        except Exception:
            pass  # It is absent or broken. A guest that imports it will be told why.
    find_thread_setters()
    for name, renew in RENEWALS.items():
        if name in hidden.groups:
            hidden.groups[name].on_reveal.append(renew)
    # Matplotlib starts a timer while it lists fonts.
    deadline = time.monotonic() + 5
    while _thread._count() and time.monotonic() < deadline:
        time.sleep(0.001)
    from . import cell, formats  # noqa: F401

    # Guests have scratch space of their own.
    if tempfile := hidden.standard.modules.get("tempfile"):
        vars(tempfile).update(tempdir=None, _name_sequence=None)


def load(name: str) -> None:
    __import__(name)
    if name in EXERCISES:
        EXERCISES[name](sys.modules[name])


def exercise_numpy(numpy: "Any") -> None:
    grid = numpy.arange(6.0).reshape(2, 3)
    repr((grid @ grid.T, grid.sum(), grid.mean(axis=0), numpy.array([1, 2]), numpy.random.default_rng(0).random()))


def exercise_pandas(pandas: "Any") -> None:
    text = "day,name,count,price\n2024-01-01,a,1,2.5\n2024-01-02,b,2,\n"
    # The interpreter specializes code that has run a few times, which in a guest would copy its pages.
    for _ in range(10):
        table = pandas.read_csv(io.StringIO(text))
        str((table["count"].sum(), pandas.DataFrame({"a": [1, 2]})["a"].sum(), pandas.Series([1.5, 2]).mean()))
    repr((table, table.describe(), table.groupby("name")["price"].sum(), table.merge(table, on="name").dtypes))
    repr((pandas.to_datetime(table["day"]), table.to_csv(), table.to_json(), table._repr_html_()))


def exercise_pyplot(pyplot: "Any") -> None:
    figure, axes = pyplot.subplots()
    axes.plot([1, 2], label="a")
    axes.legend()
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")
    pyplot.close(figure)


EXERCISES = {"numpy": exercise_numpy, "pandas": exercise_pandas, "matplotlib.pyplot": exercise_pyplot}


def find_thread_setters() -> None:
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line[line.index(b"/") :].rstrip()) for line in maps if b".so" in line and b"/" in line}
    for path in sorted(paths):
        for word, (variables, functions) in BLAS.items():
            if word in os.path.basename(path):
                library = ctypes.CDLL(path, os.RTLD_NOLOAD)
                found = [getattr(library, name) for name in functions if hasattr(library, name)]
                thread_setters.extend((variables, function) for function in found[:1])


def renew_numpy() -> None:
    for variables, set_threads in thread_setters:
        counts = (os.environ.get(name, "").partition(",")[0] for name in (*variables, "OMP_NUM_THREADS"))
        count = next((int(text) for text in counts if text.isdecimal() and int(text)), 1 << 16)
        if count > 1:
            set_threads(min(count, len(os.sched_getaffinity(0))))


def renew_numpy_random() -> None:
    # An array seeds the whole state, and costs less than numpy's own way to the system's entropy.
    sys.modules["numpy.random"].seed(sys.modules["numpy"].frombuffer(os.urandom(32), "uint32"))


def renew_matplotlib() -> None:
    """Read the settings that an import would have, and forget the zygote's folders."""
    matplotlib: Any = sys.modules["matplotlib"]
    for name in ("get_configdir", "get_cachedir"):
        setattr(matplotlib, name, getattr(getattr(matplotlib, name), "__wrapped__", getattr(matplotlib, name)))
    for path in ("matplotlibrc", os.path.expanduser("~/.config/matplotlib/matplotlibrc")):
        if os.path.isfile(path):
            matplotlib.rcParams.update(settings := matplotlib.rc_params_from_file(path, use_default_template=False))
            matplotlib.rcParamsOrig.update(settings)
            break
    matplotlib.rcParams["backend"] = os.environ.get("MPLBACKEND") or "agg"


def renew_pyplot() -> None:
    # The backend is chosen by the first figure.
    vars(sys.modules["matplotlib.pyplot"])["_backend_mod"] = None


# Python's own generator is reseeded by each fork.
RENEWALS = {
    "numpy": renew_numpy,
    "numpy.random": renew_numpy_random,
    "matplotlib": renew_matplotlib,
    "matplotlib.pyplot": renew_pyplot,
}
