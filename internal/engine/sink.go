package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"io"
	"slices"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// maxPathBytes bounds the paths of one call's changes. They go into its
// receipt, so without it a guest could fill the ledger's disk with names.
const maxPathBytes = 4 * mib

// A sink gathers what a call produces. It holds the box to the call's limits
// itself, since what a box sends is authentic but not trusted.
type sink struct {
	feed        *feed
	outputLimit int64
	output      [2][]byte
	report      guest.Reader

	blobs      workspace.Blobs // empty in a one-shot
	save       func(string, bool) (io.WriteCloser, error)
	inlineRoom int64 // negative if no file is wanted inline
	room       int64

	removed []string
	changes []*change
	cut     int64 // files that were dropped
	named   int   // bytes of paths, as JSON
	// err is the first failure to keep a file. The rest are still listed, so
	// that the box's copy can be put right.
	err error
}

// A change is a file or folder that a guest made or changed.
type change struct {
	workspace.Entry
	sink    *sink
	content []byte // nil unless it goes inline
	written int64

	blob  *workspace.Writer // in a kept sandbox
	hash  hash.Hash         // in a one-shot
	saved io.WriteCloser
}

func (s *sink) Stdout(p []byte) { s.write(0, p) }
func (s *sink) Stderr(p []byte) { s.write(1, p) }
func (s *sink) Report(p []byte) { _, _ = s.report.Write(p) }

func (s *sink) write(stream int, p []byte) {
	kept := s.output[stream]
	room := s.outputLimit - int64(len(kept))
	if p = p[:min(int64(len(p)), room)]; len(p) == 0 {
		return
	}
	if len(p) > cap(kept)-len(kept) {
		// append grows a long slice by a quarter, and so would copy the output five times over.
		kept = slices.Grow(kept, int(min(int64(len(kept)+len(p)), room)))
	}
	s.output[stream] = append(kept, p...)
	s.feed.output(stream, s.output[stream])
}

func (s *sink) Change(entry box.Entry) (io.WriteCloser, error) {
	path, err := workspace.Clean(entry.Path)
	switch {
	case err != nil || path != entry.Path || entry.Size < 0:
		s.cut++
	case entry.Removed:
		if len(s.removed) < 2*channel.MaxEntries {
			s.removed = append(s.removed, path)
		}
	case len(s.changes) >= channel.MaxEntries || !entry.Folder && entry.Size > s.room || !s.name(path):
		s.cut++
	case entry.Folder:
		s.changes = append(s.changes, &change{Entry: workspace.Entry{Path: path, Folder: true}})
	default:
		return s.begin(entry), nil
	}
	return discard{}, nil
}

// name counts a path, and reports whether there was room for it.
func (s *sink) name(path string) bool {
	encoded, _ := json.Marshal(path) // a string always encodes
	s.named += len(encoded)
	return s.named <= maxPathBytes
}

func (s *sink) begin(entry box.Entry) *change {
	c := &change{Entry: workspace.Entry{Path: entry.Path, Size: entry.Size, Executable: entry.Executable}, sink: s}
	s.changes = append(s.changes, c)
	s.room -= entry.Size
	if entry.Size <= s.inlineRoom {
		s.inlineRoom -= entry.Size
		c.content = make([]byte, 0, entry.Size)
	}
	if s.blobs != "" {
		c.blob = s.blobs.Create()
		return c
	}
	c.hash = sha256.New()
	if s.save != nil && s.err == nil {
		var err error
		if c.saved, err = s.save(entry.Path, entry.Executable); err != nil {
			c.saved, s.err = nil, err
		}
	}
	return c
}

func (s *sink) dropChanges() {
	for _, c := range s.changes {
		s.blobs.Remove(c.Blob)
	}
	s.changes, s.removed, s.err = nil, nil, nil
}

func (c *change) Write(p []byte) (int, error) {
	if c.written += int64(len(p)); c.written > c.Size {
		return 0, errors.New("a file is longer than the box said")
	}
	if c.sink.err != nil {
		return len(p), nil
	}
	if c.content != nil {
		c.content = append(c.content, p...)
	}
	if c.blob != nil {
		_, c.sink.err = c.blob.Write(p)
		return len(p), nil
	}
	c.hash.Write(p)
	if c.saved != nil {
		_, c.sink.err = c.saved.Write(p)
	}
	return len(p), nil
}

func (c *change) Close() error {
	var err error
	if c.blob != nil {
		err = c.blob.Close()
		stored := c.blob.Entry(c.Path)
		c.SHA256, c.Blob = stored.SHA256, stored.Blob
	} else {
		c.SHA256 = hex.EncodeToString(c.hash.Sum(nil))
		if c.saved != nil {
			err = c.saved.Close()
		}
	}
	if c.written != c.Size {
		err = errors.New("a file is shorter than the box said")
	}
	c.sink.err = cmp.Or(c.sink.err, err)
	return nil
}

type discard struct{}

func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) Close() error                { return nil }
