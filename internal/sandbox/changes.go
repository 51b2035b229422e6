package sandbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"

	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// changes gathers what a guest did to files. It is a box.ChangeSink.
type changes struct {
	batch      workspace.Batch   // without blobs in a one-shot
	takeDisk   func(int64) error // likewise
	save       func(string, bool) (io.WriteCloser, error)
	room       func(int64) bool // see Job.Room
	ignore     bool             // see Job.IgnoreFiles
	inlineRoom int64            // negative if no file is wanted inline

	all         []*change
	interrupted bool // the box ended while they were on their way
	// err is the first failure to keep a file. The rest are still listed, so
	// that the box's copy can be put right.
	err error
}

// newChanges returns those of a kept sandbox, of which none goes inline.
func (s *Sandbox) newChanges() changes {
	return changes{batch: workspace.Batch{Blobs: s.blobs}, takeDisk: s.takeDisk, inlineRoom: -1}
}

// EntryBytes is about the memory that an entry takes on its way through a request, besides its names.
const EntryBytes = 400

func sizeOfEntry(entry workspace.Entry) int64 {
	return EntryBytes + 2*entry.TextBytes()
}

// SizeOfListing returns about the memory that a reply with these entries takes.
func SizeOfListing(entries []workspace.Entry) (size int64) {
	for _, entry := range entries {
		size += 2 * sizeOfEntry(entry)
	}
	return size
}

// A change is one that a guest made.
type change struct {
	workspace.Change
	content []byte // nil unless it goes inline
}

func (s *changes) Change(made workspace.Change) (io.WriteCloser, error) {
	if s.ignore {
		return nil, nil
	}
	c := &change{Change: made}
	size, inline := sizeOfEntry(made.Entry), c.HasContent() && c.Size <= s.inlineRoom && workspace.Below(c.Path, workspace.Root)
	if inline {
		size += c.Size
	}
	if s.room != nil && !s.room(size) {
		if s.err, inline = cmp.Or(s.err, memory.ErrBusy), false; s.batch.Blobs == "" {
			return nil, nil // a one-shot has no copy to put right
		}
	}
	s.all = append(s.all, c)
	if !c.HasContent() {
		return nil, nil
	}
	if inline {
		s.inlineRoom -= c.Size
		c.content = make([]byte, 0, c.Size)
	}
	w := &contentWriter{sink: s, change: c}
	if s.batch.Blobs != "" {
		if s.err == nil {
			s.err = s.takeDisk(c.Size)
		}
		w.to = s.batch.Store(&c.Entry)
		return w, nil
	}
	w.hash = sha256.New()
	if s.save != nil && s.err == nil {
		var err error
		if w.to, err = s.save(workspace.Text(c.Path), c.Executable()); err != nil {
			w.to, s.err = nil, err
		}
	}
	return w, nil
}

// newBlobs names those that the changes have brought, once they have all come.
func (s *changes) newBlobs() []string {
	s.err = cmp.Or(s.err, s.batch.Close())
	return s.batch.Made()
}

func (s *changes) drop() {
	s.batch.Blobs.Remove(s.newBlobs()...)
	s.batch = workspace.Batch{Blobs: s.batch.Blobs}
	s.all, s.err = nil, nil
}

// A contentWriter takes the bytes of one file.
type contentWriter struct {
	sink   *changes
	change *change

	to   io.WriteCloser // nil if they go only into the result
	hash hash.Hash      // in a one-shot
}

func (w *contentWriter) Write(p []byte) (int, error) {
	if w.sink.err != nil {
		return len(p), nil
	}
	if w.change.content != nil {
		w.change.content = append(w.change.content, p...)
	}
	if w.hash != nil {
		w.hash.Write(p)
	}
	if w.to != nil {
		_, w.sink.err = w.to.Write(p)
	}
	return len(p), nil
}

func (w *contentWriter) Close() error {
	if w.hash != nil {
		w.change.SHA256 = hex.EncodeToString(w.hash.Sum(nil))
	}
	if w.to != nil {
		w.sink.err = cmp.Or(w.sink.err, w.to.Close())
	}
	return nil
}
