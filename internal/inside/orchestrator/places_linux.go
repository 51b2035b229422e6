package orchestrator

import (
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// sharedPlaces are the folders that guests can write in a box without mount
// namespaces. One sandbox has them at a time, and each starts empty.
type sharedPlaces struct {
	box     *box
	claimed sync.Mutex
	mounted map[string]bool
	covered []string // by renewAsUserHome, in order
	unsized bool     // the box may not mount, so the folders keep the backend's sizes
	size    uint64   // the workspace's limit
	kept    bool     // their sandbox keeps /tmp and the home
}

// scratchLinks returns the links that the backend has put in the scratch folders.
func scratchLinks() map[string]string {
	links := map[string]string{}
	for _, dir := range []string{channel.TempDir, channel.SharedDir, channel.HomeDir} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			link := path.Join(dir, entry.Name())
			if target, err := os.Readlink(link); err == nil {
				links[link] = target
			}
		}
	}
	return links
}

func (*sharedPlaces) private() bool { return false }

// claim waits until the last sandbox is gone, and gives this one an empty volume.
// renewKept renews the folders of a kept sandbox. The platform's release unlocks claimed.
func (s *sharedPlaces) claim(owner *sandbox, renewKept func() error) (err error) {
	spec := owner.spec
	s.claimed.Lock()
	s.size, s.kept = spec.Limits.WorkspaceBytes, spec.State != channel.State_STATE_NONE
	v := &volume{release: func() {
		// This frees their memory now, rather than when the next sandbox comes.
		for dir := range s.mounted {
			s.unmount(dir)
		}
		s.uncover()
	}}
	if s.kept {
		err = renewKept()
	} else {
		err = s.renew(channel.WorkspaceDir, workspace.RootMode(workspace.Root), s.size)
	}
	if err == nil {
		v.mount, err = tree.OpenFolder(unix.AT_FDCWD, channel.WorkspaceDir)
	}
	if err == nil {
		err = s.box.track(v, spec, func(root string) (int, error) { return tree.OpenFolder(unix.AT_FDCWD, workspace.Absolute(root)) })
	}
	if err != nil {
		v.close()
		s.claimed.Unlock()
		return fmt.Errorf("renewing the workspace: %w", err)
	}
	owner.volume = v
	return nil
}

// renewEach renews the kept folders one by one.
func (s *sharedPlaces) renewEach() (err error) {
	for _, root := range workspace.Roots() {
		err = errors.Join(err, s.renew(workspace.Absolute(root), workspace.RootMode(root), s.size))
	}
	return err
}

// renewTogether puts the kept folders on one tmpfs, so that they share its size.
func (s *sharedPlaces) renewTogether() error {
	whole := path.Join(channel.KeepDir, "volume")
	if err := errors.Join(os.MkdirAll(whole, 0o700), s.renew(whole, 0o700, s.size)); err != nil {
		return err
	}
	dir, err := tree.OpenFolder(unix.AT_FDCWD, whole)
	if err != nil {
		return err
	}
	defer closeAll(dir)
	err = makeKeptFolders(dir, s.box.guestUID)
	for root, name := range keptFolders {
		place := workspace.Absolute(root)
		if s.unmount(place); err == nil {
			err = unix.Mount(path.Join(whole, name), place, "", unix.MS_BIND, "")
			s.mounted[place] = err == nil
		}
	}
	return err
}

// renewAsUserHome is renewTogether for Spec.user_home. confine.py has the same mounts.
func (s *sharedPlaces) renewAsUserHome() error {
	if _, err := os.Readlink(channel.UserDir); err != nil {
		return s.renewTogether() // the environment lies there
	}
	const covers = channel.UserCovers
	s.unmount(channel.HomeDir)
	return errors.Join(
		s.cover(covers+"/homes", "/home"), s.cover("/home", covers+"/home"),
		s.cover("/etc/passwd", covers+"/passwd"), s.cover("/etc/group", covers+"/group"),
		s.renewTogether(), s.cover(channel.UserDir, channel.WorkspaceDir),
	)
}

