"""Moves the zygote's memory to huge pages, which a fork and an exit pass over several times faster."""

import ctypes

from . import linux

HUGE = 2 << 20
MADV_COLLAPSE = 25  # Linux 6.1. Elsewhere it fails, and nothing changes.


def collapse() -> None:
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
