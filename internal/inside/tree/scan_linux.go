package tree

import (
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Send takes a change. With a file comes its content, which may end early if a
// process shortens it meanwhile; the next scan then finds that change.
type Send func(change workspace.Change, content io.Reader)

// Inspect calls look with the /proc folders of a sandbox's processes, while it may read them.
type Inspect func(look func(processes []string))

// A scan first lists what may have changed, and then sends what has.
type scan struct {
	*Tree
	send    Send
	marks   marks
	listed  map[*node]bool
	budget  workspace.Usage // what may still be listed
	removed []string
	found   []finding
}

// A finding is a name that may differ from what the server has.
type finding struct {
	*node
	now   *inode
	links bool // the file has other names
	crowd int  // the most names that came with it in any folder on its path
}

// Scan sends what has changed since the last scan.
// inspect is nil if every process of the sandbox is dead.
func (t *Tree) Scan(inspect Inspect, send Send) {
	if !t.exposed {
		return
	}
	defer t.cursor.reset()
	s := &scan{Tree: t, send: send, listed: map[*node]bool{}}
	// Only a file system that cannot count its entries holds more than the room.
	s.budget = workspace.Usage{Entries: 3*t.Room.Entries + 1024, Names: 2 * t.Room.Names}
	s.mark(inspect)
	t.exposed, t.again, t.recent = inspect != nil, nil, nil
	folders := slices.SortedFunc(maps.Keys(s.marks), func(a, b *node) int {
		return strings.Compare(workspace.Absolute(a.path), workspace.Absolute(b.path))
	})
	for _, folder := range folders {
		if !folder.gone && !s.listed[folder] {
			s.listFolder(folder, false, 0)
		}
	}
	s.sendAll()
}

// mark decides where to look.
func (s *scan) mark(inspect Inspect) {
	happened := s.Watcher.take(s.Tree)
	if s.marks = happened.marks; s.marks == nil {
		s.marks = marks{}
	}
	if !s.markHeld(inspect, &happened) || happened.missed {
		for _, n := range s.nodes {
			if n.inode.Kind == workspace.Folder {
				s.unwatched[n] = struct{}{}
			}
		}
	}
	for folder := range s.unwatched {
		s.marks.add(folder, "", false)
	}
	for file := range happened.files {
		s.markFile(file, true)
	}
	for folder, names := range s.again {
		s.marks.add(folder, "", false)
		for name := range names {
			s.marks.add(folder, name, true)
		}
	}
	if s.Watcher != nil && !s.Watcher.EachFile {
		s.markLinked(&happened)
	}
}

func (s *scan) markFile(file *inode, reread bool) {
	if file == nil {
		return
	}
	for _, n := range file.names {
		s.marks.add(n.parent, path.Base(n.path), reread)
	}
}

// markHeld marks the files that a process may have written through a mapping,
// and reports whether it could tell which those are.
func (s *scan) markHeld(inspect Inspect, happened *events) (complete bool) {
	before := s.held
	s.held, complete = nil, true
	opened := happened.opened || happened.made || happened.missed || len(s.unwatched) > 0
	if inspect != nil && (opened || before != nil) {
		inspect(func(processes []string) { s.held, complete = s.heldBy(processes) })
	}
	for id, mapped := range before {
		_, still := s.held[id]
		s.markFile(s.files[id], mapped || !still)
	}
	for id, mapped := range s.held {
		s.markFile(s.files[id], mapped || s.Watcher.EachFile)
	}
	if len(s.held) == 0 && complete {
		s.held = nil
	}
	return complete
}

// markLinked marks the files that may have been written through a name that is gone again.
func (s *scan) markLinked(happened *events) {
	files, complete := s.links.read(s.Tree)
	possible := happened.made && happened.lost || happened.madeFolder || len(s.unwatched) > 0
	for folder, names := range s.marks {
		for name := range names {
			n := folder.children[name]
			possible = possible || happened.lost && n != nil && len(n.inode.names) > 1
		}
	}
	if !possible {
		return
	}
	if !complete {
		files = slices.Collect(maps.Values(s.files))
	}
	for _, file := range files {
		s.markFile(file, false)
	}
}

// listFolder looks at a folder's marked names, or at all if it is new or has no watch.
func (s *scan) listFolder(folder *node, isNew bool, crowd int) {
	dir, err := s.cursor.enter(folder.path)
	now := newInode(&s.cursor.stat)
	if err != nil || !isNew && now.id != folder.inode.id {
		// It has been moved or replaced, which its parent's events tell.
		if s.unwatched[folder] = struct{}{}; folder.inode == nil {
			s.drop(folder)
		}
		return
	}
	s.listed[folder] = true
	names := s.marks[folder]
	if _, unwatched := s.unwatched[folder]; unwatched || isNew {
		s.watchFolder(folder, dir) // first, so that nothing falls between the listing and the watch
		names = s.allNames(folder, dir)
	}
	if folder.inode == nil || isNew || !now.sameAttributes(folder.inode) {
		s.found = append(s.found, finding{node: folder, now: now, crowd: crowd})
	}
	crowd = max(crowd, len(names))
	var below []*node
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if child := s.look(folder, dir, name, names[name], crowd); child != nil {
			below = append(below, child)
		}
	}
	for _, child := range below {
		s.listFolder(child, true, crowd)
	}
}

