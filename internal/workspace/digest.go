package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"maps"
	"slices"
	"strconv"
)

// EmptyDigest is that of a workspace with nothing in it: the SHA-256 of no bytes.
const EmptyDigest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

// Digests identify a manifest in receipts. docs/files.md specifies them.
type Digests struct {
	Workspace string // the workspace's folders and files, with their executable bit
	Tree      string // every entry, with its mode or target
}

// Digests costs nothing if nothing has changed.
func (m *Manifest) Digests() Digests { return m.digests.of(m.entries) }

// digests are kept up to date over 256 buckets of entries, so that a change
// hashes only its own bucket again.
type digests struct {
	buckets map[byte]*bucket
	sums    Digests // empty when out of date
}

type bucket struct {
	paths           map[string]struct{}
	current         bool
	workspace, tree []byte // nil if no entry counts
}

func (d *digests) add(path string)    { d.touch(path)[path] = struct{}{} }
func (d *digests) remove(path string) { delete(d.touch(path), path) }

// touch returns the paths of the bucket that a changed path belongs in.
func (d *digests) touch(path string) map[string]struct{} {
	index := sha256.Sum256([]byte(path))[0]
	if d.buckets == nil {
		d.buckets = map[byte]*bucket{}
	}
	if d.buckets[index] == nil {
		d.buckets[index] = &bucket{paths: map[string]struct{}{}}
	}
	d.buckets[index].current, d.sums = false, Digests{}
	return d.buckets[index].paths
}

func (d *digests) of(entries map[string]Entry) Digests {
	if d.sums != (Digests{}) {
		return d.sums
	}
	workspace, tree := sha256.New(), sha256.New()
	for index := range 256 {
		if b := d.buckets[byte(index)]; b != nil {
			b.update(entries)
			workspace.Write(b.workspace)
			tree.Write(b.tree)
		}
	}
	text := func(h hash.Hash) string { return hex.EncodeToString(h.Sum(nil)) }
	d.sums = Digests{text(workspace), text(tree)}
	return d.sums
}

func (b *bucket) update(entries map[string]Entry) {
	if b.current {
		return
	}
	var workspace, tree []byte
	for _, path := range slices.Sorted(maps.Keys(b.paths)) {
		if entry := entries[path]; !IsRoot(path) {
			workspace, tree = appendWorkspaceRecord(workspace, entry), appendTreeRecord(tree, entry)
		}
	}
	b.workspace, b.tree, b.current = sumOf(workspace), sumOf(tree), true
}

func appendWorkspaceRecord(records []byte, entry Entry) []byte {
	kind := byte('f')
	switch {
	case entry.Kind == Link || !Below(entry.Path, Root):
		return records
	case entry.Kind == Folder:
		kind = 'd'
	case entry.Executable():
		kind = 'x'
	}
	return append(append(append(append(records, kind), entry.SHA256...), entry.Path...), 0)
}

func appendTreeRecord(records []byte, entry Entry) []byte {
	records = append(strconv.AppendUint(append(records, "fdl"[entry.Kind]), uint64(entry.Mode), 8), 0)
	records = append(append(append(records, entry.SHA256...), entry.Target...), 0)
	return append(append(records, entry.Path...), 0)
}

func sumOf(records []byte) []byte {
	if len(records) == 0 {
		return nil
	}
	sum := sha256.Sum256(records)
	return sum[:]
}
