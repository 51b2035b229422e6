package receipt

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
)

// A Workspace keeps the digest of a set of files and folders up to date.
// Entries are spread over 256 buckets, and a change hashes only its own bucket
// again. The zero value is empty. It is not safe for concurrent use.
type Workspace struct {
	buckets map[byte]*bucket
	digest  string // empty when stale
}

type bucket struct {
	entries map[string]string // by path: what follows the path in its record
	sum     []byte            // nil when stale
}

// PutFile adds or replaces a file, given the digest of its content.
func (w *Workspace) PutFile(path, sha256Hex string, executable bool) {
	kind := "f"
	if executable {
		kind = "x"
	}
	w.touch(path).entries[path] = kind + sha256Hex
}

// PutFolder adds a folder.
func (w *Workspace) PutFolder(path string) { w.touch(path).entries[path] = "d" }

// Remove removes one entry, and not those below it.
func (w *Workspace) Remove(path string) { delete(w.touch(path).entries, path) }

func (w *Workspace) touch(path string) *bucket {
	index := sha256.Sum256([]byte(path))[0]
	b := w.buckets[index]
	if b == nil {
		if w.buckets == nil {
			w.buckets = map[byte]*bucket{}
		}
		b = &bucket{entries: map[string]string{}}
		w.buckets[index] = b
	}
	b.sum, w.digest = nil, ""
	return b
}

// Digest returns the workspace's digest. It costs nothing if nothing changed.
func (w *Workspace) Digest() string {
	if w.digest == "" {
		root := sha256.New()
		for _, index := range slices.Sorted(maps.Keys(w.buckets)) {
			if b := w.buckets[index]; len(b.entries) > 0 {
				root.Write(b.hash())
			}
		}
		w.digest = hex.EncodeToString(root.Sum(nil))
	}
	return w.digest
}

func (b *bucket) hash() []byte {
	if b.sum == nil {
		var records strings.Builder
		for _, path := range slices.Sorted(maps.Keys(b.entries)) {
			records.WriteString(path + "\x00" + b.entries[path] + "\x00")
		}
		sum := sha256.Sum256([]byte(records.String()))
		b.sum = sum[:]
	}
	return b.sum
}
