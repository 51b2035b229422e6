package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file saves what threads and processes write between calls, or beside one.

// saveEvery bounds what is lost with a box when nobody calls or reads.
const saveEvery = 30 * time.Second

// exchange saves what the sandbox's code has written, and shows it what was uploaded.
// It waits for no cell. If it fails the files are only older.
func (s *Sandbox) exchange(ctx context.Context) {
	if s.is(live) || s.cell.Load() != nil {
		_ = s.visit(ctx, func() error { return s.exchangeNow(ctx) })
	}
}

// exchangeNow needs the turn.
func (s *Sandbox) exchangeNow(ctx context.Context) (err error) {
	ctx = context.WithoutCancel(ctx)
	if k := s.cell.Load(); k != nil {
		s.savedAt, s.writesStay = time.Now(), true
		if err = k.commitInputs(ctx); err == nil {
			err = s.collect(ctx, false)
		}
	} else if s.save(ctx, false); !s.is(live) {
		return nil
	}
	if err == nil {
		err = s.push(ctx, nil) // the next call tries again, and tells
	}
	return err
}

// exchangeIfDue does one if the last was long ago, or an upload waits for code that is running. It needs the turn.
func (s *Sandbox) exchangeIfDue(ctx context.Context) error {
	s.mu.Lock()
	processes, cell, uploaded := s.running.Load() > 0, s.cell.Load() != nil, len(s.stale) > 0
	s.mu.Unlock()
	// A cell by itself is saved at its end, with its result.
	late := time.Since(s.savedAt) >= min(saveEvery, s.registry.Sizes.Idle) && (processes || !cell)
	if late || uploaded && (processes || cell) {
		return s.exchangeNow(ctx)
	}
	return nil
}

// save needs the turn. With last it ends the sandbox's processes first.
func (s *Sandbox) save(ctx context.Context, last bool) {
	if s.savedAt = time.Now(); s.is(live) && !s.lease.Dead() {
		_ = s.collect(ctx, last) // it has logged that
	}
}

// collect is save, in any copy.
func (s *Sandbox) collect(ctx context.Context, last bool) error {
	ctx = context.WithoutCancel(ctx)
	out := new(s.newChanges())
	err := s.lease.Save(ctx, last, out)
	if errors.Is(err, box.ErrCallEnded) {
		return err
	} else if err != nil {
		out.drop()
		s.dropCopy(err)
	} else if err = s.commitSaved(ctx, out); err != nil && !last {
		s.askAgain(ctx, out.all)
	}
	if err != nil && !errors.Is(err, problem.ErrNoSandbox) {
		s.registry.Log.WarnContext(ctx, "what a sandbox wrote in the background could not be saved", "sandbox", s.ID, "error", err)
	}
	return err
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

// askAgain takes changes that could not be stored, and has the box send them again with its next ones.
func (s *Sandbox) askAgain(ctx context.Context, unstored []*change) {
	if err := s.forget(ctx, unstored); errors.Is(err, box.ErrCallEnded) {
		k := s.cell.Load() // it asks once it has its turn back
		k.unstored = append(k.unstored, unstored...)
	} else if err != nil {
		s.dropCopy(box.ErrFailed)
	}
}

// forget has the box forget that it has sent some changes.
func (s *Sandbox) forget(ctx context.Context, unstored []*change) error {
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
		return fmt.Errorf("%w: %w", box.ErrFailed, err)
	}
	return nil
}
