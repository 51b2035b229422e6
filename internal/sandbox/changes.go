package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"slices"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A sink gathers what a call produces. The box package has held it to the call's limits.
type sink struct {
	feed        *feed
	output      [2][]byte
	outputLimit int64
	report      guest.Reader
	order       []client.Part

	batch      workspace.Batch // without blobs in a one-shot
	save       func(string, bool) (io.WriteCloser, error)
	inlineRoom int64 // negative if no file is wanted inline

	changes     []*change
	interrupted bool // the box ended while they were on their way
	// err is the first failure to keep a file. The rest are still listed, so
	// that the box's copy can be put right.
	err error
}

// A change is one that a guest made.
type change struct {
	workspace.Change
	content []byte // nil unless it goes inline
}

// maxParts bounds a result's order. What comes later is listed by type, as if nothing were mixed.
const maxParts = 4096

func (s *sink) Stdout(p []byte) { s.write(0, p) }
func (s *sink) Stderr(p []byte) { s.write(1, p) }
func (s *sink) Report(p []byte) { _, _ = s.report.Write(p) }

func (s *sink) write(stream int, p []byte) {
	kept := s.output[stream]
	if len(p) > cap(kept)-len(kept) {
		// append grows a long slice by a quarter, and so would copy the output five times over.
		kept = slices.Grow(kept, min(len(kept)+len(p), max(int(s.outputLimit)-len(kept), 0)))
	}
	s.output[stream] = append(kept, p...)
	s.notePart(client.Part{Type: streamEvents[stream], Bytes: int64(len(p))})
	s.feed.output(stream, s.output[stream])
}

func (s *sink) display(bundle guest.Bundle) {
	s.notePart(client.Part{Type: client.EventDisplay})
	s.feed.display(bundle)
}

func (s *sink) notePart(part client.Part) {
	for i := len(s.order) - 1; part.Type != client.EventDisplay && i >= 0; i-- {
		if s.order[i].Type == part.Type && (i == len(s.order)-1 || i >= maxParts) {
			s.order[i].Bytes += part.Bytes
			return
		}
		if i < maxParts {
			break
		}
	}
	s.order = append(s.order, part)
}

func (s *sink) Change(made workspace.Change) (io.WriteCloser, error) {
	c := &change{Change: made}
	s.changes = append(s.changes, c)
	if !c.HasContent() {
		return nil, nil
	}
	if c.Size <= s.inlineRoom && workspace.Below(c.Path, workspace.Root) {
		s.inlineRoom -= c.Size
		c.content = make([]byte, 0, c.Size)
	}
	w := &contentWriter{sink: s, change: c}
	if s.batch.Blobs != "" {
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
func (s *sink) newBlobs() []string {
	s.err = cmp.Or(s.err, s.batch.Close())
	return s.batch.Made()
}

func (s *sink) dropChanges() {
	s.batch.Blobs.Remove(s.newBlobs()...)
	s.batch = workspace.Batch{Blobs: s.batch.Blobs}
	s.changes, s.err = nil, nil
}

// A contentWriter takes the bytes of one file.
type contentWriter struct {
	sink   *sink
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
