package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// markAfter is how long a cell runs before the store is told. If the server
// dies sooner, the chain still shows the loss of all that the cell did.
const markAfter = 20 * time.Millisecond

// runKept runs a call in a sandbox whose turn it holds.
func (x *execution) runKept(ctx context.Context) (*client.Result, error) {
	s := x.sandbox
	defer func() { s.spare.Store(s.seat != nil && !s.live()) }()
	n, err := x.stage(ctx)
	// Retry once in a new copy: a background process may have filled the old one.
	if errors.Is(err, errDiedEarly) || errors.Is(err, box.ErrNoSpace) && s.seat == nil {
		n, err = x.stage(ctx)
	}
	if err != nil {
		return nil, err
	}
	seat := s.seat
	if x.feed == nil && s.live() {
		defer time.AfterFunc(markAfter, func() { _ = x.mark(ctx) }).Stop()
	} else if err := x.mark(ctx); err != nil {
		x.abandon(err, nil)
		return nil, err
	}
	x.start()
	s.started(x)

	outcome, err := x.exec(ctx, seat, s.live())
	if errors.Is(err, box.ErrStateLost) {
		if err = x.restart(ctx); err == nil {
			outcome, err = x.exec(ctx, seat, false)
		}
	}
	if err != nil {
		return nil, x.fail(ctx, n, err, nil)
	}
	if err := cmp.Or(x.fault(ctx, &outcome), x.syncBlobs()); err != nil {
		if errors.Is(err, ErrDraining) && !s.shared() {
			// Among these is all that was written in the background, and the box is about to go.
			_ = s.commitSaved(ctx, &x.sink)
			x.sink = sink{}
		}
		return nil, x.fail(ctx, n, err, &outcome)
	}
	result, err := x.commit(ctx, n, outcome)
	if err != nil {
		return nil, x.fail(ctx, n, err, &outcome)
	}
	// A guest can take a box of its own down with it, or leave it short of memory.
	if seat.host.dead() || outcome.Stop == box.StopMemory && x.engine.pool.shape.Capacity == 1 && !s.live() {
		s.unseat(box.ErrFailed)
	}
	return result, nil
}

// stage makes the box ready for the call: a seat, the workspace as the manifest
// has it, and the call's own files.
func (x *execution) stage(ctx context.Context) (*entry, error) {
	s := x.sandbox
	if err := s.checkSeat(ctx); err != nil {
		return nil, err
	}
	if err := x.checkGeneration(); err != nil {
		return nil, err
	}
	if err := s.takeSeat(ctx); err != nil {
		return nil, err
	}

	if x.guest.Cwd != "" {
		s.save(ctx, false) // a process may have made the folder
	}
	if s.seat == nil {
		return nil, diedEarly(box.ErrDead)
	}

	s.mu.Lock()
	s.noteFilesBefore(&x.asked)
	n := x.newEntry(s.seat)
	n.Observed.Fresh = s.settings.State == client.StateFiles && s.record.Sequence == 0
	// The box is sent the manifest as it would be with the call's files.
	edit := s.files.Edit()
	x.placed = time.Now().UTC()
	err := x.tryInputs(edit)
	var changes []workspace.Change
	if err == nil {
		x.staged = edit.Delta()
		s.markDelta(x.staged)
		changes = s.planSync()
	}
	edit.Undo()
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}

	if err = s.sync(ctx, changes, x.openInput(s.openChecked)); err == nil {
		err = x.storeInputs()
	}
	if err != nil {
		x.abandon(err, nil)
		return nil, diedEarly(err)
	}
	return n, nil
}

func (x *execution) checkGeneration() error {
	want := x.call.Request.IfGeneration
	if want == nil {
		return nil
	}
	s := x.sandbox
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := s.record.Generation; now != *want {
		return conflict(nil, "the sandbox's generation is %d, not %d, so nothing was run", now, *want)
	}
	return nil
}

// restart declares that the interpreter had died before the call.
func (x *execution) restart(ctx context.Context) error {
	s := x.sandbox
	s.mu.Lock()
	s.loseVariables(lostInterpreter)
	err := s.settle(ctx)
	s.mu.Unlock()
	return cmp.Or(err, x.checkGeneration())
}

func (x *execution) newBlobs() []string { return slices.Concat(x.sink.newBlobs(), x.inputBlobs) }

func (x *execution) syncBlobs() error { return x.sandbox.blobs.Sync(x.newBlobs()...) }

// commit stores the receipt, the workspace's changes and the chain's head together.
func (x *execution) commit(ctx context.Context, n *entry, outcome box.Outcome) (*client.Result, error) {
	s := x.sandbox
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(ctx); err != nil {
		return nil, err
	}
	var replaced []string
	m := s.merge(func(edit *workspace.Edit) { replaced = placeInputs(edit, x.inputs, x.placed) }, x.sink.changes, false)
	for _, link := range replaced {
		m.skip(link, workspace.ReasonReplaced)
	}
	s.listSaved(m)
	m.inline(x.sink.inlineRoom)
	n.Observed.Removed = m.listRemoved()

	next := s.record.Progress
	lost := next.Lost
	if s.settings.State == client.StateMemory {
		died := outcome.StateLost && !outcome.RolledBack
		if died {
			next.Generation++
		}
		lost, next.Live, next.Lost = lost || died, !died, x.call.Gentle && (lost || died)
	}
	result := x.conclude(n, outcome, &m.outputs, next.Generation, lost)
	if err := s.appendEdit(ctx, n, next, m.edit, x.newBlobs()); err != nil {
		x.handedOver = true
		return nil, err
	}
	m.settleCopy()
	clear(s.unlisted)
	s.unnamed, s.savedAt, result.Receipt = nil, time.Now(), n.envelope
	return result, nil
}

// abandon undoes in the box what a call without a result did to the workspace.
// It keeps the interpreter if the box is sound and the outcome says that it lives.
func (x *execution) abandon(cause error, outcome *box.Outcome) {
	s := x.sandbox
	if !x.handedOver {
		s.blobs.Remove(x.newBlobs()...)
	}
	broken := errors.Is(cause, box.ErrDead) || errors.Is(cause, box.ErrFailed) || errors.Is(cause, box.ErrViolation)
	if broken || s.settings.State == client.StateFiles || outcome == nil && !s.live() ||
		outcome != nil && outcome.StateLost && !outcome.RolledBack {
		s.unseat(cause)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markDelta(x.staged)
	for _, c := range x.sink.changes {
		if c.Op == workspace.Skip {
			continue
		}
		s.markStale(c.Path)
		if old, _ := s.files.Get(c.Path); old.Kind == workspace.Folder && (c.Op != workspace.Put || c.Kind != workspace.Folder) {
			s.markDelta(workspace.Delta{Put: s.files.Tree(c.Path)})
		}
	}
	s.record.Live = true
}

// fail puts a call that started and has no result into the chain: now if the
// store allows, and otherwise before anything else is.
func (x *execution) fail(ctx context.Context, n *entry, cause error, outcome *box.Outcome) error {
	s, failure := x.sandbox, x.failure(n, cause)
	s.mu.Lock()
	s.owed = append(s.owed, failure)
	s.mu.Unlock()
	x.abandon(cause, outcome)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settle(ctx) != nil {
		return cause
	}
	return withReceipt(explain(cause), failure)
}
