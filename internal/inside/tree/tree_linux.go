package tree

import (
	"errors"
	"fmt"
	"hash/maphash"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Options describe a sandbox's files.
type Options struct {
	// Roots are descriptors of empty folders, by their workspace paths. The tree closes them.
	Roots map[string]int
	UID   int // the guest's
	Room  workspace.Usage
	// Watcher is nil for a one-shot, whose files are scanned once. Its hard
	// links are then sent as files of their own.
	Watcher *Watcher
	// Shared applies workspace.KeptWhenShared.
	Shared bool
	// Reserved are links, by path, that every guest must find and that are never kept.
	Reserved map[string]string
}

// A Tree knows each entry as the server last had it. It is not safe for concurrent use.
type Tree struct {
	Options
	cursor cursor
	nodes  map[string]*node
	files  map[fileID]*inode
	usage  workspace.Usage

	exposed   bool               // a guest may have run since the last scan
	events    events             // guarded by the watcher's lock
	again     marks              // what the last scan could not keep
	unwatched map[*node]struct{} // folders that must be listed to learn of their changes
	held      map[fileID]bool    // what processes could write at the last scan; true if mapped
	recent    []*inode
	links     linkWatch
}

// A node is a name in the tree.
type node struct {
	path     string
	parent   *node
	children map[string]*node // of a folder
	inode    *inode           // nil until the server has been told
	place    int              // in its inode's names
	watch    int32            // of a folder
	gone     bool
}

type fileID struct{ device, number uint64 }

// An inode is what one or more names stand for.
type inode struct {
	workspace.Entry // without a path
	id              fileID
	names           []*node
	watch           int32 // see Watcher.EachFile

	sum               uint64 // of a file's content
	changed, accessed unix.Timespec
	// A recent file can be written again without its times moving.
	recent bool
}

// seed is unknown to guests, so they cannot make two contents sum alike.
var seed = maphash.MakeSeed()

func newSum() *maphash.Hash {
	sum := new(maphash.Hash)
	sum.SetSeed(seed)
	return sum
}

// clockTick is longer than a step of the clock that stamps files.
const clockTick = 20 * time.Millisecond

func newInode(stat *unix.Stat_t) *inode {
	i := &inode{id: fileID{stat.Dev, stat.Ino}, changed: stat.Ctim, accessed: stat.Atim}
	i.Mode, i.ModTime = stat.Mode&workspace.ModeBits, time.Unix(stat.Mtim.Unix()).UTC()
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		i.Kind = workspace.Folder
	case unix.S_IFLNK:
		i.Kind = workspace.Link
	default:
		i.Size, i.recent = stat.Size, i.isRecent()
	}
	return i
}

func (i *inode) isRecent() bool {
	return time.Since(time.Unix(0, max(i.changed.Nano(), i.accessed.Nano()))).Abs() < clockTick
}

func (i *inode) sameAttributes(other *inode) bool {
	return i.Mode == other.Mode && i.ModTime.Equal(other.ModTime)
}

// New returns the tree of folders that no guest has seen yet.
func New(options Options) (*Tree, error) {
	t := &Tree{
		Options: options, cursor: cursor{roots: options.Roots},
		nodes: map[string]*node{}, files: map[fileID]*inode{}, unwatched: map[*node]struct{}{},
	}
	for root, dir := range t.Roots {
		var stat unix.Stat_t
		if err := unix.Fstat(dir, &stat); err != nil {
			t.Close()
			return nil, err
		}
		t.attach(t.add(root), newInode(&stat))
	}
	return t, nil
}

// Close releases the tree's descriptors and watches.
func (t *Tree) Close() {
	for root, dir := range t.Roots {
		if n := t.nodes[root]; n != nil && t.Watcher != nil {
			t.drop(n)
		}
		closeFD(dir)
	}
	t.links.close()
}

