"""Sizes the thread pools of the numeric libraries that the zygote has loaded."""

import ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The variables that each reads before OMP_NUM_THREADS, and the names of its function that sets the count.
LIBRARIES = {
    "openblas": (
        ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
        [f"{prefix}openblas_set_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_")],
    ),
    "libmkl_rt": (("MKL_NUM_THREADS",), ["MKL_Set_Num_Threads"]),
    "libblis": (("BLIS_NUM_THREADS",), ["bli_thread_set_num_threads"]),
    "omp": ((), ["omp_set_num_threads"]),
}
USUAL_SHARE = 4  # The engine's maxThreads. A wrong guess costs only time.

setters: "list[tuple[tuple[str, ...], Callable[[int], None]]]" = []
pools: list[ctypes.CDLL] = []  # Builds of OpenBLAS whose pool can shrink. In others the spare threads sleep.
preset = 1


def prepare() -> None:
    """Set the usual count ahead. In a guest, setting it starts threads that most calls never use."""
    global preset
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line[line.index(b"/") :].rstrip()) for line in maps if b".so" in line and b"/" in line}
    for path in sorted(paths):
        for word, (variables, functions) in LIBRARIES.items():
            if word in os.path.basename(path):
                library = ctypes.CDLL(path, os.RTLD_NOLOAD)
                found = [getattr(library, name) for name in functions if hasattr(library, name)]
                setters.extend((variables, function) for function in found[:1])
                if hasattr(library, "blas_thread_shutdown_") and hasattr(library, "blas_num_threads"):
                    pools.append(library)
    preset = min(USUAL_SHARE, len(os.sched_getaffinity(0)))
    for _, set_threads in setters:
        set_threads(preset)
    # OpenBLAS ends its threads at a fork, and starts them again when it has work for them.
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        os._exit(0)


def follow_variables() -> None:
    for variables, set_threads in setters:
        counts = (os.environ.get(name, "").partition(",")[0] for name in (*variables, "OMP_NUM_THREADS"))
        asked = next((int(text) for text in counts if text.isdecimal() and int(text)), 1 << 16)
        if (count := min(asked, len(os.sched_getaffinity(0)))) != preset:
            set_threads(count)
            for library in pools if "OPENBLAS_NUM_THREADS" in variables else ():
                library.blas_thread_shutdown_()
                ctypes.c_int.in_dll(library, "blas_num_threads").value = count
