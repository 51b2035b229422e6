package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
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
	// A new copy of the workspace is rid of what a guest filled the last one with unseen.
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

	s.mu.Lock()
	x.asked.Workspace = s.files.Digest()
	n := x.newEntry(s.seat)
	n.Observed.Fresh = s.settings.State == client.StateFiles && s.record.Sequence == 0
	err := fitInputs(s.files, x.inputs, x.asked.Limits.WorkspaceMiB)
	var steps []syncStep
	if err == nil {
		steps = s.planSync()
	}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}

	if err = s.sync(ctx, steps); err == nil {
		err = x.storeInputs()
	}
	if err == nil {
		err = x.putInputs(ctx, s.seat)
	}
	if err != nil {
		x.abandon(err, nil)
		x.stored = nil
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

// storeInputs keeps the call's files as blobs, which the commit will name.
func (x *execution) storeInputs() error {
	for _, in := range x.inputs {
		blob := x.sandbox.blobs.Create()
		_, err := blob.Write(in.content)
		err = cmp.Or(err, blob.Close())
		x.stored = append(x.stored, blob.Entry(in.Path))
		if err != nil {
			return err
		}
	}
	return nil
}

func (x *execution) newBlobs() (names []string) {
	for _, in := range x.stored {
		names = append(names, in.Blob)
	}
	for _, c := range x.sink.changes {
		names = append(names, c.Blob)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func (x *execution) syncBlobs() error { return x.sandbox.blobs.Sync(x.newBlobs()...) }

// commit stores the receipt, the workspace's changes and the chain's head together.
func (x *execution) commit(ctx context.Context, n *entry, outcome box.Outcome) (*client.Result, error) {
	s := x.sandbox
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(ctx); err != nil {
		return nil, err
	}
	edit := s.files.Edit()
	files, removed := x.apply(edit)
	n.Observed.Removed = removed

	next := s.record.Progress
	lost := next.Lost
	if s.settings.State == client.StateMemory {
		died := outcome.StateLost && !outcome.RolledBack
		if died {
			next.Generation++
		}
		lost, next.Live, next.Lost = lost || died, !died, x.call.Gentle && (lost || died)
	}
	result := x.conclude(n, outcome, files, next.Generation, lost)
	if err := s.appendEdit(ctx, n, next, edit, x.newBlobs()); err != nil {
		x.handedOver = true
		return nil, err
	}
	result.Receipt = n.envelope
	return result, nil
}

// apply puts the call's files and then the guest's changes into the manifest,
// and returns the files that differ from what the guest was given, and the
// paths that it took out of the manifest.
func (x *execution) apply(edit *workspace.Edit) (files []*change, removed []string) {
	s, now := x.sandbox, time.Now()
	for _, in := range x.stored {
		in.ModTime = now
		edit.Put(in)
	}
	slices.Sort(x.sink.removed)
	for _, path := range slices.Backward(x.sink.removed) {
		// It may have been past the bounds, or an upload may just have put something in it.
		if _, kept := s.files.Get(path); kept && !s.files.HasChildren(path) {
			edit.Remove(path)
			removed = append(removed, path)
		}
	}
	slices.Reverse(removed)
	put := func(c *change) {
		old, existed := s.files.Get(c.Path)
		if existed && old.Folder == c.Folder && old.SHA256 == c.SHA256 && old.Executable == c.Executable {
			return
		}
		c.ModTime = now
		if edit.Put(c.Entry); !c.Folder {
			files = append(files, c)
		}
	}
	// Sparse files and hard links take more room here than in the box. What
	// does not grow goes first, so that only a real excess is left out.
	var growing []*change
	for _, c := range x.sink.changes {
		if old, existed := s.files.Get(c.Path); existed && c.Size <= old.Size {
			put(c)
		} else {
			growing = append(growing, c)
		}
	}
	for _, c := range growing {
		_, existed := s.files.Get(c.Path)
		if c.Size <= s.roomFor(c.Path) && (existed || s.files.Len() < channel.MaxEntries) {
			put(c)
		} else {
			x.sink.cut++
		}
	}
	return files, removed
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
	for _, in := range x.inputs {
		s.soil(in.Path)
	}
	for _, c := range x.sink.changes {
		s.soil(c.Path)
	}
	for _, path := range x.sink.removed {
		s.soil(path)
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

// fitInputs refuses files that a workspace has no place for. It changes nothing.
func fitInputs(files *workspace.Manifest, inputs []input, limitMiB int64) error {
	if len(inputs) == 0 {
		return checkFootprint(files, limitMiB)
	}
	edit := files.Edit()
	defer edit.Undo()
	for _, in := range inputs {
		if err := checkFileFits(files, in.Path); err != nil {
			return err
		}
		edit.Put(workspace.Entry{Path: in.Path, Size: in.Size, SHA256: in.SHA256})
		if err := checkEntries(files); err != nil {
			return err
		}
	}
	return checkFootprint(files, limitMiB)
}
