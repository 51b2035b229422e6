package tree

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// The errors of Write wrap ErrWriting, and may wrap ErrBadPath or unix.ENOSPC.
var (
	ErrWriting = errors.New("writing to the workspace")
	ErrBadPath = errors.New("the path cannot be used in a workspace")
)

// Write makes the server's changes. It makes the folders above each, and
// replaces whatever is in the way. A file whose content ends early is removed.
func (t *Tree) Write(changes iter.Seq2[workspace.Change, io.Reader]) (err error) {
	defer t.cursor.reset()
	var folders []workspace.Entry
	for change, content := range changes {
		switch {
		case change.Op == workspace.Remove:
			err = t.remove(change.Path)
		case change.Op == workspace.HardLink:
			err = t.hardLink(change.Path, change.Target)
		case change.Op == workspace.Forget:
			t.forget(change.Entry)
		case change.Op != workspace.Put:
			err = ErrBadPath
		case change.Kind == workspace.Folder:
			err = t.insistIn(change.Path, func(int) error { return nil })
			folders = append(folders, change.Entry)
		case change.Kind == workspace.Link:
			err = t.putLink(change.Entry)
		default:
			err = t.putFile(change.Entry, content)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrWriting, err)
		}
	}
	// Only now, as each name that is made in a folder moves its time.
	for _, folder := range folders {
		t.finishFolder(folder)
	}
	return nil
}

// insistIn does a step in a folder, which it makes if it must.
func (t *Tree) insistIn(folder string, step func(dir int) error) error {
	return insist(func() error {
		dir, err := t.makeFolder(folder)
		if err == nil {
			err = step(dir)
		}
		if err != nil {
			t.cursor.reset() // a process may have removed the folder that it is in
		}
		return err
	})
}

// makeFolder enters a folder, and makes what is missing on the way.
func (t *Tree) makeFolder(folder string) (int, error) {
	if n := t.nodes[folder]; n != nil {
		if dir, err := t.cursor.enter(folder); n.parent == nil || err == nil && t.cursor.stat.Ino == n.inode.id.number {
			return dir, err
		}
	}
	if workspace.IsRoot(folder) {
		return -1, ErrBadPath // this sandbox does not keep it
	}
	parent, err := t.makeFolder(workspace.Parent(folder))
	if err != nil {
		return -1, err
	}
	name := path.Base(folder)
	var stat unix.Stat_t
	if exists := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil; !exists || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		if exists {
			err = removeOne(parent, name)
		}
		if err == nil {
			err = unix.Mkdirat(parent, name, workspace.FolderMode)
		}
		if err == nil {
			err = t.giveToGuest(parent, name)
		}
		if err != nil {
			return -1, err
		}
	}
	dir, err := t.cursor.enter(folder)
	if err == nil {
		n := t.know(folder, newInode(&t.cursor.stat))
		t.unwatched[n] = struct{}{}
	}
	return dir, err
}

// know notes what the server has just put at a path.
func (t *Tree) know(name string, i *inode) *node {
	n := t.nodes[name]
	if n == nil || n.inode.Kind != i.Kind {
		t.drop(n)
		n = t.add(name)
	}
	t.attach(n, i)
	return n
}

func (t *Tree) giveToGuest(dir int, name string) error {
	if t.UID == unix.Geteuid() {
		return nil
	}
	return unix.Fchownat(dir, name, t.UID, t.UID, unix.AT_SYMLINK_NOFOLLOW)
}

// setTime leaves the time as it is for an entry that has none.
func setTime(dir int, name string, modified time.Time) error {
	if modified.IsZero() {
		return nil
	}
	stamp := unix.Timespec{Sec: modified.Unix(), Nsec: int64(modified.Nanosecond())}
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
}

// finishFolder fails only if a process has moved the folder, which the next scan finds.
func (t *Tree) finishFolder(folder workspace.Entry) {
	n := t.nodes[folder.Path]
	dir, err := t.cursor.enter(folder.Path)
	if n == nil || err != nil {
		return
	}
	// In a plain Pod the roots are not the guest's, and must stay open to it.
	if stat := &t.cursor.stat; stat.Mode&workspace.ModeBits != folder.Mode && int(stat.Uid) == t.UID {
		_ = unix.Fchmodat(dir, ".", folder.Mode, 0)
	}
	_ = setTime(dir, ".", folder.ModTime)
	if n.inode.Mode = folder.Mode; !folder.ModTime.IsZero() {
		n.inode.ModTime = folder.ModTime
	}
}