func (s *sharedPlaces) cover(place, with string) error {
	if err := unix.Mount(with, place, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("covering %s: %w", place, err)
	}
	s.covered = append(s.covered, place)
	return nil
}

// uncover ends the box if it cannot leave the next sandbox the usual root.
func (s *sharedPlaces) uncover() {
	for _, place := range slices.Backward(s.covered) {
		if err := unix.Unmount(place, unix.MNT_DETACH); err != nil {
			die(fmt.Errorf("uncovering %s: %w", place, err))
		}
	}
	s.covered = nil
}

// renewScratch renews the folders that last as long as a guest.
func (s *sharedPlaces) renewScratch(size uint64) error {
	err := s.renew(channel.SharedDir, 0o1777, size)
	if !s.kept {
		err = errors.Join(err, s.renew(channel.TempDir, 0o1777, size), s.renew(channel.HomeDir, 0o700, size))
	}
	for link, target := range s.box.links {
		if !s.kept || !workspace.IsClean(link) {
			err = errors.Join(err, os.Symlink(target, link))
		}
	}
	return err
}

// renew mounts a new tmpfs on dir, or empties it in a box that may not mount.
func (s *sharedPlaces) renew(dir string, mode uint32, size uint64) error {
	s.unmount(dir)
	options := fmt.Sprintf("mode=%o,uid=%d,gid=%d,size=%d", mode, s.box.guestUID, s.box.guestUID, size)
	if unix.Mount("tmpfs", dir, "tmpfs", 0, options) == nil {
		s.mounted[dir] = true
		return nil
	}
	s.unsized = true
	fd, err := tree.OpenFolder(unix.AT_FDCWD, dir)
	if err != nil {
		return err
	}
	defer closeAll(fd)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, tree.RemoveAll(fd, entry.Name()))
	}
	// Sticky and root's, the folder lets a guest leave nothing in its attributes.
	return errors.Join(err, unix.Chmod(dir, 0o1777), unix.UtimesNano(dir, nil))
}

// unbounded returns the bytes in folders that no mount holds to a call's limits:
// scratch space, and the workspace beyond its size. They count as memory.
func (s *sharedPlaces) unbounded() uint64 {
	if !s.unsized {
		return 0
	}
	files, scratch := bytesIn(channel.WorkspaceDir), bytesIn(channel.TempDir)+bytesIn(channel.HomeDir)
	if s.kept {
		files, scratch = files+scratch, 0
	}
	return max(files, s.size) - s.size + scratch + bytesIn(channel.SharedDir)
}

func bytesIn(mount string) uint64 {
	var fs unix.Statfs_t
	if unix.Statfs(mount, &fs) != nil {
		return 0
	}
	return (fs.Blocks - fs.Bfree) * uint64(fs.Bsize)
}

func (s *sharedPlaces) unmount(dir string) {
	if s.mounted[dir] && unix.Unmount(dir, unix.MNT_DETACH) == nil {
		delete(s.mounted, dir)
	}
}

// signalAll reaches all of the guest's uid at one stroke, which no fork can outrun.
func (s *sharedPlaces) signalAll(_ *initProcess, signal unix.Signal) {
	if s.box.guestUID == 0 {
		return // nothing tells a guest from the box's own processes
	}
	// This thread alone takes the uid, and only as its effective one, so guests
	// still cannot signal it. With root as its real one it would kill the zygote too.
	const nobody = 65534
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setThreadUIDs(nobody, s.box.guestUID)
	_ = unix.Kill(-1, signal)
	setThreadUIDs(0, 0)
}

func setThreadUIDs(actual, effective int) {
	const unchanged = ^uintptr(0)
	_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(actual), uintptr(effective), unchanged)
	// A change of uid resets dumpability to the host's setting.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil || errno != 0 {
		die(fmt.Errorf("changing a thread's uid: %w", errno))
	}
}
