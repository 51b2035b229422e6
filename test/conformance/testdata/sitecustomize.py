"""Takes the steps that SEALBOX_TEST_SKIP names out of a zygote, just before it forks an init.

Only walls_linux_test.go puts this file into a box.
"""

import fcntl
import os
import stat
import sys


def hiding(linux):
    """Init stays dumpable."""
    prctl = linux.prctl
    linux.prctl = lambda option, *args: prctl(option, *((1, 0, 0, 0) if option == linux.PR_SET_DUMPABLE else args))


def closing(linux):
    """Every fork holds the orchestrator's end of the channel."""
    pidfd_getfd, kept, closerange = 438, 1000, os.closerange
    orchestrator = os.pidfd_open(1)
    for number in range(5, 32):
        fd = linux.syscall(pidfd_getfd, orchestrator, number, 0)
        if fd >= 0 and stat.S_ISFIFO(os.fstat(fd).st_mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_WRONLY:
            os.dup2(fd, kept)
            break
    sys.modules["_sealbox_zygote.init"].os.closerange = lambda low, high: closerange(low, min(high, kept))


def scratch(linux):
    """All guests have the same /tmp and home."""
    confine = sys.modules["_sealbox_zygote.confine"]
    for folder in (b"/tmp", b"/home/sandbox"):
        linux.check(linux.mount(b"tmpfs", folder, b"tmpfs", 0, b"mode=1777,size=16m"), "mounting scratch")
    confine.SCRATCH = ((b"/dev/shm", b"1777"),)


def read_only(linux):
    """The box's root, which is a tmpfs of its own, can be written."""
    remount = 32 | linux.MS_NOSUID | linux.MS_NODEV
    linux.check(linux.mount(None, b"/", None, remount, None), "remounting the box's root")
    os.chmod("/etc", 0o777)


def loopback(linux):
    """Guests have the box's loopback, in place of their own."""
    sys.modules["_sealbox_zygote.confine"].raise_loopback()


def older_files(linux):
    """A script imports older files as python3 would."""
    sys.modules["_sealbox.older"].enforce = lambda *args: None


def child_hooks(linux):
    """Child interpreters do."""
    sys.modules["_sealbox.children"].guard = lambda *args: None


def waiting_for_a_miss(linux):
    """Saved variables are loaded before every cell."""
    variables = __import__("_sealbox.variables").variables
    watch = variables.watch
    variables.watch = lambda *args: (watch(*args), variables.lookups.load())


def probing(linux):
    __import__("_sealbox_zygote.probe").probe.Probe.standing = lambda self: self.walls.names


def skip_steps(event, args):
    while event == "os.fork" and steps and "_sealbox_zygote.zygote" in sys.modules:
        globals()[steps.pop(0)](sys.modules["_sealbox_zygote.linux"])


steps = os.environ.pop("SEALBOX_TEST_SKIP", "").split()
if steps:
    sys.addaudithook(skip_steps)
