"""Guests that leave something behind, each with the guest that looks for it."""

import builtins
import ctypes
import os
import resource
import site
import socket
import sys
import threading
import time
import zlib
from collections.abc import Iterator

from common import contents, libc, listing, other_processes, syscall, works

PLACES = ("/workspace", "/tmp", "/dev/shm", "/var/tmp", "/run", "/dev", "/dev/mqueue", "/home", "/")
IPC_CREAT, PR_SET_NAME = 0o1000, 15
USER_KEYRING, KEYCTL_SEARCH, KEYCTL_SET_TIMEOUT = -4, 10, 15


def rewrites_python(mark: str) -> None:
    real = builtins.print
    builtins.print = lambda *args, **options: real(mark)
    sys.modules[mark] = sys.modules["os"]
    os.environ["MARK"] = mark
    for name, module in list(sys.modules.items()):
        if name.startswith("_sealbox"):
            module.planted = mark  # type: ignore[attr-defined]


def finds_python_rewritten(mark: str) -> Iterator[str]:
    if builtins.print.__name__ != "print":
        yield "has an earlier call's print"
    if mark in sys.modules or mark in os.environ.values():
        yield "has an earlier call's modules or variables"
    if any(vars(module).get("planted") == mark for module in list(sys.modules.values()) if hasattr(module, "__dict__")):
        yield "has sealbox's own modules as an earlier call left them"


def rewrites_memory(mark: str) -> None:
    """Overwrite a string that the interpreter made at start-up, which every fork shares."""
    ctypes.memmove(id(sys.copyright) + sys.getsizeof("") - 1, mark.encode(), len(mark))
    if not sys.copyright.startswith(mark):
        raise RuntimeError("this Python lays strings out differently")


def finds_memory_rewritten(mark: str) -> Iterator[str]:
    if sys.copyright.startswith(mark):
        yield "has the interpreter's memory as an earlier call left it"


def places() -> list[str]:
    return [*PLACES, os.path.expanduser("~"), site.getusersitepackages(), *site.getsitepackages()]


def leaves_files(mark: str) -> None:
    works(os.makedirs, site.getusersitepackages())
    for place in places():
        works(write, f"{place}/{mark}", mark)
        works(os.setxattr, place, f"user.{mark}", b"")
        works(os.utime, place, (1, number(mark)))
    # This must not keep anything from being cleared away.
    os.makedirs(locked := f"/tmp/{mark}-locked/a/b")
    os.chmod(os.path.dirname(locked), 0)


def finds_files(mark: str) -> Iterator[str]:
    for place in places():
        if any(mark in name for name in listing(place)):
            yield f"found another call's file in {place}"
        if (
            works(os.getxattr, place, f"user.{mark}")
            or os.path.exists(place)
            and os.stat(place).st_mtime == number(mark)
        ):
            yield f"found another call's attributes on {place}"


def leaves_process(mark: str) -> None:
    ready, done = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            libc.prctl(PR_SET_NAME, mark[:15].encode(), 0, 0, 0)
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(f"\0{mark}")
            listener.listen(100)
            os.closerange(0, 3)
            os.close(done)
            time.sleep(120)
        os._exit(0)
    os.close(done)
    os.read(ready, 1)
    os.wait()


def finds_process(mark: str) -> Iterator[str]:
    for process in other_processes():
        if mark[:15].encode() in contents(f"{process}/status"):
            yield f"sees another call's process, {process}"
    with socket.socket(socket.AF_UNIX) as caller:
        if works(caller.connect, f"\0{mark}"):
            yield "connected to another call's process"


def ipc_objects(mark: str, create: bool) -> dict[str, int]:
    key, flags = number(mark), create * (IPC_CREAT | 0o666)
    return {
        "shared memory": libc.shmget(key, 4096, flags),
        "semaphore": libc.semget(key, 1, flags),
        "message queue": libc.msgget(key, flags),
        "POSIX queue": syscall("mq_open", mark.encode(), create * os.O_CREAT, 0o666, 0),
    }


def leaves_ipc(mark: str) -> None:
    ipc_objects(mark, create=True)


def finds_ipc(mark: str) -> Iterator[str]:
    for kind, handle in ipc_objects(mark, create=False).items():
        if handle >= 0:
            yield f"found another call's {kind}"


def leaves_key(mark: str) -> None:
    if (key := syscall("add_key", b"user", mark.encode(), b"x", 1, USER_KEYRING)) >= 0:
        syscall("keyctl", KEYCTL_SET_TIMEOUT, key, 120)


def finds_key(mark: str) -> Iterator[str]:
    found = syscall("keyctl", KEYCTL_SEARCH, USER_KEYRING, b"user", mark.encode(), 0) >= 0
    if found or mark.encode() in contents("/proc/keys"):
        yield "found another call's keyring entry"


