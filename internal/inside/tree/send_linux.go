package tree

import (
	"cmp"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// sendAll sends removals first, and a folder before what it holds.
func (s *scan) sendAll() {
	for _, name := range s.removed {
		s.send(workspace.Change{Op: workspace.Remove, Entry: workspace.Entry{Path: name}}, nil)
	}
	s.rank()
	compared := map[*inode]bool{}
	for _, f := range s.found {
		switch {
		case f.gone:
		case f.now.Kind == workspace.File:
			s.sendFile(f, compared)
		case f.inode != nil && f.inode.sameAttributes(f.now) && f.inode.Target == f.now.Target:
			s.attach(f.node, f.now)
		case s.fits(f, growth(f)):
			s.attach(f.node, f.now)
			s.tellOf(workspace.Put, f.node, nil)
		}
	}
}

// growth is what a finding adds to the usage, at most.
func growth(f finding) workspace.Usage {
	if f.inode == nil {
		return workspace.Usage{Bytes: f.now.Footprint(), Entries: 1, Names: int64(len(f.path) + len(f.now.Target))}
	}
	return workspace.Usage{Bytes: f.now.Footprint() - f.inode.Footprint(), Names: int64(len(f.now.Target) - len(f.inode.Target))}
}

func sum(a, b workspace.Usage) workspace.Usage {
	const most = 1 << 61 // a few sparse files would overflow
	return workspace.Usage{Bytes: min(a.Bytes+min(b.Bytes, most), most), Entries: a.Entries + b.Entries, Names: a.Names + b.Names}
}

// rank puts last what is to be left out if not all fits: the largest files, or
// the contents of the fullest folders. So node_modules cannot push src out.
func (s *scan) rank() {
	total := s.usage
	for _, f := range s.found {
		total = sum(total, growth(f))
	}
	switch total.Excess(s.Room) {
	case workspace.ReasonEntries:
		slices.SortStableFunc(s.found, func(a, b finding) int { return cmp.Compare(a.crowd, b.crowd) })
	case workspace.ReasonBytes:
		slices.SortStableFunc(s.found, func(a, b finding) int { return cmp.Compare(growth(a).Bytes, growth(b).Bytes) })
	}
}

// fits reports whether there is room for a finding. If not, it is named, and tried again at the next scan.
func (s *scan) fits(f finding, more workspace.Usage) bool {
	reason := s.excess(more)
	if reason != "" {
		s.leaveOut(f, reason)
	}
	return reason == ""
}

// excess names the limit that more would pass. What does not grow always fits.
func (s *scan) excess(more workspace.Usage) string {
	total := sum(s.usage, more)
	if more.Bytes <= 0 {
		total.Bytes = 0
	}
	if more.Entries <= 0 && more.Names <= 0 {
		total.Entries, total.Names = 0, 0
	}
	return total.Excess(s.Room)
}

func (s *scan) leaveOut(f finding, reason string) {
	if reason != "" {
		s.skip(f.path, reason)
	}
	if s.retry(f.parent, path.Base(f.path)); f.inode == nil {
		s.drop(f.node)
	}
}

func (s *scan) tellOf(op workspace.Op, n *node, content io.Reader) {
	change := workspace.Change{Op: op, Entry: n.inode.Entry}
	if change.Path = n.path; op == workspace.HardLink {
		change.Target = n.inode.names[0].path
	}
	s.send(change, content)
}

// sendFile sends a name's file. One that the server has under another name is compared only once.
func (s *scan) sendFile(f finding, compared map[*inode]bool) {
	known := s.files[f.now.id]
	if known == nil || known != f.inode && !f.links {
		s.sendNewFile(f)
		compared[f.inode] = true
		return
	}
	if !compared[known] {
		compared[known] = true
		if !s.updateFile(f, known) {
			return
		}
	}
	if known == f.inode {
		return
	}
	more := growth(f)
	if more.Bytes -= f.now.Footprint(); s.fits(f, more) {
		s.attach(f.node, known)
		s.tellOf(workspace.HardLink, f.node, nil)
	}
}

// sendNewFile sends an inode that the server does not have, unless it has these bytes under this name.
func (s *scan) sendNewFile(f finding) {
	if !s.fits(f, growth(f)) {
		return
	}
	file := s.open(f, f.now)
	if file == nil {
		return
	}
	defer file.Close()
	last := f.inode
	s.attach(f.node, f.now)
	if last == nil || last.Linked || !sameContent(file, last, f.now) {
		s.sendContent(f.node, file)
	} else if f.now.sum = last.sum; !last.sameAttributes(f.now) {
		s.tellOf(workspace.Touch, f.node, nil)
	}
}

// updateFile sends what has changed of an inode that the server has, for each of its names.
func (s *scan) updateFile(f finding, known *inode) bool {
	grown := workspace.Usage{Bytes: f.now.Footprint() - known.Footprint()}
	if reason := s.excess(grown); reason != "" {
		for _, n := range known.names {
			if n != f.node {
				s.skip(n.path, reason)
			}
		}
		s.leaveOut(f, reason)
		return false
	}
	file := s.open(f, known)
	if file == nil {
		return false
	}
	defer file.Close()
	same, touched := sameContent(file, known, f.now), !known.sameAttributes(f.now)
	s.usage = sum(s.usage, grown)
	known.Entry, known.changed, known.accessed, known.recent = f.now.Entry, f.now.changed, f.now.accessed, f.now.recent
	s.noteRecent(known)
	for i, n := range known.names {
		switch {
		case !same && i == 0:
			s.sendContent(n, file)
		case !same:
			s.tellOf(workspace.HardLink, n, nil)
		case touched:
			s.tellOf(workspace.Touch, n, nil)
		}
	}
	return true
}

// sameContent also wants the same executable bit, as a result lists a file whose bit has changed.
func sameContent(file *os.File, last, now *inode) bool {
	if last.Size != now.Size || last.Executable() != now.Executable() {
		return false
	}
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	sum := newSum()
	_, err := io.CopyBuffer(sum, io.NewSectionReader(file, 0, now.Size), buf[:])
	return err == nil && sum.Sum64() == last.sum
}

func (s *scan) sendContent(n *node, file *os.File) {
	sum := newSum()
	s.tellOf(workspace.Put, n, io.TeeReader(io.NewSectionReader(file, 0, n.inode.Size), sum))
	n.inode.sum = sum.Sum64()
}

// open returns a finding's file, if it is still the one that was listed. Else the next scan looks again.
func (s *scan) open(f finding, as *inode) *os.File {
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_NOATIME | unix.O_CLOEXEC
	fd := -1
	dir, err := s.cursor.enter(f.parent.path)
	if err == nil {
		fd, err = unix.Openat(dir, path.Base(f.path), flags, 0)
	}
	var stat unix.Stat_t
	if err != nil || unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Ino != f.now.id.number {
		closeFD(fd)
		if s.exposed { // a process has just moved it
			s.leaveOut(f, "")
		} else {
			s.leaveOut(f, workspace.ReasonUnreadable)
		}
		return nil
	}
	s.watchFile(as, dir, path.Base(f.path))
	if s.Watcher != nil && hasAttributes(fd) {
		s.skip(f.path, workspace.ReasonAttributes)
	}
	return os.NewFile(uintptr(fd), f.path)
}

// hasAttributes passes over those that the host's security modules give every file.
func hasAttributes(fd int) bool {
	var list [1024]byte
	n, err := unix.Flistxattr(fd, list[:])
	names := "\x00" + string(list[:max(n, 0)])
	return err == unix.ERANGE || strings.Contains(names, "\x00user.") || strings.Contains(names, "\x00system.posix_acl") //nolint:errorlint // an errno
}