// BeforeGuest readies the folders for a new guest. No other may be alive.
func (t *Tree) BeforeGuest() error {
	defer t.cursor.reset()
	if !t.exposed && t.Watcher != nil {
		// All that has happened since the last scan was the tree's own doing.
		for n := range t.unwatched {
			if dir, err := t.cursor.enter(n.path); err == nil {
				t.watchFolder(n, dir)
			}
		}
		t.Watcher.take(t)
		t.links.read(t)
		for _, i := range t.recent {
			i.recent = i.isRecent()
		}
	}
	t.exposed, t.recent = true, nil
	var err error
	for _, dir := range t.Roots {
		// The last guest may have taken its own rights to the folder away.
		var stat unix.Stat_t
		if unix.Fstat(dir, &stat) == nil && stat.Mode&0o700 != 0o700 {
			err = errors.Join(err, unix.Fchmodat(dir, ".", stat.Mode&workspace.ModeBits|0o700, 0))
		}
	}
	for link, target := range t.Reserved {
		if dir := t.Roots[workspace.Parent(link)]; dir > 0 && readLink(dir, path.Base(link)) != target {
			err = errors.Join(err, RemoveAll(dir, path.Base(link)), unix.Symlinkat(target, dir, path.Base(link)))
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrWriting, err)
	}
	return nil
}

// add makes a node whose parent, unless it is a root, has one.
func (t *Tree) add(name string) *node {
	n := &node{path: name, parent: t.nodes[workspace.Parent(name)]}
	if t.nodes[name] = n; n.parent != nil {
		if n.parent.children == nil {
			n.parent.children = map[string]*node{}
		}
		n.parent.children[path.Base(name)] = n
	}
	return n
}

// drop forgets a node, with all that is below it.
func (t *Tree) drop(n *node) {
	if n == nil {
		return
	}
	for _, child := range n.children {
		t.drop(child)
	}
	t.detach(n)
	t.Watcher.remove(&n.watch, n)
	delete(t.unwatched, n)
	delete(t.nodes, n.path)
	if n.gone = true; n.parent != nil {
		delete(n.parent.children, path.Base(n.path))
	}
}

// attach notes what a name stands for now. A folder is watched only later.
func (t *Tree) attach(n *node, i *inode) {
	if i.Kind == workspace.Folder && n.watch == 0 {
		t.unwatched[n] = struct{}{}
	}
	if n.inode == i {
		return
	}
	t.detach(n)
	n.inode, n.place, i.names = i, len(i.names), append(i.names, n)
	t.count(n, 1)
	if len(i.names) == 1 && i.Kind == workspace.File && i.id != (fileID{}) && t.Watcher != nil {
		t.files[i.id] = i
	}
	t.noteRecent(i)
}

func (t *Tree) noteRecent(i *inode) {
	if i.recent && t.Watcher != nil {
		t.recent = append(t.recent, i)
	}
}

func (t *Tree) detach(n *node) {
	i := n.inode
	if i == nil {
		return
	}
	t.count(n, -1)
	last := i.names[len(i.names)-1]
	i.names[n.place], last.place = last, n.place
	if i.names, n.inode = i.names[:len(i.names)-1], nil; len(i.names) > 0 {
		return
	}
	if t.files[i.id] == i {
		delete(t.files, i.id)
	}
	t.Watcher.remove(&i.watch, i)
}

// count adds or takes away a name that is attached. Content counts with its only name.
func (t *Tree) count(n *node, sign int64) {
	if n.parent == nil {
		return
	}
	t.usage.Entries += int(sign)
	t.usage.Names += sign * int64(len(n.path)+len(n.inode.Target))
	if len(n.inode.names) == 1 {
		t.usage.Bytes += sign * n.inode.Footprint()
	}
}

// watchFolder has the kernel report a folder's changes from now on, if it can.
func (t *Tree) watchFolder(n *node, dir int) {
	if t.Watcher.add(&n.watch, t, n, dir, ".") {
		delete(t.unwatched, n)
	} else {
		t.unwatched[n] = struct{}{}
	}
}

// watchFile does the same for a file, where that is needed.
func (t *Tree) watchFile(i *inode, dir int, name string) {
	if t.Watcher != nil && t.Watcher.EachFile && i.watch == 0 {
		t.Watcher.add(&i.watch, t, i, dir, name)
	}
}

// closeFD passes over a descriptor that is not positive.
func closeFD(fd int) {
	if fd > 0 {
		_ = unix.Close(fd)
	}
}
