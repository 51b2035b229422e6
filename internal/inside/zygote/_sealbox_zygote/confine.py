"""The steps that wall a sandbox in. Any that fails stops it before it has code."""

import _socket
import _struct
import ctypes
import os
import resource

from . import landlock, linux
from .linux import check

GUEST_UID = 1000
WORKSPACE = b"/workspace"
SCRATCH = ((b"/tmp", b"1777"), (b"/dev/shm", b"1777"), (b"/home/sandbox", b"700"))
# Where each folder of a kept sandbox's volume belongs. The last covers the volume itself.
KEPT = ((b"/tmp", b"/tmp"), (b"/home", b"/home/sandbox"), (b"/workspace", WORKSPACE))
WRITABLE = (WORKSPACE, *(folder for folder, _ in SCRATCH))

SIOCSIFFLAGS = 0x8914
LOOPBACK_UP = _struct.pack("16sH22x", b"lo", 1)
CAPABILITY_HEADER = _struct.pack("Ii", linux.CAPABILITY_VERSION_3, 0)
NO_CAPABILITIES = bytes(24)


class Walls:
    """What the orchestrator asked for. The names are those of channel/walls.go."""

    def __init__(self, names: list[str], guest_uid: int, seccomp: bytes) -> None:
        self.names = names
        self.guest_uid = guest_uid
        self.uid = "guest_uid" in names
        self.user = "user_namespace" in names
        self.pid = "pid_namespace" in names
        self.mount = "mount_namespace" in names
        self.ipc = "ipc_namespace" in names
        self.network = "network_namespace" in names
        self.privileges = "no_privileges" in names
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
        self.seccomp = b""
        if "seccomp" in names:
            self.seccomp = _struct.pack("HP", len(seccomp) // 8, ctypes.addressof(self.program))


def confine_init(walls: Walls) -> None:
    """What holds for every guest of this init, and that no guest can change."""
    os.setsid()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Descriptors in flight on sockets are counted by uid against the sender's limit,
    # so a guest with the orchestrator's limit could stop it from passing any.
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 2, 1 << 16)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, most), most))
    if not walls.pid:
        # Old gVisor refuses this. Orphans then go to the orchestrator, which kills by uid anyway.
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if walls.mount:
        check(linux.unshare(linux.CLONE_NEWNS), "making init's mount namespace")
        inert = linux.MS_NOSUID | linux.MS_NOEXEC
        check(linux.mount(b"proc", b"/proc", b"proc", inert | linux.MS_NODEV, b"hidepid=2"), "mounting /proc")
        options = b"newinstance,ptmxmode=666,mode=600,max=64"
        check(linux.mount(b"devpts", b"/dev/pts", b"devpts", inert | linux.MS_RDONLY, options), "mounting /dev/pts")
        if not walls.uid and os.path.exists("/proc/keys"):
            # It would list the keys of the server's user, whose uid the guest has on the host.
            check(linux.mount(b"/dev/null", b"/proc/keys", None, linux.MS_BIND, None), "hiding /proc/keys")
    elif walls.pid:
        # On gVisor this covers the box's, until the orchestrator takes it off.
        check(linux.mount(b"proc", b"/proc", b"proc", 0, None), "mounting /proc")
    if walls.user:
        enter_user_namespace(walls)
    if walls.privileges:
        check(linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "setting no_new_privs")
        # This ends at the last capability, or at once in a Pod without CAP_SETPCAP,
        # where no_new_privs alone keeps the bounding set out of reach.
        capability = 0
        while linux.prctl(linux.PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
            capability += 1


def enter_user_namespace(walls: Walls) -> None:
    if walls.uid:
        take_uid(walls.guest_uid)
    uid, gid = os.geteuid(), os.getegid()
    check(linux.unshare(linux.CLONE_NEWUSER), "making a user namespace")
    # The maps are root's files until then. No guest can see this process yet.
    check(linux.prctl(linux.PR_SET_DUMPABLE, 1, 0, 0, 0), "reaching init's own maps")
    linux.write_file("/proc/self/setgroups", "deny")
    linux.write_file("/proc/self/uid_map", f"{GUEST_UID} {uid} 1")
    linux.write_file("/proc/self/gid_map", f"{GUEST_UID} {gid} 1")
    check(linux.prctl(linux.PR_SET_DUMPABLE, 0, 0, 0, 0), "hiding init")
    # The host counts these for the whole box, so one guest could use up its neighbours'.
    for name, most in (("inotify_instances", 16), ("inotify_watches", 4096)):
        if os.path.exists(path := f"/proc/sys/user/max_{name}"):
            linux.write_file(path, str(most))


def take_uid(uid: int) -> None:
    if os.getgroups():
        os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)


def confine_guest(walls: Walls, workspace_fd: int, processes: int, scratch_bytes: int, kept: bool) -> None:
    os.setsid()
    if walls.namespaces:
        check(linux.unshare(walls.namespaces), "making the guest's namespaces")
    if walls.mount:
        flags = linux.MOVE_MOUNT_F_EMPTY_PATH
        moved = linux.syscall(linux.SYS_MOVE_MOUNT, workspace_fd, b"", linux.AT_FDCWD, WORKSPACE, flags)
        check(moved, "mounting the workspace")
        os.close(workspace_fd)
        for name, folder in KEPT if kept else ():
            check(linux.mount(WORKSPACE + name, folder, None, linux.MS_BIND, None), "mounting a kept folder")
        mount_scratch(walls, scratch_bytes, kept)
    if walls.network:
        raise_loopback()
    if walls.uid and not walls.user:
        take_uid(walls.guest_uid)
    if processes:
        resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
    if not walls.pid:
        # In a plain Pod no mount has the call's size. The watchdog adds the files up.
        resource.setrlimit(resource.RLIMIT_FSIZE, (scratch_bytes, scratch_bytes))
    if walls.privileges:
        check(linux.capset(CAPABILITY_HEADER, NO_CAPABILITIES), "dropping capabilities")
    if walls.landlock:
        landlock.restrict(walls.landlock)
    if walls.seccomp:
        check(linux.prctl(linux.PR_SET_SECCOMP, linux.SECCOMP_MODE_FILTER, walls.seccomp, 0, 0), "loading seccomp")
    # As under python3, the guest's own /proc entries are its own.
    check(linux.prctl(linux.PR_SET_DUMPABLE, 1, 0, 0, 0), "giving the guest its /proc entries")


def mount_scratch(walls: Walls, size: int, kept: bool = False) -> None:
    for folder, mode in SCRATCH:
        if kept and folder != b"/dev/shm":
            continue
        options = b"mode=%s,size=%d,nr_inodes=200000" % (mode, size)
        check(linux.mount(b"tmpfs", folder, b"tmpfs", linux.MS_NOSUID | linux.MS_NODEV, options), "mounting scratch")
        for target, link in walls.links:
            if link.startswith(folder):
                os.symlink(target, link)


def raise_loopback() -> None:
    fd = check(linux.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM, 0), "opening a socket")
    # gVisor refuses this, having brought loopback up itself. The probe has the last word.
    linux.ioctl(fd, SIOCSIFFLAGS, LOOPBACK_UP)
    os.close(fd)
