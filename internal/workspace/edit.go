package workspace

import (
	"maps"
	"slices"
)

// An Edit changes a manifest at once, and remembers how, so that the change
// can be stored or undone.
type Edit struct {
	manifest *Manifest
	before   map[string]*Entry // nil for a path that was free
}

// Edit begins a change. Only one may be under way.
func (m *Manifest) Edit() *Edit { return &Edit{manifest: m} }

// Put adds an entry, makes its parents and replaces whatever is in the way.
// Putting a folder where one is changes nothing.
func (e *Edit) Put(entry Entry) {
	if old, ok := e.manifest.Get(entry.Path); ok && old.Folder {
		if entry.Folder {
			return
		}
		e.Remove(entry.Path)
	}
	if parent := Parent(entry.Path); parent != "" {
		e.Put(Entry{Path: parent, Folder: true, ModTime: entry.ModTime})
	}
	e.remember(entry.Path)
	e.manifest.set(entry)
}

// Remove deletes a file, or a folder with all in it.
func (e *Edit) Remove(path string) {
	for _, entry := range e.manifest.Tree(path) {
		e.remember(entry.Path)
		e.manifest.unset(entry.Path)
	}
}

// Move renames a file, or a folder with all in it, as Remove and Put would.
func (e *Edit) Move(from, to string) {
	tree := e.manifest.Tree(from)
	e.Remove(from)
	for _, entry := range tree {
		entry.Path = to + entry.Path[len(from):]
		e.Put(entry)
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
	if old, ok := e.manifest.Get(path); ok {
		e.before[path] = &old
	}
}

// Undo returns the manifest to where the edit began.
func (e *Edit) Undo() {
	for path, old := range e.before {
		if old == nil {
			e.manifest.unset(path)
		} else {
			e.manifest.set(*old)
		}
	}
	e.before = nil
}

// Delta is the net effect of an edit, in the order of paths.
type Delta struct {
	Put     []Entry
	Removed []string
	Freed   []string // blobs that the manifest no longer names
}

// Delta returns what the edit has changed so far.
func (e *Edit) Delta() Delta {
	var delta Delta
	if len(e.before) == 0 {
		return delta
	}
	named := map[string]bool{"": true}
	for _, path := range slices.Sorted(maps.Keys(e.before)) {
		if entry, ok := e.manifest.Get(path); ok {
			delta.Put = append(delta.Put, entry)
			named[entry.Blob] = true
		} else if e.before[path] != nil {
			delta.Removed = append(delta.Removed, path)
		}
	}
	for _, old := range e.before {
		if old != nil && !named[old.Blob] {
			delta.Freed = append(delta.Freed, old.Blob)
		}
	}
	return delta
}
