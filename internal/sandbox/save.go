package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file saves what threads and processes write between calls.

// saveEvery bounds what is lost with a box when nobody calls or reads.
const saveEvery = 30 * time.Second

// exchangeIfIdle is exchange unless a cell is under way, whose end does the same.
// It waits for any other holder of the turn. If it fails the files are only older.
func (s *Sandbox) exchangeIfIdle(ctx context.Context) {
	for s.is(live) && !s.hasCell() && ctx.Err() == nil {
		// A cell may take the turn first, so the wait is in short spells.
		spell, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		err := s.Turn.Take(spell)
		if cancel(); err == nil {
			s.exchange(ctx)
			s.Turn.Release()
			return
		}
	}
}

func (s *Sandbox) hasCell() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(slices.Collect(maps.Values(s.calls)), true)
}

// exchange saves what the sandbox's processes have written, and shows them what was uploaded. It needs the turn.
func (s *Sandbox) exchange(ctx context.Context) {
	if s.save(ctx, false); s.is(live) {
		_ = s.push(context.WithoutCancel(ctx), nil) // the next call tries again, and tells
	}
}

// uploadsWait reports whether processes are running that have yet to see an upload.
func (s *Sandbox) uploadsWait() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.processes) > 0 && len(s.stale) > 0
}

// save needs the turn. With last it ends the sandbox's processes first.
func (s *Sandbox) save(ctx context.Context, last bool) {
	if s.savedAt = time.Now(); s.is(live) && !s.lease.Dead() {
		s.collect(ctx, last)
	}
}

// collect is save, in any copy.
func (s *Sandbox) collect(ctx context.Context, last bool) {
	ctx = context.WithoutCancel(ctx)
	out := new(s.newChanges())
	err := s.lease.Save(ctx, last, out)
	if err != nil {
		out.drop()
		s.dropCopy(err)
	} else if err = s.commitSaved(ctx, out); err != nil && !last {
		s.askAgain(ctx, out.all)
	}
	if err != nil && !errors.Is(err, problem.ErrNoSandbox) {
		s.registry.Log.WarnContext(ctx, "what a sandbox wrote in the background could not be saved", "sandbox", s.ID, "error", err)
	}
}

// commitSaved stores changes that belong to no result, with an entry of their own.
func (s *Sandbox) commitSaved(ctx context.Context, out *changes) error {
	if len(out.all) == 0 {
		return nil
	}
	made := out.newBlobs()
	err := cmp.Or(out.err, s.blobs.Sync(made...))
	s.mu.Lock()
	defer s.mu.Unlock()
	if err = cmp.Or(err, s.flush(ctx)); err != nil {
		s.blobs.Remove(made...)
		return err
	}
	n := ledger.NewEntry(receipt.KindSavedFiles, s.requested())
	s.noteFilesBefore(&n.Requested)
	m := s.merge(func(*workspace.Edit) {}, out.all, true)
	entries := make([]workspace.Entry, len(m.files))
	for i, file := range m.files {
		entries[i] = file.Entry
	}
	n.Observed.Files, n.Observed.Removed, n.Observed.NotKept = signedFiles(entries), m.listRemoved(), m.listNotKept()
	if err := s.appendEdit(ctx, n, s.chain.Progress, m.edit, made); err != nil {
		return err
	}
	m.settleCopy()
	for _, file := range entries {
		s.unlisted[file.Path] = file.SHA256
	}
	if len(s.unlisted) > 2*s.files.Usage().Entries { // where no cell runs, nothing else clears it
		maps.DeleteFunc(s.unlisted, func(path, _ string) bool { _, found := s.files.Get(path); return !found })
	}
	s.unnamed = append(s.unnamed, m.notKept[:min(len(m.notKept), maxNotKept-len(s.unnamed))]...)
	return nil
}

// listSaved adds to a call's outputs what was saved since the last call, as
// some clients learn of files only from results. It needs mu.
func (s *Sandbox) listSaved(m *merge) {
	for path, digest := range s.unlisted {
		if file, found := s.files.Get(path); found && file.SHA256 == digest && !m.written[path] {
			m.files = append(m.files, &change{Change: workspace.Change{Entry: file}})
		}
	}
	m.notKept = append(m.notKept, s.unnamed...)
}

// askAgain has the box send changes that could not be stored with its next ones.
func (s *Sandbox) askAgain(ctx context.Context, unstored []*change) {
	var forgotten []workspace.Change
	s.mu.Lock()
	for _, c := range unstored {
		entries := []workspace.Entry{{Path: c.Path}}
		if c.Op == workspace.Remove {
			entries = s.files.Tree(c.Path)
		}
		for _, entry := range entries {
			if !workspace.IsRoot(entry.Path) {
				forgotten = append(forgotten, workspace.Change{Op: workspace.Forget, Entry: workspace.Entry{Path: entry.Path, Kind: entry.Kind}})
			}
		}
	}
	s.mu.Unlock()
	if err := s.lease.Write(ctx, forgotten, nil); err != nil {
		s.dropCopy(box.ErrFailed)
	}
}
