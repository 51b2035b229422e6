package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file saves what threads and processes write between calls.

// saveEvery bounds what is lost with a box when nobody calls or reads.
const saveEvery = 30 * time.Second

// saveIfIdle saves unless a call is running, whose end does the same. If it fails the files are only older.
func (s *sandbox) saveIfIdle(ctx context.Context) {
	if s.settings.State == client.StateMemory && s.turn.try() {
		defer s.turn.release()
		s.save(ctx, false)
	}
}

func (s *sandbox) saveWhenFree(ctx context.Context) {
	if s.turn.take(ctx) == nil {
		defer s.turn.release()
		s.save(ctx, false)
	}
}

// save needs the turn. With last it ends the sandbox's processes first.
func (s *sandbox) save(ctx context.Context, last bool) {
	s.savedAt = time.Now()
	if s.seat == nil || s.seat.host.dead() || !s.live() {
		return
	}
	ctx = context.WithoutCancel(ctx)
	out := &sink{batch: workspace.Batch{Blobs: s.blobs}, inlineRoom: -1}
	err := s.seat.sandbox.Save(ctx, last, out)
	if err != nil {
		out.dropChanges()
		s.unseat(err)
	} else if err = s.commitSaved(ctx, out); err != nil && !last {
		s.askAgain(ctx, out.changes)
	}
	if err != nil && !errors.Is(err, ErrNoSandbox) {
		s.engine.config.Log.WarnContext(ctx, "what a sandbox wrote in the background could not be saved", "sandbox", s.id, "error", err)
	}
}

// commitSaved stores changes that belong to no result, with an entry of their own.
func (s *sandbox) commitSaved(ctx context.Context, out *sink) error {
	if len(out.changes) == 0 {
		return nil
	}
	made := out.newBlobs()
	err := cmp.Or(out.err, s.blobs.Sync(made...))
	s.mu.Lock()
	defer s.mu.Unlock()
	if err = cmp.Or(err, s.settle(ctx)); err != nil {
		s.blobs.Remove(made...)
		return err
	}
	n := newEntry(receipt.KindSavedFiles, s.requested())
	s.noteFilesBefore(&n.Requested)
	m := s.merge(func(*workspace.Edit) {}, out.changes, true)
	entries := make([]File, len(m.files))
	for i, file := range m.files {
		entries[i] = file.Entry
	}
	n.Observed.Files, n.Observed.Removed, n.Observed.NotKept = signedFiles(entries), m.listRemoved(), m.listNotKept()
	if err := s.appendEdit(ctx, n, s.record.Progress, m.edit, made); err != nil {
		return err
	}
	m.settleCopy()
	for _, file := range entries {
		s.unlisted[file.Path] = file.SHA256
	}
	s.unnamed = append(s.unnamed, m.notKept[:min(len(m.notKept), maxNotKept-len(s.unnamed))]...)
	return nil
}

// listSaved adds to a call's outputs what was saved since the last call, as
// some clients learn of files only from results. It needs mu.
func (s *sandbox) listSaved(m *merge) {
	for path, digest := range s.unlisted {
		if file, found := s.files.Get(path); found && file.SHA256 == digest && !m.written[path] {
			m.files = append(m.files, &change{Change: workspace.Change{Entry: file}})
		}
	}
	m.notKept = append(m.notKept, s.unnamed...)
}

// askAgain has the box send changes that could not be stored with its next ones.
func (s *sandbox) askAgain(ctx context.Context, changes []*change) {
	var forgotten []workspace.Change
	s.mu.Lock()
	for _, c := range changes {
		entries := []File{{Path: c.Path}}
		if c.Op == workspace.Remove {
			entries = s.files.Tree(c.Path)
		}
		for _, entry := range entries {
			if !workspace.IsRoot(entry.Path) {
				forgotten = append(forgotten, workspace.Change{Op: workspace.Forget, Entry: File{Path: entry.Path, Kind: entry.Kind}})
			}
		}
	}
	s.mu.Unlock()
	if err := s.seat.sandbox.Write(ctx, forgotten, nil); err != nil {
		s.unseat(box.ErrFailed)
	}
}
