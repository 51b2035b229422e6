"""The steps that wall a sandbox in, as three lists. Any step that fails stops it before it has code."""

import _socket
import _struct
import ctypes
import os
import resource

from . import landlock, linux, network
from .linux import check

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # What the step does, for its error; the walls that call for it, or with "-" rule it out; and the step.
    Step = tuple[str, str, Callable[["Walls", "Guest"], object]]

GUEST_UID = 1000
WORKSPACE, WORKSPACE_FD = b"/workspace", 5
SCRATCH = ((b"/tmp", b"1777"), (b"/dev/shm", b"1777"), (b"/home/sandbox", b"700"))
# Where each folder of a kept sandbox's volume belongs. The last covers the volume itself.
KEPT = ((b"/tmp", b"/tmp"), (b"/home", b"/home/sandbox"), (b"/workspace", WORKSPACE))
# channel/walls.go describes these. Each pair is a source and its place.
USER_HOME, COVERS = b"/home/user", b"/.sealbox/user"
USER_COVERS = (
    (b"/home", COVERS + b"/homes"),
    (COVERS + b"/home", b"/home"),
    (COVERS + b"/passwd", b"/etc/passwd"),
    (COVERS + b"/group", b"/etc/group"),
)
WRITABLE = (WORKSPACE, *(folder for folder, _ in SCRATCH))

INERT = linux.MS_NOSUID | linux.MS_NOEXEC
SIOCSIFFLAGS = 0x8914
LOOPBACK_UP = _struct.pack("16sH22x", b"lo", 1)
CAPABILITY_HEADER = _struct.pack("Ii", linux.CAPABILITY_VERSION_3, 0)
NO_CAPABILITIES = bytes(24)


class Walls:
    """What the orchestrator asked for. The names are those of channel/walls.go."""

    def __init__(self, names: list[str], guest_uid: int, seccomp: bytes) -> None:
        self.names = names
        self.guest_uid = guest_uid
        self.user = "user_namespace" in names
        self.pid = "pid_namespace" in names
        self.mount = "mount_namespace" in names
        self.ipc = "ipc_namespace" in names
        self.network = "network_namespace" in names
        self.landlock = landlock.rules(WRITABLE) if "landlock" in names else None
        self.namespaces = (
            self.mount * linux.CLONE_NEWNS | self.ipc * linux.CLONE_NEWIPC | self.network * linux.CLONE_NEWNET
        )
        # The backend's links to an environment that lies below a scratch folder.
        self.links = [
            (os.readlink(entry), entry.path)
            for folder, _ in (SCRATCH if self.mount else ())
            for entry in os.scandir(folder)
            if entry.is_symlink()
        ]
        self.program = ctypes.create_string_buffer(seccomp)
        self.seccomp = _struct.pack("HP", len(seccomp) // 8, ctypes.addressof(self.program))
        self.init_steps, self.sandbox_steps, self.process_steps = map(self.select, (INIT, SANDBOX, PROCESS))

    def select(self, steps: "list[Step]") -> "list[Step]":
        return [
            step
            for step in steps
            if all((wall.removeprefix("-") in self.names) != wall.startswith("-") for wall in step[1].split())
        ]


class Guest:
    """What the orchestrator asked of one guest."""

    def __init__(self, processes: int = 0, scratch_bytes: int = 0, kept: bool = False, user_home: bool = False) -> None:
        self.processes = processes  # 0 if a cgroup has the limit.
        self.scratch_bytes = scratch_bytes
        self.kept = kept
        self.user_home = user_home
        self.network_fd = 0  # Of the orchestrator's order, if the guest is to have a way out.


# Init takes these. They hold for all its guests, and no guest can change them.
INIT: "list[Step]" = [
    ("starting init's session", "", lambda w, g: os.setsid()),
    ("forbidding core files", "", lambda w, g: set_limit(resource.RLIMIT_CORE, 0)),
    ("limiting descriptors", "", lambda w, g: limit_descriptors()),
    # Old gVisor refuses this. Orphans then go to the orchestrator, which kills by uid anyway.
    ("adopting orphans", "-pid_namespace", lambda w, g: linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)),
    ("making init's mount namespace", "mount_namespace", lambda w, g: check(linux.unshare(linux.CLONE_NEWNS))),
    # Init has joined its cgroup, whose path would name the server's user and unit.
    ("hiding the cgroup's path", "mount_namespace", lambda w, g: check(linux.unshare(linux.CLONE_NEWCGROUP))),
    ("mounting /proc", "mount_namespace", lambda w, g: mount_proc(INERT | linux.MS_NODEV, b"hidepid=2")),
    # On gVisor this covers the box's, until the orchestrator takes it off.
    ("mounting /proc", "pid_namespace -mount_namespace", lambda w, g: mount_proc(0, None)),
    ("mounting /dev/pts", "mount_namespace", lambda w, g: mount_terminals()),
    ("hiding /proc/keys", "mount_namespace -guest_uid", lambda w, g: hide_keys()),
    ("taking the guest's uid", "user_namespace guest_uid", lambda w, g: take_uid(w.guest_uid)),
    ("making a user namespace", "user_namespace", lambda w, g: enter_user_namespace()),
    ("limiting inotify", "user_namespace", lambda w, g: limit_inotify()),
    ("setting no_new_privs", "no_privileges", lambda w, g: prctl(linux.PR_SET_NO_NEW_PRIVS, 1)),
    ("emptying the bounding set", "no_privileges", lambda w, g: empty_bounding_set()),
]

