package workspace

import (
	"crypto/rand"
	"iter"
	"maps"
	"slices"
	"time"
)

// An Edit changes a manifest at once, and remembers how, so that the change
// can be stored or undone.
type Edit struct {
	*Manifest
	before map[string]*Entry // nil for a path that was free
}

// Edit begins a change. Only one may be under way.
func (m *Manifest) Edit() *Edit { return &Edit{Manifest: m} }

// Put adds an entry, makes its parents and replaces whatever is in the way. A
// folder that takes the place of a folder keeps what is in it.
func (e *Edit) Put(entry Entry) {
	if old, _ := e.Get(entry.Path); old.Kind == Folder && entry.Kind != Folder {
		e.Remove(entry.Path)
	}
	if parent := Parent(entry.Path); parent != "" {
		if above, _ := e.Get(parent); above.Kind != Folder {
			e.Put(Entry{Path: parent, Kind: Folder, Mode: FolderMode, ModTime: entry.ModTime})
		}
	}
	e.remember(entry.Path)
	e.set(entry)
}

// Link gives the file at target another name, and reports whether there is such a file.
func (e *Edit) Link(path, target string) bool {
	file, found := e.Get(target)
	if !found || file.Kind != File || Below(target, path) || Below(path, target) {
		return false
	}
	if !file.Linked {
		if file.Linked = true; file.Blob == "" {
			file.Blob = rand.Text() // only to tell the names of one empty file from those of another
		}
		e.Put(file)
	}
	file.Path = path
	e.Put(file)
	return true
}

// Remove deletes an entry, with all that is below it.
func (e *Edit) Remove(path string) {
	for _, entry := range e.Tree(path) {
		e.remember(entry.Path)
		e.unset(entry.Path)
	}
}

// Move renames an entry, with all that is below it, as Remove and Put would.
func (e *Edit) Move(from, to string) {
	tree := e.Tree(from)
	e.Remove(from)
	for _, entry := range tree {
		entry.Path = to + entry.Path[len(from):]
		e.Put(entry)
	}
}

// StampFolders gives a time to each folder that has gained or lost a name, as
// a file system would, unless the edit has given the folder a time of its own.
func (e *Edit) StampFolders(now time.Time) {
	for _, path := range slices.Collect(maps.Keys(e.before)) {
		_, exists := e.Get(path)
		folder, _ := e.Get(Parent(path))
		if _, edited := e.before[folder.Path]; exists != (e.before[path] != nil) && folder.Kind == Folder && !edited {
			folder.ModTime = now
			e.Put(folder)
		}
	}
}

func (e *Edit) remember(path string) {
	if _, known := e.before[path]; known {
		return
	}
	if e.before == nil {
		e.before = map[string]*Entry{}
	}
	e.before[path] = nil
	if old, ok := e.Get(path); ok {
		e.before[path] = &old
	}
}

// Undo returns the manifest to where the edit began.
func (e *Edit) Undo() {
	for path, old := range e.before {
		if old == nil {
			e.unset(path)
		} else {
			e.set(*old)
		}
	}
	e.before = nil
}

// Delta is the net effect of an edit. Like Entry, it is stored by the names of its fields.
type Delta struct {
	Put     []Entry
	Removed []string
}

// Len counts the paths that a delta changes.
func (d Delta) Len() int { return len(d.Put) + len(d.Removed) }

// Size is about the bytes that the entries of a delta take in the store.
func (d Delta) Size() (bytes int64) {
	const digestAndAll = 128
	for _, entry := range d.Put {
		bytes += entry.TextBytes() + digestAndAll
	}
	return bytes
}

// Delta returns what the edit has changed so far, in the order of paths.
func (e *Edit) Delta() (delta Delta) {
	for old, now := range e.Changes() {
		if now != nil {
			delta.Put = append(delta.Put, *now)
		} else if old != nil {
			delta.Removed = append(delta.Removed, old.Path)
		}
	}
	return delta
}

// Changes yields what was at each path that the edit has touched, and what is now, in the order of paths. nil stands for nothing.
func (e *Edit) Changes() iter.Seq2[*Entry, *Entry] {
	return func(yield func(old, now *Entry) bool) {
		for _, path := range slices.Sorted(maps.Keys(e.before)) {
			var now *Entry
			if entry, ok := e.Get(path); ok {
				now = &entry
			}
			if !yield(e.before[path], now) {
				return
			}
		}
	}
}

// Unnamed returns the blobs that no entry names now, among those that one did
// before the edit and those that were made for it.
func (e *Edit) Unnamed(made []string) []string {
	unnamed := map[string]struct{}{}
	for _, blob := range made {
		unnamed[blob] = struct{}{}
	}
	for _, old := range e.before {
		if old != nil && e.sharers[old.Blob] == 0 {
			unnamed[old.Blob] = struct{}{}
		}
	}
	for path := range e.before {
		delete(unnamed, e.entries[path].Blob)
	}
	delete(unnamed, "")
	return slices.Collect(maps.Keys(unnamed))
}
