package workspace

import (
	"crypto/sha256"
	"encoding/hex"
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

// A Manifest lists a workspace. Every entry's parent is a folder in it. The
// zero value is empty. It is not safe for concurrent use, even by readers.
type Manifest struct {
	// Entries are spread over buckets so that a change hashes one of them again.
	buckets   [256]*bucket
	children  map[string]map[string]struct{}
	count     int
	footprint int64

	digest string   // empty when out of date
	sorted []string // nil when out of date
}

type bucket struct {
	entries map[string]Entry
	sum     []byte // nil when out of date
}

// Load makes a manifest of the entries that another one held.
func Load(entries []Entry) *Manifest {
	m := new(Manifest)
	for _, entry := range entries {
		m.set(entry)
	}
	return m
}

// Len counts files and folders.
func (m *Manifest) Len() int { return m.count }

// Footprint is the room that all the files take in a box.
func (m *Manifest) Footprint() int64 { return m.footprint }

// Get returns the entry at a clean path.
func (m *Manifest) Get(path string) (Entry, bool) {
	b := m.buckets[bucketOf(path)]
	if b == nil {
		return Entry{}, false
	}
	entry, ok := b.entries[path]
	return entry, ok
}

// List yields, in the order of their paths, the entries inside a folder at any
// depth whose paths sort after the given one.
func (m *Manifest) List(folder, after string) iter.Seq[Entry] {
	if m.sorted == nil {
		m.sorted = make([]string, 0, m.count)
		for _, paths := range m.children {
			m.sorted = slices.AppendSeq(m.sorted, maps.Keys(paths))
		}
		slices.Sort(m.sorted)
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
			if !Below(path, folder) {
				return
			}
			if entry, _ := m.Get(path); !yield(entry) {
				return
			}
		}
	}
}

// Digest identifies the names, kinds and contents in the workspace.
// docs/sandboxes.md specifies it.
func (m *Manifest) Digest() string {
	if m.digest == "" {
		h := sha256.New()
		for _, b := range &m.buckets {
			if b != nil {
				h.Write(b.digest())
			}
		}
		m.digest = hex.EncodeToString(h.Sum(nil))
	}
	return m.digest
}

func (b *bucket) digest() []byte {
	if b.sum != nil {
		return b.sum
	}
	var records []byte
	for _, path := range slices.Sorted(maps.Keys(b.entries)) {
		entry := b.entries[path]
		kind := byte('f')
		if entry.Folder {
			kind = 'd'
		} else if entry.Executable {
			kind = 'x'
		}
		records = append(append(append(append(records, kind), entry.SHA256...), path...), 0)
	}
	sum := sha256.Sum256(records)
	b.sum = sum[:]
	return b.sum
}

func bucketOf(path string) byte { return sha256.Sum256([]byte(path))[0] }

func (m *Manifest) set(entry Entry) {
	i := bucketOf(entry.Path)
	if m.buckets[i] == nil {
		m.buckets[i] = &bucket{entries: map[string]Entry{}}
	}
	b := m.buckets[i]
	old, existed := b.entries[entry.Path]
	b.entries[entry.Path] = entry
	b.sum, m.digest = nil, ""
	m.footprint += Footprint(entry.Size) - Footprint(old.Size)
	if existed {
		return
	}
	m.count++
	m.sorted = nil
	if m.children == nil {
		m.children = map[string]map[string]struct{}{}
	}
	parent := Parent(entry.Path)
	if m.children[parent] == nil {
		m.children[parent] = map[string]struct{}{}
	}
	m.children[parent][entry.Path] = struct{}{}
}

func (m *Manifest) unset(path string) {
	old, existed := m.Get(path)
	if !existed {
		return
	}
	i := bucketOf(path)
	b := m.buckets[i]
	if delete(b.entries, path); len(b.entries) == 0 {
		m.buckets[i] = nil
	}
	b.sum, m.digest, m.sorted = nil, "", nil
	m.count--
	m.footprint -= Footprint(old.Size)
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
			entry, _ := m.Get(child)
			tree = append(tree, entry)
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
