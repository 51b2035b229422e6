package orchestrator

import (
	"errors"
	"fmt"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// sharedPlaces are the folders that guests can write in a box without mount
// namespaces. One sandbox has them at a time, and each starts empty.
type sharedPlaces struct {
	uid     int
	claimed sync.Mutex
	mounted map[string]bool
	unsized bool              // the box may not mount, so the folders keep the backend's sizes
	size    uint64            // the workspace's limit
	links   map[string]string // the backend's, to an environment that lies below such a folder
}

func newSharedPlaces(uid int) *sharedPlaces {
	s := &sharedPlaces{uid: uid, mounted: map[string]bool{}, links: map[string]string{}}
	for _, dir := range []string{channel.TempDir, channel.SharedDir, channel.HomeDir} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			link := path.Join(dir, entry.Name())
			if target, err := os.Readlink(link); err == nil {
				s.links[link] = target
			}
		}
	}
	return s
}

// claim waits until the last sandbox is gone, and returns an empty workspace.
// Its sandbox unlocks claimed once it has closed that.
func (s *sharedPlaces) claim(size uint64) (*workspace, error) {
	s.claimed.Lock()
	s.size = size
	err := s.renew(channel.WorkspaceDir, 0o755, size)
	dir := -1
	if err == nil {
		dir, err = openFolder(unix.AT_FDCWD, channel.WorkspaceDir)
	}
	if err != nil {
		s.claimed.Unlock()
		return nil, fmt.Errorf("renewing the workspace: %w", err)
	}
	release := func() {
		// This frees their memory now, rather than when the next sandbox comes.
		for dir := range s.mounted {
			s.unmount(dir)
		}
	}
	return &workspace{dir: dir, uid: s.uid, size: size, release: release, known: map[string]*stamp{}}, nil
}

func (s *sharedPlaces) renewScratch(size uint64) error {
	err := errors.Join(
		s.renew(channel.TempDir, 0o1777, size),
		s.renew(channel.SharedDir, 0o1777, size),
		s.renew(channel.HomeDir, 0o700, size),
	)
	for link, target := range s.links {
		err = errors.Join(err, os.Symlink(target, link))
	}
	return err
}

// renew mounts a new tmpfs on dir, or empties it in a box that may not mount.
func (s *sharedPlaces) renew(dir string, mode uint32, size uint64) error {
	s.unmount(dir)
	options := fmt.Sprintf("mode=%o,uid=%d,gid=%d,size=%d", mode, s.uid, s.uid, size)
	if unix.Mount("tmpfs", dir, "tmpfs", 0, options) == nil {
		s.mounted[dir] = true
		return nil
	}
	s.unsized = true
	fd, err := openFolder(unix.AT_FDCWD, dir)
	if err != nil {
		return err
	}
	defer closeAll(fd)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, removeAll(fd, entry.Name()))
	}
	// Sticky and root's, the folder lets a guest leave nothing in its attributes.
	return errors.Join(err, unix.Chmod(dir, 0o1777), unix.UtimesNano(dir, nil))
}

// unbounded returns the bytes in folders that no mount holds to a call's limits:
// scratch space, and the workspace beyond its size. They count as memory.
func (s *sharedPlaces) unbounded() uint64 {
	if s == nil || !s.unsized {
		return 0
	}
	excess := max(bytesIn(channel.WorkspaceDir), s.size) - s.size
	return excess + bytesIn(channel.TempDir) + bytesIn(channel.SharedDir) + bytesIn(channel.HomeDir)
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