func (s *scan) allNames(folder *node, dir int) map[string]bool {
	listed, whole := readNames(dir, min(s.Room.Entries+len(s.Reserved), s.budget.Entries))
	if !whole {
		s.skipPartOf(folder)
	}
	names := make(map[string]bool, len(listed))
	for _, name := range slices.Concat(listed, slices.Collect(maps.Keys(folder.children))) {
		names[name] = true
	}
	return names
}

// look compares one name with what the server has. It returns a folder that is new there.
func (s *scan) look(folder *node, dir int, name string, reread bool, crowd int) *node {
	full, n := workspace.Join(folder.path, name), folder.children[name]
	if n != nil && n.inode == nil {
		return nil // it was found earlier in this scan
	}
	var stat unix.Stat_t
	err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		s.skip(full, workspace.ReasonUnreadable)
		return nil
	}
	now := newInode(&stat)
	if now.Kind == workspace.Link {
		now.Target = readLink(dir, name)
	}
	kept := err == nil && s.keeps(folder, dir, name, &stat, now)
	if n != nil && (!kept || n.inode.Kind != now.Kind) {
		s.removed = append(s.removed, full)
		s.drop(n)
		n = nil
	}
	switch {
	case !kept:
		return nil
	case n == nil:
		s.budget.Entries--
		if s.budget.Names -= int64(len(full) + len(now.Target)); s.budget.Entries < 0 || s.budget.Names < 0 {
			s.skipPartOf(folder)
			return nil
		}
		n = s.add(full)
	case n.inode.id != now.id:
		// The name stands for another inode now. The server's entry stays as it is until that is sent.
		last := &inode{Entry: n.inode.Entry, sum: n.inode.sum}
		last.Linked = len(n.inode.names) > 1
		s.attach(n, last)
	case now.Kind == workspace.Folder, !reread && !n.inode.recent && s.sameTimes(n.inode, now):
		return nil
	}
	if now.Kind == workspace.Folder {
		return n
	}
	s.found = append(s.found, finding{n, now, stat.Nlink > 1, crowd})
	return nil
}

// sameTimes counts the time of access only for a file that is held open, where a new mapping moves it.
func (s *scan) sameTimes(last, now *inode) bool {
	_, held := s.held[now.id]
	return last.changed == now.changed && (!held || last.accessed == now.accessed)
}

// keeps reports whether an entry is one that the sandbox keeps, and names it if it is not.
func (s *scan) keeps(folder *node, dir int, name string, stat *unix.Stat_t, now *inode) bool {
	full := workspace.Join(folder.path, name)
	target, reserved := s.Reserved[full]
	switch kind := stat.Mode & unix.S_IFMT; {
	case now.Kind == workspace.Link && now.Target == "": // it has just gone
	case reserved && now.Target == target:
	case kind == unix.S_IFREG && isScriptCopy(stat) && unix.Unlinkat(dir, name, 0) == nil:
	case len(full) > workspace.MaxPath:
		s.skip(folder.path, workspace.ReasonLongPath)
	case reserved:
		s.skip(full, workspace.ReasonReserved)
	case kind == unix.S_IFSOCK:
		s.skip(full, workspace.ReasonSocket)
	case kind != unix.S_IFDIR && kind != unix.S_IFREG && kind != unix.S_IFLNK:
		s.skip(full, workspace.ReasonFIFO)
	case !s.Shared || workspace.KeptWhenShared(full, now.Kind):
		return true
	case full == workspace.Home+"/.cache" || holdsNothing(dir, name, 3):
		s.skip(full, workspace.ReasonCache)
	default:
		s.skip(full, workspace.ReasonHome)
	}
	return false
}

// isScriptCopy knows the mark that script_file.py puts on its copy of a call's code.
// The file is removed, not passed over, so a guest that forges the mark hides nothing.
func isScriptCopy(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_ISVTX != 0 && stat.Mtim == unix.Timespec{Sec: int64(stat.Ino)}
}

// holdsNothing knows the few empty folders that libraries make for their settings.
func holdsNothing(parent int, name string, depth int) bool {
	dir, err := OpenFolder(parent, name)
	if err != nil {
		return false
	}
	defer closeFD(dir)
	const few = 8
	names, whole := readNames(dir, few)
	return whole && !slices.ContainsFunc(names, func(name string) bool { return depth == 0 || !holdsNothing(dir, name, depth-1) })
}

// skip names what cannot be kept. It spends the budget too, so that the server's bounds hold.
func (s *scan) skip(name, reason string) {
	s.budget.Entries--
	if s.budget.Names -= int64(len(name)); s.budget.Entries == -s.Room.Entries || s.budget.Names < -s.Room.Names {
		name, reason, s.budget = workspace.Root, workspace.ReasonEntries, workspace.Usage{Entries: -s.Room.Entries - 1}
	} else if s.budget.Entries < -s.Room.Entries {
		return
	}
	s.send(workspace.Change{Op: workspace.Skip, Entry: workspace.Entry{Path: name}, Reason: reason}, nil)
}

// skipPartOf names a folder that holds more than can be listed, and has the next scan list it again.
func (s *scan) skipPartOf(folder *node) {
	if s.again[folder] == nil {
		s.retry(folder, "")
		s.skip(folder.path, workspace.ReasonEntries)
	}
	s.unwatched[folder] = struct{}{}
}

// retry has the next scan look at a name again.
func (t *Tree) retry(folder *node, name string) {
	if t.again == nil {
		t.again = marks{}
	}
	t.again.add(folder, name, true)
}
