package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
)

// EmptyDigest is that of a workspace with nothing in it: the SHA-256 of no bytes.
const EmptyDigest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

// A digest is kept up to date over 256 buckets of entries, so that a change
// hashes only its own bucket again. docs/sandboxes.md specifies it.
type digest struct {
	buckets map[byte]*bucket
	sum     string // empty when out of date
}

type bucket struct {
	paths map[string]struct{}
	sum   []byte // nil when out of date
}

// touch returns the paths of the bucket that a changed path belongs in.
func (d *digest) touch(path string) map[string]struct{} {
	index := sha256.Sum256([]byte(path))[0]
	if d.buckets == nil {
		d.buckets = map[byte]*bucket{}
	}
	if d.buckets[index] == nil {
		d.buckets[index] = &bucket{paths: map[string]struct{}{}}
	}
	d.buckets[index].sum, d.sum = nil, ""
	return d.buckets[index].paths
}

func (d *digest) of(entries map[string]Entry) string {
	if d.sum == "" {
		root := sha256.New()
		for index := range 256 {
			if b := d.buckets[byte(index)]; b != nil && len(b.paths) > 0 {
				root.Write(b.of(entries))
			}
		}
		d.sum = hex.EncodeToString(root.Sum(nil))
	}
	return d.sum
}

func (b *bucket) of(entries map[string]Entry) []byte {
	if b.sum != nil {
		return b.sum
	}
	var records []byte
	for _, path := range slices.Sorted(maps.Keys(b.paths)) {
		entry, kind := entries[path], byte('f')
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
