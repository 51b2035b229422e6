package orchestrator

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// mostInodes keeps the kernel's memory for a workspace, and the time to free it, bounded.
const mostInodes = 10 * channel.MaxEntries

// openFolder never follows a link. With O_DIRECTORY, gVisor would, despite O_NOFOLLOW.
func openFolder(parent int, name string) (int, error) {
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer closeAll(fd)
	return unix.Openat(fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

// workspace is a sandbox's files. It is reached only through a descriptor taken
// before any guest code ran, a name at a time, and never through a link.
type workspace struct {
	dir     int
	uid     int
	size    uint64
	mounted string // where, if it is in the orchestrator's own mounts
	release func()

	known map[string]*stamp // each entry as the server last had it
}

// newWorkspace makes a tmpfs that is mounted nowhere yet.
func newWorkspace(uid int, size uint64) (*workspace, error) {
	fs, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("making a workspace: %w", err)
	}
	defer closeAll(fs)
	owner := strconv.Itoa(uid)
	for _, option := range [][2]string{
		{"size", strconv.FormatUint(size, 10)}, {"nr_inodes", strconv.Itoa(mostInodes)},
		{"mode", "755"}, {"uid", owner}, {"gid", owner},
	} {
		err = errors.Join(err, unix.FsconfigSetString(fs, option[0], option[1]))
	}
	if err := errors.Join(err, unix.FsconfigCreate(fs)); err != nil {
		return nil, fmt.Errorf("making a workspace: %w", err)
	}
	dir, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_STRICTATIME)
	if err != nil {
		return nil, fmt.Errorf("making a workspace: %w", err)
	}
	return &workspace{dir: dir, uid: uid, size: size, known: map[string]*stamp{}}, nil
}

// newKeptWorkspace makes one that outlives its guests. It is mounted where no
// guest sees it, since only an attached mount can be cloned for the next guest.
func (b *box) newKeptWorkspace(size uint64) (*workspace, error) {
	w, err := newWorkspace(b.guestUID, size)
	if err != nil {
		return nil, err
	}
	w.mounted = path.Join(channel.KeepDir, b.newName())
	w.release = func() {
		_ = unix.Unmount(w.mounted, unix.MNT_DETACH)
		_ = unix.Rmdir(w.mounted)
	}
	err = errors.Join(b.keepDir(), unix.Mkdir(w.mounted, 0o700))
	if err == nil {
		err = unix.MoveMount(w.dir, "", unix.AT_FDCWD, w.mounted, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		w.close()
		return nil, fmt.Errorf("keeping a workspace: %w", err)
	}
	return w, nil
}

// resize sets a call's own limit. It keeps the last one if more than size is in use.
func (w *workspace) resize(size uint64) {
	const flags = unix.MS_REMOUNT | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_STRICTATIME
	if size != w.size && w.mounted != "" && unix.Mount("", w.mounted, "", flags, fmt.Sprint("size=", size)) == nil {
		w.size = size
	}
}

// unlock lets the next guest in, if the last one took its own rights to the folder away.
func (w *workspace) unlock() {
	var stat unix.Stat_t
	if unix.Fstat(w.dir, &stat) == nil && stat.Mode&0o700 != 0o700 {
		_ = unix.Fchmodat(w.dir, ".", stat.Mode&0o7777|0o700, 0)
	}
}

func (w *workspace) close() {
	closeAll(w.dir)
	if w.release != nil {
		w.release()
	}
}

func (w *workspace) put(r *request, put *channel.Put) error {
	name := string(put.Path)
	if !channel.ValidPath(name) {
		return errBadPath
	}
	var err error
	if put.Folder {
		err = insist(func() error {
			dir, err := w.descend(name, true)
			closeAll(dir)
			return err
		})
	} else {
		err = w.putFile(r, name, put)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errWriting, err)
	}
	return nil
}

func (w *workspace) putFile(r *request, name string, put *channel.Put) error {
	var dir, fd int
	defer func() { closeAll(dir) }()
	err := insist(func() (err error) {
		closeAll(dir)
		if dir, err = w.descend(path.Dir(name), true); err == nil {
			fd, err = w.create(dir, name, put.Executable)
		}
		return err
	})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	var sum maphash.Hash
	sum.SetSeed(seed)
	var stat unix.Stat_t
	if err := errors.Join(r.receive(io.MultiWriter(file, &sum), put.Size), file.Chown(w.uid, w.uid), unix.Fstat(fd, &stat)); err != nil {
		_ = unix.Unlinkat(dir, path.Base(name), 0)
		return err
	}
	w.known[name] = newStamp(&stat, sum.Sum64())
	return nil
}

// create opens a new file in the place of whatever has this path. dir is its folder.
func (w *workspace) create(dir int, name string, executable bool) (int, error) {
	if err := w.unlink(dir, name); err != nil {
		return -1, err
	}
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC
	mode := uint32(0o644)
	if executable {
		mode = 0o755
	}
	fd, err := unix.Openat(dir, path.Base(name), flags, mode)
	if !errors.Is(err, unix.EEXIST) {
		return fd, err
	}
	// A process in the background keeps making it. It cannot get ahead of a rename.
	draft := spareName()
	if fd, err = unix.Openat(dir, draft, flags, mode); err != nil {
		return -1, err
	}
	if err := unix.Renameat(dir, draft, dir, path.Base(name)); err != nil {
		closeAll(fd)
		_ = unix.Unlinkat(dir, draft, 0)
		return -1, err
	}
	return fd, nil
}

// descend opens a folder. With create, it makes what is missing and replaces what is in the way.
func (w *workspace) descend(folder string, create bool) (int, error) {
	dir, err := openFolder(w.dir, ".")
	if folder == "." {
		return dir, err
	}
	var at string
	for name := range strings.SplitSeq(folder, "/") {
		if err != nil {
			break
		}
		at = path.Join(at, name)
		parent := dir
		dir, err = openFolder(parent, name)
		if err != nil && create {
			dir, err = w.makeFolder(parent, at)
		}
		closeAll(parent)
		if err == nil && create {
			w.known[at] = &stamp{folder: true}
		}
	}
	return dir, err
}

func (w *workspace) makeFolder(parent int, name string) (int, error) {
	base := path.Base(name)
	if err := w.unlink(parent, name); err != nil {
		return -1, err
	}
	if err := unix.Mkdirat(parent, base, 0o755); err != nil {
		return -1, err
	}
	if err := unix.Fchownat(parent, base, w.uid, w.uid, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return -1, err
	}
	return openFolder(parent, base)
}

func (w *workspace) remove(name string) error {
	if !channel.ValidPath(name) {
		return errBadPath
	}
	dir, err := w.descend(path.Dir(name), false)
	if err != nil {
		// A guest has already taken its folder away.
		w.forget(name)
		return nil
	}
	defer closeAll(dir)
	return w.unlink(dir, name)
}

// unlink removes whatever has this path. dir is its folder.
func (w *workspace) unlink(dir int, name string) error {
	w.forget(name)
	return removeAll(dir, path.Base(name))
}

func (w *workspace) forget(name string) {
	if last := w.known[name]; last != nil && last.folder {
		for other := range w.known {
			if strings.HasPrefix(other, name+"/") {
				delete(w.known, other)
			}
		}
	}
	delete(w.known, name)
}