# A script's guest takes these. In a memory sandbox init does, so that the interpreter and
# the commands share them: processes in two Landlock domains could not see or signal each other.
SANDBOX: "list[Step]" = [
    ("making namespaces", "", lambda w, g: unshare(w.namespaces & ~(linux.CLONE_NEWNET if g.network_fd else 0))),
    ("mounting the workspace", "mount_namespace", lambda w, g: mount_workspace(g.kept, g.user_home)),
    ("mounting scratch space", "mount_namespace", lambda w, g: mount_scratch(w, g.scratch_bytes, g.kept)),
    ("drawing a boot id", "mount_namespace", lambda w, g: mount_boot_id() if g.user_home else None),
    ("raising loopback", "network_namespace", lambda w, g: raise_loopback()),
    ("opening the way out", "network_namespace", lambda w, g: network.listen(g.network_fd) if g.network_fd else None),
    ("entering a Landlock domain", "landlock", lambda w, g: landlock.restrict(w.landlock) if w.landlock else None),
]

# Every process that is to run the caller's code takes these last.
PROCESS: "list[Step]" = [
    ("starting a session", "", lambda w, g: os.setsid()),
    ("taking the guest's uid", "guest_uid -user_namespace", lambda w, g: take_uid(w.guest_uid)),
    ("limiting processes", "", lambda w, g: set_limit(resource.RLIMIT_NPROC, g.processes) if g.processes else None),
    # In a plain Pod no mount has the call's size. The watchdog adds the files up.
    ("limiting files", "-pid_namespace", lambda w, g: set_limit(resource.RLIMIT_FSIZE, g.scratch_bytes)),
    ("dropping capabilities", "no_privileges", lambda w, g: check(linux.capset(CAPABILITY_HEADER, NO_CAPABILITIES))),
    ("loading seccomp", "seccomp", lambda w, g: prctl(linux.PR_SET_SECCOMP, linux.SECCOMP_MODE_FILTER, w.seccomp)),
    # As under python3, the guest's own /proc entries are its own.
    ("giving the guest its /proc entries", "", lambda w, g: prctl(linux.PR_SET_DUMPABLE, 1)),
]


def take_steps(steps: "list[Step]", walls: Walls, guest: Guest) -> None:
    for name, _, step in steps:
        try:
            step(walls, guest)
        except OSError as error:
            raise OSError(error.errno, f"{name}: {error.strerror}") from None


def prctl(option: int, first: int, second: bytes | int = 0) -> None:
    check(linux.prctl(option, first, second, 0, 0))


def unshare(namespaces: int) -> None:
    if namespaces:
        check(linux.unshare(namespaces))


def set_limit(which: int, most: int) -> None:
    resource.setrlimit(which, (most, most))


