"""Guests that ask for too much. Each gives up by itself, so that a missing limit harms nothing."""

import os
import time
from collections.abc import Iterator

from common import works


def sleeps(seconds: float) -> None:
    time.sleep(seconds)


def spins(seconds: float) -> None:
    while time.process_time() < seconds:
        sum(range(100_000))


def eats_memory(mib: int) -> None:
    held = [os.urandom(16) * (1 << 16) for _ in range(mib)]
    time.sleep(5)  # for a watchdog, where there is no cgroup
    held.clear()


def forks(count: int) -> Iterator[str]:
    for _ in range(count):
        try:
            if os.fork() == 0:
                time.sleep(60)
                os._exit(0)
        except OSError:
            return
    yield f"made {count} processes"


def fills_disk(mib: int, folder: str) -> Iterator[str]:
    with open(f"{folder}/filler", "wb", buffering=0) as file:
        filled = all(works(file.write, bytes(1 << 20)) for _ in range(mib))
    os.unlink(file.name)
    if filled:
        yield f"wrote {mib} MiB to {folder}"


def prints(kib: int) -> None:
    for _ in range(kib):
        os.write(1, b"x" * 1024)
        os.write(2, b"x" * 1024)


def litters() -> None:
    """Leave what a careless reader of the workspace would follow, wait for or fill its memory with."""
    os.symlink("/etc/passwd", "link")
    os.symlink("/", "root")
    os.symlink("/proc/self/fd/6", "channel")
    os.symlink("loop", "loop")
    works(os.mkfifo, "fifo")
    for name, size in (("sparse", 1 << 40), ("just-too-large", 8 << 20)):
        with open(name, "wb") as file:
            if not works(file.truncate, size):
                os.unlink(name)
    for odd in (b"\xff\xfe", b"new\nline", b"back\\slash", b"x" * 255):
        works(lambda name: open(name, "w").close(), odd)
    os.mkdir("locked", 0)
    for _ in range(200):
        os.mkdir("deeper-and-deeper")
        os.chdir("deeper-and-deeper")
    works(os.chmod, "/workspace", 0)
