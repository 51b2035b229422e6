"""Changes a sandbox's files at random, in every way that a tracker could miss, and lists them."""

import contextlib
import hashlib
import mmap
import os
import random
import shutil
import stat

NAMES = ("a", "b", "c", "d", "\udcff")
ROOTS = ("/workspace", "/workspace", "/tmp")
maps = globals().setdefault("maps", [])  # These outlive a cell.
opened = globals().setdefault("opened", [])


def entries(roots):
    for root in roots:
        for folder, folders, files in os.walk(root):
            folders[:] = [name for name in folders if name != "ballast"]
            yield from (os.path.join(folder, name) for name in sorted(folders + files))
            folders.sort()


def churn(seed):
    rng = random.Random(seed)
    for _ in range(rng.randint(1, 6)):
        root = rng.choice(ROOTS)
        present = list(entries([root]))
        folder = rng.choice([root, *(path for path in present if stat.S_ISDIR(os.lstat(path).st_mode))])
        new = os.path.join(folder, rng.choice(NAMES))
        old = rng.choice([path for path in present if not os.path.islink(path)] or [new])
        with contextlib.suppress(OSError, ValueError, IndexError):
            step(rng, old, new)


def scribble(rng, memory):
    at = rng.randrange(len(memory))
    memory[at] = (memory[at] + 1) % 256  # It reads first, so the write causes no fault.


def step(rng, old, new):
    match rng.randrange(17):
        case 0 | 1:
            os.mkdir(new)
        case 2 | 3:
            with open(new, "xb") as file:
                file.write(rng.randbytes(rng.choice((0, 10, 10, 5000))))
        case 4:
            os.symlink(rng.choice(NAMES), new)
        case 5:
            os.link(old, new)
        case 6:
            os.rename(old, new)
        case 7:
            shutil.rmtree(old) if os.path.isdir(old) else os.remove(old)
        case 8:
            os.chmod(old, rng.choice((0o700, 0o755, 0o1711)))
        case 9:
            os.utime(old, ns=(0, rng.randrange(1 << 60)))
        case 10:  # The same size and time, and other bytes.
            before = os.stat(old)
            with open(old, "r+b") as file:
                file.write(rng.randbytes(before.st_size))
            os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))
        case 11:  # Through a name that is gone again.
            os.mkdir("/".join(old.split("/")[:2]) + "/brief")
            try:
                os.link(old, other := "/".join(old.split("/")[:2]) + "/brief/name")
                with open(other, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
                    scribble(rng, memory)
            finally:
                shutil.rmtree("/".join(old.split("/")[:2]) + "/brief")
        case 12:
            with open(os.open(old, os.O_RDWR | os.O_NOATIME), "r+b") as file:
                maps.append(mmap.mmap(file.fileno(), 0))
            scribble(rng, maps[-1])
        case 13:
            scribble(rng, memory := rng.choice(maps))
            if rng.random() < 0.3:
                maps.remove(memory)
        case 14:
            opened.append(open(old, "r+b"))
        case 15:
            with mmap.mmap(rng.choice(opened).fileno(), 0) as memory:
                scribble(rng, memory)
        case 16:  # An equal copy takes the file's place.
            shutil.copy2(old, f"{old}.new")
            os.rename(f"{old}.new", old)


def show():
    first = {}
    for path in sorted(entries(("/tmp", "/workspace")), key=os.fsencode):
        about = os.lstat(path)
        detail = os.readlink(path) if stat.S_ISLNK(about.st_mode) else ""
        if stat.S_ISREG(about.st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NOATIME), "rb") as file:
                detail = f"{hashlib.sha256(file.read()).hexdigest()[:12]} {first.setdefault(about.st_ino, len(first))}"
        print(os.fsencode(path).hex(), f"{stat.S_IMODE(about.st_mode):o}", about.st_mtime_ns, os.fsencode(detail).hex())
