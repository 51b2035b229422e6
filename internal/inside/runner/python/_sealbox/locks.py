"""A lock among a process and its forks, which the kernel releases if its holder dies."""

import os

from .call import memory_file


class ForkLock:
    def __init__(self) -> None:
        os.set_inheritable(fd := memory_file(b"lock"), False)
        self.fd, self.inode = fd, os.fstat(fd).st_ino

    def is_open(self) -> bool:
        """The code may have closed the lock's file, and opened one of its own in its place."""
        try:
            return os.fstat(self.fd).st_ino == self.inode
        except OSError:
            return False

    def acquire(self) -> None:
        if self.is_open():
            os.lockf(self.fd, os.F_LOCK, 0)

    def release(self) -> None:
        if self.is_open():
            os.lockf(self.fd, os.F_ULOCK, 0)