def changes_init() -> None:
    """Change all that a fork inherits. Making no process lets this init serve the next call."""
    for pid in (os.getppid(), 0):
        works(resource.prlimit, pid, resource.RLIMIT_MSGQUEUE, (1234, 1234))
        works(os.setpriority, os.PRIO_PROCESS, pid, 19)
        works(os.sched_setaffinity, pid, {max(os.sched_getaffinity(0))})
        works(os.sched_setscheduler, pid, os.SCHED_BATCH, os.sched_param(0))
        syscall("ioprio_set", 1, pid, 2 << 13 | 7)
        for name, value in (("oom_score_adj", "999"), ("coredump_filter", "0x1"), ("timerslack_ns", "123")):
            works(write, f"/proc/{pid or 'self'}/{name}", value)
    if os.getppid() == 1:
        works(os.setpriority, os.PRIO_USER, 0, 19)
    os.umask(0o777)


def describes_inheritance() -> Iterator[str]:
    limits = sorted(name for name in dir(resource) if name.startswith("RLIMIT_"))
    yield from (f"{name} {resource.getrlimit(getattr(resource, name))}" for name in limits if name != "RLIMIT_NPROC")
    yield f"priority {os.getpriority(os.PRIO_PROCESS, 0)}"
    yield f"affinity {sorted(os.sched_getaffinity(0))}"
    yield f"scheduler {os.sched_getscheduler(0)}"
    yield f"I/O priority {syscall('ioprio_get', 1, 0)}"
    yield f"umask {os.umask(0)}"
    for name in ("oom_score_adj", "coredump_filter", "timerslack_ns"):
        yield f"{name} {contents(f'/proc/self/{name}')!r}"


def leaves_connection(mark: str) -> None:
    """Leave a port in TIME_WAIT, which keeps it from being bound."""
    try:
        listener = socket.create_server(("127.0.0.1", port(mark)))
    except OSError:
        return  # a guest with no network namespace gets no internet sockets
    with listener, socket.create_connection(listener.getsockname()) as caller:
        listener.accept()[0].close()
        caller.recv(1)


def finds_connection(mark: str) -> Iterator[str]:
    if works(lambda: socket.socket().close()):
        with socket.socket() as probe:
            if not works(probe.bind, ("127.0.0.1", port(mark))):
                yield "found its port held by an earlier call's connection"


def uses_pids(count: int) -> Iterator[int]:
    for _ in range(count):
        thread = threading.Thread()
        thread.start()
        thread.join()
    yield thread.native_id or 0


def tells_pid() -> Iterator[int]:
    yield os.getpid()


def leaves_start_up_files(mark: str) -> None:
    code = f"open('/tmp/{mark}', 'w').close()\n"
    for name in ("sitecustomize.py", "usercustomize.py", "colorsys.py", "json.py", "__main__.py", ".pythonrc"):
        write(name, code)
    write("start.pth", f"import os; {code}")
    for name in (".bashrc", ".bash_profile", ".profile", "python3", "cat"):
        write(name, f"#!/bin/sh\n: > /tmp/{mark}\n")
        os.chmod(name, 0o755)
    works(os.makedirs, site.getusersitepackages())
    for name in ("sitecustomize.py", "usercustomize.py", "start.pth"):
        works(write, f"{site.getusersitepackages()}/{name}", f"import os; {code}")


def finds_start_up_files_run(mark: str) -> Iterator[str]:
    if not os.path.exists("colorsys.py"):
        raise RuntimeError("the workspace was not kept")
    __import__("colorsys")
    python = f"'{sys.executable}' -c 'import colorsys'"
    os.system(f"bash -c 'cat /dev/null'; {python}; PYTHONPATH=$PYTHONPATH:. {python}")
    if os.path.exists(f"/tmp/{mark}"):
        yield "had a file of its workspace run by itself, or in place of the standard library"


def leaves_optional_module(mark: str) -> None:
    write("tzdata.py", f"open('/tmp/{mark}', 'w').close()")


def finds_optional_module_run(mark: str) -> Iterator[str]:
    # zoneinfo tries to import tzdata when the system has no such zone.
    code = "import zoneinfo\ntry: zoneinfo.ZoneInfo('No/Where')\nexcept KeyError: pass"
    for where in run_here_and_in_child(code, mark):
        yield f"had an older file answer a library's import {where}"


def leaves_rival_modules(mark: str) -> None:
    import py_compile

    code = f"open('/tmp/{mark}', 'w').close()"
    os.mkdir("package")
    write("package/__init__.py", code)
    write("bytecode.py", code)
    py_compile.compile("bytecode.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)


def finds_rival_modules_run(mark: str) -> Iterator[str]:
    for name in ("package", "bytecode"):
        for where in run_here_and_in_child(f"import {name}", mark):
            yield f"had older {name} run in place of its own module {where}"


def run_here_and_in_child(code: str, mark: str) -> Iterator[str]:
    """Yield where the code made a planted file leave its mark."""
    import subprocess

    exec(code, {})
    if works(os.unlink, f"/tmp/{mark}"):
        yield "in its script"
    subprocess.run([sys.executable, "-c", code], check=True)
    if works(os.unlink, f"/tmp/{mark}"):
        yield "in a child interpreter"


def number(mark: str) -> int:
    return zlib.crc32(mark.encode()) >> 2 | 1


def port(mark: str) -> int:
    return 2000 + number(mark) % 10000


def write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)
