package tree

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Watcher learns from inotify where the trees of one box have changed. They
// share it because a user may have only a few inotify instances.
type Watcher struct {
	// EachFile watches files too, for gVisor. Watches cost little there, but
	// a stat is slow, and the times of a file do not show that it was mapped.
	EachFile bool

	proc string
	fd   int // negative if there is no instance to be had

	mu      sync.Mutex
	watches map[int32]watch
	removed int
}

type watch struct {
	tree   *Tree
	target any // a folder's *node, or a file's *inode
}

// marks lists names to look at, by folder. True has a file read whatever its times say.
type marks map[*node]map[string]bool

// add with an empty name marks only the folder itself.
func (m marks) add(folder *node, name string, reread bool) {
	if m[folder] == nil {
		m[folder] = map[string]bool{}
	}
	if name != "" {
		m[folder][name] = m[folder][name] || reread
	}
}

// events are what has happened in a tree since it last asked.
type events struct {
	marks marks
	files map[*inode]struct{}
	count int

	opened     bool // a file was opened, and may be mapped
	made, lost bool // a name came, or went
	madeFolder bool
	missed     bool // there were too many to keep
}

const (
	fileEvents   = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB
	folderEvents = fileEvents | unix.IN_OPEN | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE
	// The kernel's queue holds 16,384 events, so it is emptied well before a guest can fill it.
	drainEvery    = 5 * time.Millisecond
	drainRemovals = 1024
	mostEvents    = 1 << 21 // kept for one tree
)

// NewWatcher takes the path of a /proc in which this process finds itself.
// Without inotify the watcher still works, and its trees read everything.
func NewWatcher(proc string) *Watcher {
	w := &Watcher{proc: proc, watches: map[int32]watch{}}
	var err error
	if w.fd, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err != nil {
		w.fd = -1
		return w
	}
	raw, _ := os.NewFile(uintptr(w.fd), "inotify").SyscallConn() // it fails only for a nil file
	go func() {
		_ = raw.Read(func(uintptr) bool {
			for w.drain() {
				time.Sleep(drainEvery)
			}
			return false
		})
	}()
	return w
}

// add watches a name in a folder, notes the watch in id, and reports whether that worked.
func (w *Watcher) add(id *int32, t *Tree, target any, dir int, name string) bool {
	if w == nil || w.fd < 0 {
		return false
	}
	mask := uint32(fileEvents | unix.IN_DONT_FOLLOW)
	if _, isFolder := target.(*node); isFolder {
		mask = folderEvents
	}
	w.mu.Lock()
	added, err := unix.InotifyAddWatch(w.fd, fmt.Sprint(w.proc, "/self/fd/", dir, "/", name), mask)
	if err == nil {
		w.watches[int32(added)] = watch{t, target}
	}
	w.mu.Unlock()
	if *id != int32(added) {
		w.remove(id, target)
	}
	*id = int32(max(added, 0))
	return err == nil
}

// remove ends a watch, unless it has moved with its folder and is another node's now.
func (w *Watcher) remove(id *int32, target any) {
	if *id == 0 {
		return
	}
	w.mu.Lock()
	if w.watches[*id].target == target {
		delete(w.watches, *id)
		_, _ = unix.InotifyRmWatch(w.fd, uint32(*id))
	}
	*id = 0
	w.removed++
	crowded := w.removed%drainRemovals == 0 // each leaves an event
	w.mu.Unlock()
	if crowded {
		w.drain()
	}
}

// take returns all that has happened in a tree up to now.
func (w *Watcher) take(t *Tree) (taken events) {
	if w == nil {
		return taken
	}
	w.drain()
	w.mu.Lock()
	defer w.mu.Unlock()
	taken, t.events = t.events, events{}
	return taken
}

// drain empties the kernel's queue, and reports whether it held anything.
func (w *Watcher) drain() (found bool) {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	w.mu.Lock()
	defer w.mu.Unlock()
	// This many reads take a full queue of the longest names. A busy guest could feed more for ever.
	for reads := 0; reads < 128 || w.EachFile && reads < 1<<14; reads++ {
		n, _ := unix.Read(w.fd, buf[:])
		if n <= 0 {
			return found
		}
		found = true
		for record := buf[:n]; len(record) > 0; {
			id, mask := int32(binary.NativeEndian.Uint32(record)), binary.NativeEndian.Uint32(record[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(record[12:])
			w.note(id, mask, bytes.TrimRight(record[unix.SizeofInotifyEvent:end], "\x00"))
			record = record[end:]
		}
	}
	w.note(-1, unix.IN_Q_OVERFLOW, nil)
	return true
}

func (w *Watcher) note(id int32, mask uint32, name []byte) {
	if mask&unix.IN_Q_OVERFLOW != 0 {
		for _, each := range w.watches {
			each.tree.events = events{missed: true}
		}
	}
	watched, known := w.watches[id]
	if !known || watched.tree.events.missed || mask&folderEvents == 0 {
		return
	}
	e := &watched.tree.events
	if mask&unix.IN_OPEN != 0 {
		e.opened = e.opened || mask&unix.IN_ISDIR == 0
		return
	}
	if e.marks == nil {
		e.marks, e.files = marks{}, map[*inode]struct{}{}
	}
	switch target := watched.target.(type) {
	case *inode:
		e.files[target] = struct{}{}
	case *node:
		before := len(e.marks[target])
		e.marks.add(target, string(name), true)
		e.count += len(e.marks[target]) - before
	}
	e.made = e.made || mask&unix.IN_CREATE != 0
	e.madeFolder = e.madeFolder || mask&unix.IN_CREATE != 0 && mask&unix.IN_ISDIR != 0
	e.lost = e.lost || mask&(unix.IN_DELETE|unix.IN_MOVE) != 0
	if e.count > mostEvents {
		*e = events{missed: true}
	}
}
