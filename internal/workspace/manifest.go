package workspace

import (
	"iter"
	"maps"
	"slices"
	"time"
)

// Entry is a file or a folder.
type Entry struct {
	Path       string
	Size       int64
	SHA256     string // lower-case hex; empty for a folder
	Blob       string // where the content is kept; empty if there is none
	Executable bool
	Folder     bool
	ModTime    time.Time
}

const pageSize = 4096

// Footprint is the room that a file of this size takes in a box, which keeps
// it in whole pages.
func Footprint(size int64) int64 {
	return (size + pageSize - 1) / pageSize * pageSize
}

// A Manifest lists a workspace. Every entry's parent is a folder in it. It is
// not safe for concurrent use, even by readers.
type Manifest struct {
	entries   map[string]Entry
	children  map[string]map[string]struct{}
	footprint int64
	digest    digest
	sorted    []string // nil when out of date
}

// Load makes a manifest of the entries that another one held.
func Load(entries []Entry) *Manifest {
	m := &Manifest{entries: map[string]Entry{}, children: map[string]map[string]struct{}{}}
	for _, entry := range entries {
		m.set(entry)
	}
	return m
}

// Len counts files and folders.
func (m *Manifest) Len() int { return len(m.entries) }

// Footprint is the room that all the files take in a box.
func (m *Manifest) Footprint() int64 { return m.footprint }

// Get returns the entry at a clean path.
func (m *Manifest) Get(path string) (Entry, bool) {
	entry, ok := m.entries[path]
	return entry, ok
}

// List yields, in the order of their paths, the entries inside a folder at any
// depth whose paths sort after the given one.
func (m *Manifest) List(folder, after string) iter.Seq[Entry] {
	if m.sorted == nil {
		m.sorted = slices.Sorted(maps.Keys(m.entries))
	}
	if folder != "" {
		after = max(after, folder+"/")
	}
	start, found := slices.BinarySearch(m.sorted, after)
	if found {
		start++
	}
	return func(yield func(Entry) bool) {
		for _, path := range m.sorted[start:] {
			if !Below(path, folder) || !yield(m.entries[path]) {
				return
			}
		}
	}
}

// Digest identifies the names, kinds and contents in the workspace. It costs
// nothing if nothing has changed.
func (m *Manifest) Digest() string { return m.digest.of(m.entries) }

func (m *Manifest) set(entry Entry) {
	old, existed := m.entries[entry.Path]
	m.entries[entry.Path] = entry
	m.footprint += Footprint(entry.Size) - Footprint(old.Size)
	m.digest.touch(entry.Path)[entry.Path] = struct{}{}
	if existed {
		return
	}
	m.sorted = nil
	parent := Parent(entry.Path)
	if m.children[parent] == nil {
		m.children[parent] = map[string]struct{}{}
	}
	m.children[parent][entry.Path] = struct{}{}
}

func (m *Manifest) unset(path string) {
	old, existed := m.entries[path]
	if !existed {
		return
	}
	delete(m.entries, path)
	delete(m.digest.touch(path), path)
	m.footprint -= Footprint(old.Size)
	m.sorted = nil
	parent := Parent(path)
	if delete(m.children[parent], path); len(m.children[parent]) == 0 {
		delete(m.children, parent)
	}
}

// Tree returns the entry at a path and all below it, each folder before what it holds.
func (m *Manifest) Tree(path string) []Entry {
	root, ok := m.Get(path)
	if !ok {
		return nil
	}
	tree := []Entry{root}
	for i := 0; i < len(tree); i++ {
		for child := range m.children[tree[i].Path] {
			tree = append(tree, m.entries[child])
		}
	}
	return tree
}

// HasChildren reports whether anything is inside a folder.
func (m *Manifest) HasChildren(folder string) bool { return len(m.children[folder]) > 0 }

// FileAbove returns the file, if any, that stands where a path needs a folder.
func (m *Manifest) FileAbove(path string) (string, bool) {
	for p := Parent(path); p != ""; p = Parent(p) {
		if entry, ok := m.Get(p); ok {
			return p, !entry.Folder
		}
	}
	return "", false
}
