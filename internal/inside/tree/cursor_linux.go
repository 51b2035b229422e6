package tree

import (
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A cursor moves between folders with one descriptor. One for each level would
// let a guest use up the box's, and starting from the root each time would let
// it make a scan take hours.
type cursor struct {
	roots map[string]int
	at    string // empty while it is nowhere
	fd    int
	trail []uint64    // the inode numbers of the folders above
	stat  unix.Stat_t // of the folder, when it was entered
}

// enter returns a descriptor of a folder, which lasts until the cursor moves.
func (c *cursor) enter(folder string) (int, error) {
	for c.at != "" && c.at != folder && !workspace.Below(folder, c.at) {
		c.up()
	}
	for root, dir := range c.roots {
		if c.at == "" && (root == folder || workspace.Below(folder, root)) {
			if err := c.step(dir, ".", root); err != nil {
				return -1, err
			}
		}
	}
	if c.at == "" {
		return -1, ErrBadPath
	}
	for c.at != folder {
		name, rest, _ := strings.Cut(workspace.Relative(folder, c.at), "/")
		above := c.stat.Ino
		if err := c.step(c.fd, name, strings.TrimSuffix(folder[:len(folder)-len(rest)], "/")); err != nil {
			return -1, err
		}
		c.trail = append(c.trail, above)
	}
	return c.fd, nil
}

// up gives up its place if the folder has been moved meanwhile.
func (c *cursor) up() {
	last := len(c.trail) - 1
	if last < 0 || c.step(c.fd, "..", workspace.Parent(c.at)) != nil || c.stat.Ino != c.trail[last] {
		c.reset()
		return
	}
	c.trail = c.trail[:last]
}

func (c *cursor) step(from int, name, to string) error {
	// With O_DIRECTORY, gVisor would follow a link despite O_NOFOLLOW.
	fd, err := unix.Openat(from, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		closeFD(fd)
		return unix.ENOTDIR
	}
	closeFD(c.fd)
	c.at, c.fd, c.stat = to, fd, stat
	return nil
}

func (c *cursor) reset() {
	closeFD(c.fd)
	*c = cursor{roots: c.roots}
}

// OpenFolder opens a folder for reading, and never follows a link.
func OpenFolder(parent int, name string) (int, error) {
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer closeFD(fd)
	return unix.Openat(fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

const bufferSize = 64 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// readNames lists a folder. It stops soon after most names, and says whether it had them all.
func readNames(folder, most int) (names []string, whole bool) {
	dir, err := unix.Openat(folder, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, false
	}
	defer closeFD(dir)
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for len(names) <= most {
		n, err := unix.Getdents(dir, buf[:])
		if n <= 0 {
			return names, err == nil
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
	return names, false
}

// readLink returns "" for what is not a link.
func readLink(dir int, name string) string {
	var target [unix.PathMax]byte
	n, _ := unix.Readlinkat(dir, name, target[:])
	return string(target[:max(n, 0)])
}
