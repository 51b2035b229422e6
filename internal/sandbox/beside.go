package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file lets files move and processes start while a memory sandbox's cell
// runs. The cell lends its turn meanwhile. The box does what a borrower asks
// before it sends the cell's own changes, and the cell commits only once it has
// the turn back. So the manifest takes changes in the order in which the box sent them.

// visit runs f with the turn, its own or a borrowed one.
func (s *Sandbox) visit(ctx context.Context, f func() error) error {
	for {
		if err := s.Turn.Borrow(ctx, f); !errors.Is(err, box.ErrCallEnded) {
			return err
		}
		time.Sleep(time.Millisecond) // the cell is about to take its turn back
	}
}

// execLending is exec, with the turn lent from when the call is on its way.
func (k *keptRun) execLending(ctx context.Context, call guest.Call, out Output) (box.Outcome, error) {
	s, reclaim := k.s, func() {}
	how := box.Call{Limits: k.limits, KeepState: s.is(live), Dialogue: k.Dialogue}
	if !s.shared() {
		how.Sent = func() {
			s.cell.Store(k)
			k.lease.SetBeside(true)
			reclaim = s.Turn.Lend()
		}
	}
	s.permit(k.Job)
	outcome, err := k.exec(ctx, call, how, out)
	reclaim()
	k.takeContacts(s.gateway.Load())
	s.cell.Store(nil)
	k.lease.SetBeside(false)
	if k.lease.Dead() {
		return outcome, err
	}
	if len(k.unstored) > 0 && k.spoiled == nil {
		k.spoiled, k.unstored = s.forget(context.WithoutCancel(ctx), k.unstored), nil
	}
	return outcome, cmp.Or(k.spoiled, err)
}

// commitInputs stores a running cell's input files ahead of its end, so that what it does to them can be saved.
func (k *keptRun) commitInputs(ctx context.Context) error {
	s := k.s
	if k.staged.Len() == 0 {
		return nil
	}
	if err := s.blobs.Sync(k.inputBlobs...); err != nil {
		return err
	}
	return s.locked(func() error {
		if err := s.flush(ctx); err != nil {
			return err
		}
		n := ledger.NewEntry(receipt.KindSavedFiles, s.requested())
		s.noteFilesBefore(&n.Requested)
		edit, inputs := s.files.Edit(), k.unplacedInputs()
		replaced := placeInputs(edit, inputs, k.placed)
		for _, in := range inputs {
			n.Observed.Files = append(n.Observed.Files, signedFiles([]workspace.Entry{in.Entry})...)
		}
		if err := s.appendEdit(ctx, n, s.chain.Progress, edit, nil); err != nil {
			return err
		}
		s.freed = append(s.freed, slices.DeleteFunc(edit.Unnamed(k.inputBlobs), func(blob string) bool { return !slices.Contains(k.inputBlobs, blob) })...)
		s.unplaced, k.inputBlobs, k.staged, k.replaced = nil, nil, workspace.Delta{}, replaced
		return nil
	})
}

// unplacedInputs needs mu.
func (k *keptRun) unplacedInputs() []Input {
	return slices.DeleteFunc(slices.Clone(k.Inputs), func(in Input) bool { return !k.s.unplaced[in.Path] })
}

// dropOvertakenInputs follows an upload, which is newer than a running cell's input files. It needs mu.
func (s *Sandbox) dropOvertakenInputs() {
	for path := range s.unplaced {
		if !s.overtaken(path) {
			continue
		}
		if delete(s.unplaced, path); s.displaced(workspace.Entry{Path: path}) && len(s.unnamed) < maxNotKept {
			s.unnamed = append(s.unnamed, client.NotKept{Path: workspace.Text(path), Reason: workspace.ReasonReplaced})
		}
	}
}

// overtaken reports whether the box is yet to be given a change at a path, or one that takes away a folder above it. It needs mu.
func (s *Sandbox) overtaken(path string) bool {
	for above := workspace.Parent(path); above != "" && len(s.stale) > 0; above = workspace.Parent(above) {
		if folder, _ := s.files.Get(above); folder.Kind != workspace.Folder && s.isStale(above) {
			return true
		}
	}
	return s.isStale(path)
}

// displaced reports whether the manifest has a file where an entry needs a folder, or the reverse. It needs mu.
func (s *Sandbox) displaced(entry workspace.Entry) bool {
	_, blocked := s.files.Blocker(entry.Path)
	there, found := s.files.Get(entry.Path)
	return blocked || found && (there.Kind == workspace.Folder) != (entry.Kind == workspace.Folder)
}
