package workspace

import (
	"iter"
	"maps"
	"slices"
)

// A Manifest lists what a sandbox keeps. It always has the roots, and every
// other entry's parent is a folder in it. It is not safe for concurrent use,
// even by readers.
type Manifest struct {
	entries  map[string]Entry
	children pathSets       // by folder
	names    pathSets       // by the Inode of a hard-linked file
	sharers  map[string]int // counts the entries that name a blob, if several may
	usage    Usage
	digests  digests
	sorted   []string // nil when out of date
}

type pathSets map[string]map[string]struct{}

func (s pathSets) add(key, path string) {
	if s[key] == nil {
		s[key] = map[string]struct{}{}
	}
	s[key][path] = struct{}{}
}

func (s pathSets) remove(key, path string) {
	if delete(s[key], path); len(s[key]) == 0 {
		delete(s, key)
	}
}

// Load makes the manifest that a series of deltas has led to.
func Load(deltas ...Delta) *Manifest {
	m := &Manifest{entries: map[string]Entry{}, children: pathSets{}, names: pathSets{}, sharers: map[string]int{}}
	for _, root := range Roots() {
		m.set(Entry{Path: root, Kind: Folder, Mode: RootMode(root)})
	}
	for _, delta := range deltas {
		for _, path := range delta.Removed {
			m.unset(path)
		}
		for _, entry := range delta.Put {
			m.set(entry)
		}
	}
	return m
}

// RootMode is the mode that a kept folder starts with.
func RootMode(root string) uint32 {
	return map[string]uint32{Root: FolderMode, Temp: 0o1777, Home: 0o700}[root]
}

// Whole returns the one delta from which Load makes this manifest.
func (m *Manifest) Whole() Delta { return Delta{Put: slices.Collect(maps.Values(m.entries))} }

// Usage is what the entries take. The roots do not count.
func (m *Manifest) Usage() Usage { return m.usage }

// Get returns the entry at a clean path.
func (m *Manifest) Get(path string) (Entry, bool) {
	entry, ok := m.entries[path]
	return entry, ok
}

// Paths yields every path, in no order.
func (m *Manifest) Paths() iter.Seq[string] { return maps.Keys(m.entries) }

// Names yields every path of a hard-linked file, in no order.
func (m *Manifest) Names(file Entry) iter.Seq[string] { return maps.Keys(m.names[file.Inode()]) }

// List yields, in the order of their paths, the entries inside a folder at any
// depth whose paths sort after the given one.
func (m *Manifest) List(folder, after string) iter.Seq[Entry] {
	if m.sorted == nil {
		m.sorted = slices.Sorted(maps.Keys(m.entries))
	}
	if folder != Root {
		after = max(after, folder+"/")
	}
	start, found := slices.BinarySearch(m.sorted, after)
	if found {
		start++
	}
	return func(yield func(Entry) bool) {
		for _, path := range m.sorted[start:] {
			// The other roots sort among the workspace's names.
			if below := Below(path, folder); below && !yield(m.entries[path]) || !below && folder != Root {
				return
			}
		}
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

// Blocker returns the file or link, if any, that stands where a path needs a folder.
func (m *Manifest) Blocker(path string) (Entry, bool) {
	for p := Parent(path); p != ""; p = Parent(p) {
		if entry, ok := m.Get(p); ok {
			return entry, entry.Kind != Folder
		}
	}
	return Entry{}, false
}

// CountIn returns how many names a folder has.
func (m *Manifest) CountIn(folder string) int { return len(m.children[folder]) }

func (m *Manifest) set(entry Entry) {
	old, existed := m.entries[entry.Path]
	m.entries[entry.Path] = entry
	if existed {
		m.release(old)
	} else {
		m.sorted = nil
		m.children.add(Parent(entry.Path), entry.Path)
	}
	m.charge(entry)
	// Times are in no digest, and a folder's changes with each file made in it.
	if old.ModTime = entry.ModTime; old != entry {
		m.digests.add(entry.Path)
	}
}

func (m *Manifest) unset(path string) {
	if old, existed := m.entries[path]; existed {
		delete(m.entries, path)
		m.sorted = nil
		m.children.remove(Parent(path), path)
		m.release(old)
		m.digests.remove(path)
	}
}

// charge and release count a file's content once, however many names it has.
func (m *Manifest) charge(entry Entry) {
	m.count(entry, 1)
	if entry.Linked {
		m.names.add(entry.Inode(), entry.Path)
	}
}

func (m *Manifest) release(entry Entry) {
	if entry.Linked {
		m.names.remove(entry.Inode(), entry.Path)
	}
	m.count(entry, -1)
}

func (m *Manifest) count(entry Entry, sign int64) {
	if IsRoot(entry.Path) {
		return
	}
	if entry.Linked || entry.Packed {
		if m.sharers[entry.Blob] += int(sign); m.sharers[entry.Blob] == 0 {
			delete(m.sharers, entry.Blob)
		}
	}
	m.usage.Entries += int(sign)
	m.usage.Names += sign * entry.TextBytes()
	if !entry.Linked || len(m.names[entry.Inode()]) == 0 {
		m.usage.Bytes += sign * entry.Footprint()
	}
}