// replace has create make an entry in the place of whatever has its path.
func (t *Tree) replace(full string, create func(dir int, name string) error) error {
	t.drop(t.nodes[full])
	name := path.Base(full)
	return t.insistIn(workspace.Parent(full), func(dir int) error {
		err := create(dir, name)
		if errors.Is(err, unix.EEXIST) {
			if err = RemoveAll(dir, name); err == nil {
				err = create(dir, name)
			}
		}
		if !errors.Is(err, unix.EEXIST) && !errors.Is(err, ErrBadPath) {
			return err
		}
		// A process in the background keeps making it. It cannot get ahead of a rename.
		draft := spareName()
		if err = create(dir, draft); err == nil {
			if err = unix.Renameat(dir, draft, dir, name); err != nil {
				_ = unix.Unlinkat(dir, draft, 0)
			}
		}
		return err
	})
}

func (t *Tree) putFile(entry workspace.Entry, content io.Reader) error {
	fd, dir, name := -1, -1, path.Base(entry.Path)
	err := t.replace(entry.Path, func(folder int, name string) (err error) {
		closeFD(fd)
		dir = folder
		fd, err = unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, entry.Mode&0o777)
		return err
	})
	if err != nil {
		closeFD(fd)
		return err
	}
	written, err := t.fill(os.NewFile(uintptr(fd), entry.Path), dir, entry, content)
	if err != nil {
		_ = unix.Unlinkat(dir, name, 0)
		return err
	}
	t.know(entry.Path, written)
	t.watchFile(written, dir, name)
	return nil
}

// fill gives a new file its content and attributes, and closes it.
func (t *Tree) fill(file *os.File, dir int, entry workspace.Entry, content io.Reader) (*inode, error) {
	defer file.Close()
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	sum := newSum()
	if size, err := io.CopyBuffer(io.MultiWriter(file, sum), content, buf[:]); err != nil || size != entry.Size {
		return nil, errors.Join(err, io.ErrUnexpectedEOF)
	}
	// A process may have moved the file, and the next scan then finds another time.
	_ = setTime(dir, path.Base(entry.Path), entry.ModTime)
	var stat unix.Stat_t
	fd := int(file.Fd())
	// A change of owner would clear the setuid bit, so the mode comes after it.
	if err := errors.Join(unix.Fchown(fd, t.UID, t.UID), unix.Fchmod(fd, entry.Mode), unix.Fstat(fd, &stat)); err != nil {
		return nil, err
	}
	written := newInode(&stat)
	written.Size, written.sum = entry.Size, sum.Sum64()
	return written, nil
}

func (t *Tree) putLink(entry workspace.Entry) error {
	var stat unix.Stat_t
	err := t.replace(entry.Path, func(dir int, name string) error {
		if err := unix.Symlinkat(entry.Target, dir, name); err != nil {
			return err
		}
		return errors.Join(t.giveToGuest(dir, name), setTime(dir, name, entry.ModTime), unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW))
	})
	if err == nil {
		link := newInode(&stat)
		link.Target = entry.Target
		t.know(entry.Path, link)
	}
	return err
}

func (t *Tree) hardLink(full, target string) error {
	source := t.nodes[target]
	if source == nil || source.inode.Kind != workspace.File || workspace.Below(target, full) {
		return ErrBadPath
	}
	dir, err := t.cursor.enter(source.parent.path)
	if err == nil {
		dir, err = unix.FcntlInt(uintptr(dir), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return ErrBadPath
	}
	defer closeFD(dir)
	file := source.inode
	if err := t.replace(full, func(to int, name string) error { return unix.Linkat(dir, path.Base(target), to, name, 0) }); err != nil {
		return err
	}
	if source.gone {
		return ErrBadPath
	}
	t.know(full, file)
	return nil
}

// forget has the next scan send whatever is at a path, or that nothing is.
func (t *Tree) forget(last workspace.Entry) {
	n, parent := t.nodes[last.Path], t.nodes[workspace.Parent(last.Path)]
	if parent == nil || parent.inode.Kind != workspace.Folder {
		return
	}
	if n != nil {
		last.Kind = n.inode.Kind
	}
	// No file has this mode, and the content of one that was linked is always sent.
	t.know(last.Path, &inode{Entry: workspace.Entry{Kind: last.Kind, Mode: ^uint32(0), Linked: true}})
	t.retry(parent, path.Base(last.Path))
}

func (t *Tree) remove(full string) error {
	t.drop(t.nodes[full])
	dir, err := t.cursor.enter(workspace.Parent(full))
	if err != nil {
		return nil //nolint:nilerr // a guest has already taken its folder away
	}
	// If a process keeps making it again, it is the guest's now.
	if err := RemoveAll(dir, path.Base(full)); !errors.Is(err, ErrBadPath) {
		return err
	}
	return nil
}
