"""Arranges the zygote's memory so that a fork copies little of it."""

import ctypes

from _sealbox_zygote import linux

HUGE = 2 << 20
RESERVE = 48 << 20  # A little more than the usual libraries' objects take.
ARENA, BLOCK = 1 << 20, 512  # Python's allocator divides the one into pieces of at most the other.
EMPTY_BYTES = b"".__sizeof__()
MADV_COLLAPSE = 25  # Linux 6.1. Elsewhere it fails, and nothing changes.


def reserve() -> list[bytes]:
    """Have Python take its arenas now, side by side, and keep them while the result is held.

    Taken as libraries load, they would lie between those, each too small for a huge page.
    """
    return [bytes(BLOCK - EMPTY_BYTES) for _ in range(RESERVE // BLOCK)][:: ARENA // BLOCK // 2]


def collapse() -> None:
    """Give up free pages, and move the rest to huge ones, which a fork and an exit pass over several times faster."""
    if trim := getattr(linux.libc, "malloc_trim", None):  # Only glibc keeps freed pages, and has this.
        trim(0)
    with open("/proc/self/maps", "rb") as maps:
        regions = [line.split() for line in maps]
    for bounds, access, _, _, inode, *_ in regions:
        if access == b"rw-p" and inode == b"0":
            start, end = (int(bound, 16) for bound in bounds.split(b"-"))
            for address in range(start + -start % HUGE, end - HUGE + 1, HUGE):
                if is_mostly_used(address):
                    linux.libc.madvise(ctypes.c_void_p(address), HUGE, MADV_COLLAPSE)


def is_mostly_used(address: int) -> bool:
    resident = ctypes.create_string_buffer(HUGE // 4096)
    return linux.libc.mincore(ctypes.c_void_p(address), HUGE, resident) == 0 and resident.raw.count(1) > 384