def limit_descriptors() -> None:
    # Descriptors in flight on sockets are counted by uid against the sender's limit,
    # so a guest with the orchestrator's limit could stop it from passing any.
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 2, 1 << 16)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, most), most))


def mount_proc(flags: int, options: bytes | None) -> None:
    check(linux.mount(b"proc", b"/proc", b"proc", flags, options))


def mount_terminals() -> None:
    options = b"newinstance,ptmxmode=666,mode=600,max=64"
    check(linux.mount(b"devpts", b"/dev/pts", b"devpts", INERT | linux.MS_RDONLY, options))


def hide_keys() -> None:
    # It would list the keys of the server's user, whose uid the guest has on the host.
    if os.path.exists("/proc/keys"):
        check(linux.mount(b"/dev/null", b"/proc/keys", None, linux.MS_BIND, None))


def take_uid(uid: int) -> None:
    if os.getgroups():
        os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)


def enter_user_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    check(linux.unshare(linux.CLONE_NEWUSER))
    # The maps are root's files unless init is dumpable. No guest can see it yet.
    prctl(linux.PR_SET_DUMPABLE, 1)
    # If the machine runs out of memory, its kernel ends a guest before a box, and a box before the server.
    linux.write_file("/proc/self/oom_score_adj", "1000")
    linux.write_file("/proc/self/setgroups", "deny")
    linux.write_file("/proc/self/uid_map", f"{GUEST_UID} {uid} 1")
    linux.write_file("/proc/self/gid_map", f"{GUEST_UID} {gid} 1")
    prctl(linux.PR_SET_DUMPABLE, 0)


def limit_inotify() -> None:
    # The host counts these for the whole box, so one guest could use up its neighbours'.
    for name, most in (("inotify_instances", 16), ("inotify_watches", 4096)):
        if os.path.exists(path := f"/proc/sys/user/max_{name}"):
            linux.write_file(path, str(most))


def empty_bounding_set() -> None:
    # This ends at the last capability, or at once in a Pod without CAP_SETPCAP,
    # where no_new_privs alone keeps the bounding set out of reach.
    capability = 0
    while linux.prctl(linux.PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
        capability += 1


def mount_workspace(kept: bool, user_home: bool) -> None:
    user_home = user_home and os.path.islink(USER_HOME)  # If it is a folder, the environment lies there.
    for source, place in USER_COVERS if user_home else ():
        check(linux.mount(source, place, None, linux.MS_BIND | linux.MS_REC, None))
    flags = linux.MOVE_MOUNT_F_EMPTY_PATH
    check(linux.syscall(linux.SYS_MOVE_MOUNT, WORKSPACE_FD, b"", linux.AT_FDCWD, WORKSPACE, flags))
    for name, folder in KEPT if kept else ():
        check(linux.mount(WORKSPACE + name, folder, None, linux.MS_BIND, None))
    if user_home:
        check(linux.mount(WORKSPACE, USER_HOME, None, linux.MS_BIND, None))


def mount_scratch(walls: Walls, size: int, kept: bool = False) -> None:
    for folder, mode in SCRATCH:
        if kept and folder != b"/dev/shm":
            continue
        options = b"mode=%s,size=%d,nr_inodes=200000" % (mode, size)
        check(linux.mount(b"tmpfs", folder, b"tmpfs", linux.MS_NOSUID | linux.MS_NODEV, options))
        for target, link in walls.links:
            if link.startswith(folder):
                os.symlink(target, link)


def mount_boot_id() -> None:
    """Programs that expect a machine to themselves compare it to learn that their processes are gone."""
    source = b"/dev/shm/boot_id"
    with open(b"/proc/sys/kernel/random/uuid", "rb") as drawn, open(source, "wb") as file:
        file.write(drawn.read())
    check(linux.mount(source, b"/proc/sys/kernel/random/boot_id", None, linux.MS_BIND, None))
    os.unlink(source)


def raise_loopback() -> None:
    fd = check(linux.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM, 0))
    # gVisor refuses this, having brought loopback up itself. The probe has the last word.
    linux.ioctl(fd, SIOCSIFFLAGS, LOOPBACK_UP)
    os.close(fd)
