package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
)

// Variables are a sandbox's saved variables, as layers, oldest first. A call
// that loaded none adds a layer with its own, so it never has to read the others.
type Variables []Layer

// A Layer is a blob that only a guest can read. The store encodes it by the names of its fields.
type Layer struct {
	Blob   string
	Size   int64
	SHA256 string
	Keys   []string // sorted: what it holds that no later layer does
}

// With returns the layers once a new one has covered its keys in the others.
func (v Variables) With(top Layer) (next Variables) {
	for _, layer := range v {
		covered := func(key string) bool { _, found := slices.BinarySearch(top.Keys, key); return found }
		if layer.Keys = slices.DeleteFunc(slices.Clone(layer.Keys), covered); len(layer.Keys) > 0 {
			next = append(next, layer)
		}
	}
	return append(next, top)
}

// Keys lists those of all the layers.
func (v Variables) Keys() (keys []string) {
	for _, layer := range v {
		keys = append(keys, layer.Keys...)
	}
	return keys
}

// Size is the bytes of all the layers.
func (v Variables) Size() (size int64) {
	for _, layer := range v {
		size += layer.Size
	}
	return size
}

// Unnamed returns the blobs that v has and next has not.
func (v Variables) Unnamed(next Variables) (blobs []string) {
	named := make(map[string]bool, len(next))
	for _, layer := range next {
		named[layer.Blob] = true
	}
	for _, layer := range v {
		if !named[layer.Blob] {
			blobs = append(blobs, layer.Blob)
		}
	}
	return blobs
}

// Digest is the SHA-256 of the layers' digests in hex, one after another. It is empty if there are none.
func (v Variables) Digest() string {
	if len(v) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, layer := range v {
		sum.Write([]byte(layer.SHA256))
	}
	return hex.EncodeToString(sum.Sum(nil))
}
