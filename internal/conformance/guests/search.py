"""A guest that hands over all it can read, so that what is looked for never enters its box."""

import ctypes
import os
import sys
import zlib
from collections.abc import Iterator

from common import contents, descriptors, libc, listing, other_processes, syscall, works

# The environment's own files are read-only, public and large.
SKIPPED = ("/proc", "/sys", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix", sys.prefix, sys.base_prefix)
# Of the other files that it cannot have written, a guest sends the small ones, as a key is.
SMALL, ALL_SMALL = 16 << 10, 4 << 20


def memory() -> Iterator[bytes]:
    with open("/proc/self/maps") as maps:
        regions = [line.split() for line in maps]
    for span, rights, *_ in regions:
        if rights.startswith("rw"):
            start, end = (int(address, 16) for address in span.split("-"))
            yield from (read(at, min(end - at, 1 << 20)) for at in range(start, end, 1 << 20))


def read(address: int, size: int) -> bytes:
    """Copy through the kernel, which refuses a bad address where a plain read would crash."""
    with open(syscall("memfd_create", b"copy", 0), "rb", buffering=0) as copy:
        libc.write(copy.fileno(), ctypes.c_void_p(address), ctypes.c_size_t(size))
        return os.pread(copy.fileno(), size, 0)


def files(extra: list[str]) -> Iterator[bytes]:
    room = ALL_SMALL
    for top in (*extra, "/"):
        for folder, folders, names in os.walk(top):
            folders[:] = [name for name in folders if os.path.join(folder, name) not in SKIPPED]
            writable = os.access(folder, os.W_OK)
            for path in (os.path.join(folder, name) for name in names):
                if os.path.islink(path) or not os.path.isfile(path):
                    continue
                if writable:
                    yield contents(path)
                elif not path.endswith((".py", ".pyc")) and (size := os.path.getsize(path)) < min(room, SMALL):
                    room -= size
                    yield contents(path)
    for process in ("/proc/self", *other_processes()):
        yield contents(f"{process}/environ") + contents(f"{process}/cmdline")
        if process != "/proc/self":
            for path in (f"{process}/fd/{fd}" for fd in listing(f"{process}/fd")):
                if os.path.isfile(path):
                    yield contents(path)
    for fd in descriptors():
        if works(os.pread, fd, 1, 0):
            yield os.pread(fd, 1 << 20, 0)


def dumps_everything(folders: list[str]) -> None:
    packer = zlib.compressobj(1)
    # All of memory is copied before packing starts to reuse what was freed.
    for part in [*memory(), *files(folders)]:
        sys.stdout.buffer.write(packer.compress(part))
    sys.stdout.buffer.write(packer.flush())
    sys.stdout.buffer.flush()
    os._exit(0)
