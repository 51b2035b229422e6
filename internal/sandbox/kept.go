package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// markAfter is how long a cell runs before the store is told. If the server
// dies sooner, the chain still shows the loss of all that the cell did.
const markAfter = 20 * time.Millisecond

// A keptRun is a call in a kept sandbox.
type keptRun struct {
	run
	s          *Sandbox
	placed     time.Time       // when the inputs were written
	staged     workspace.Delta // what they changed in the box
	inputBlobs []string
}

// Begin readies the sandbox for a job. The caller holds its turn until the Run is over.
func (s *Sandbox) Begin(ctx context.Context, job *Job) (Run, error) {
	k := &keptRun{run: run{Job: job, registry: s.registry}, s: s}
	k.changes.batch.Blobs = s.blobs
	err := k.stage(ctx)
	// Retry once in a new copy: a background process may have filled the old one.
	if errors.Is(err, errDiedEarly) || errors.Is(err, box.ErrNoSpace) && s.lease == nil {
		err = k.stage(ctx)
	}
	if err == nil && (job.Streamed || !s.is(live)) {
		if err = k.mark(ctx, s.registry.MaxTTL); err != nil {
			k.abandon(ctx, err)
		}
	}
	return k, err
}

// stage gives a box the files as the manifest has them, and the call's own.
func (k *keptRun) stage(ctx context.Context) error {
	s := k.s
	if k.Cwd != "" {
		s.save(ctx, false) // a process may have made the folder
	}
	if err := s.checkCopy(ctx); err != nil {
		return err
	}
	if err := k.checkGeneration(); err != nil {
		return err
	}
	if err := s.makeCopy(ctx); err != nil {
		return err
	}

	s.mu.Lock()
	s.noteFilesBefore(&k.Asked)
	k.begin(s.lease)
	k.entry.Observed.Fresh = s.shared() && s.chain.Sequence == 0
	edit := s.files.Edit()
	k.placed = time.Now().UTC()
	err := k.tryInputs(edit, k.placed)
	var changes []workspace.Change
	if err == nil {
		k.staged = edit.Delta()
		s.markDelta(k.staged)
		changes = s.planSync()
	}
	edit.Undo()
	s.mu.Unlock()
	if err != nil {
		return err
	}

	if err = s.sync(ctx, changes, k.openInput(s.openChecked)); err == nil {
		k.inputBlobs, err = k.storeInputs(s.blobs)
	}
	if err != nil {
		k.abandon(ctx, err)
	}
	return diedEarly(err)
}

func (k *keptRun) checkGeneration() error {
	if k.IfGeneration == nil {
		return nil
	}
	return k.s.locked(func() error {
		if now := k.s.chain.Generation; now != *k.IfGeneration {
			return problem.Conflict(nil, "the sandbox's generation is %d, not %d, so nothing was run", now, *k.IfGeneration)
		}
		return nil
	})
}

func (k *keptRun) Exec(ctx context.Context, payload []byte, out Output) (outcome box.Outcome, err error) {
	s := k.s
	defer k.finish()
	if k.entry.With.Finished == "" {
		defer time.AfterFunc(markAfter, func() { _ = k.mark(ctx, s.registry.MaxTTL) }).Stop()
	}
	outcome, err = k.exec(ctx, payload, out, s.is(live))
	if errors.Is(err, box.ErrStateLost) { // it had died before the call
		if err = cmp.Or(s.loseInterpreter(ctx), k.checkGeneration()); err == nil {
			outcome, err = k.exec(ctx, payload, out, false)
		}
	}
	if errors.Is(err, problem.ErrDraining) && k.outcome != nil && !s.shared() {
		// Among these is all that was written in the background, and the box is about to go.
		_ = s.commitSaved(ctx, &k.changes)
		k.changes = changes{}
	}
	if err != nil {
		return outcome, err
	}
	return outcome, s.blobs.Sync(k.newBlobs()...)
}

func (k *keptRun) newBlobs() []string { return slices.Concat(k.changes.newBlobs(), k.inputBlobs) }

// died reports whether the call ended a memory sandbox's interpreter for good.
func (k *keptRun) died() bool { return k.outcome.StateLost && !k.outcome.RolledBack }

// Commit stores the receipt, the changes to files and the chain's head together.
func (k *keptRun) Commit(ctx context.Context, conclude func(*ledger.Entry, *Outputs)) (receipt.Envelope, error) {
	s := k.s
	if err := s.locked(func() error { return k.commit(ctx, conclude) }); err != nil {
		return receipt.Envelope{}, err
	}
	// A guest can take a box of its own down with it, or leave it short of memory.
	if k.lease.Dead() || k.outcome.Stop == box.StopMemory && s.registry.Pool.BoxForEach() && !s.is(live) {
		s.dropCopy(box.ErrFailed)
	}
	return k.entry.Envelope, nil
}

func (k *keptRun) commit(ctx context.Context, conclude func(*ledger.Entry, *Outputs)) error {
	s := k.s
	if err := s.flush(ctx); err != nil {
		return err
	}
	var replaced []string
	m := s.merge(func(edit *workspace.Edit) { replaced = placeInputs(edit, k.Inputs, k.placed) }, k.changes.all, false)
	for _, link := range replaced {
		m.skip(link, workspace.ReasonReplaced)
	}
	s.listSaved(m)
	m.inline(k.changes.inlineRoom)

	next := s.chain.Progress
	m.stateLost, m.interrupted, next.Lost = next.Lost, k.changes.interrupted, false
	if !s.shared() {
		if next.Live = !k.died(); k.died() {
			next.Generation, m.stateLost = next.Generation+1, true
		}
	}
	m.generation, k.entry.Observed.Removed = next.Generation, m.listRemoved()
	conclude(k.entry, &m.Outputs)

	made := k.newBlobs()
	k.changes.batch, k.inputBlobs = workspace.Batch{}, nil // appendEdit sees to them now
	if err := s.appendEdit(ctx, k.entry, next, m.edit, made); err != nil {
		return err
	}
	if s.on(interpreterLost); next.Live {
		s.on(interpreterStarted)
	}
	m.settleCopy()
	clear(s.unlisted)
	s.unnamed, s.savedAt = nil, time.Now()
	return nil
}

// abandon undoes in the box what a call without a result did to the files. It
// keeps the interpreter if the box is sound and the outcome says that it lives.
func (k *keptRun) abandon(ctx context.Context, cause error) {
	s := k.s
	s.blobs.Remove(k.newBlobs()...)
	if isBroken(cause) || s.shared() || k.outcome == nil && !s.is(live) || k.outcome != nil && k.died() {
		s.dropCopy(cause)
		return
	}
	undone := k.changes.all
	if s.ranProcess {
		// A process's writes cannot be told from the call's, so all stay, and are saved later.
		if s.askAgain(context.WithoutCancel(ctx), undone); s.lease == nil {
			return
		}
		undone = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markDelta(k.staged)
	for _, c := range undone {
		if c.Op == workspace.Skip {
			continue
		}
		s.markStale(c.Path)
		if old, _ := s.files.Get(c.Path); old.Kind == workspace.Folder && (c.Op != workspace.Put || c.Kind != workspace.Folder) {
			s.markDelta(workspace.Delta{Put: s.files.Tree(c.Path)})
		}
	}
	s.noteInterpreter()
}

// Fail puts the failure into the chain: now if the store allows, and otherwise before anything else is.
func (k *keptRun) Fail(ctx context.Context, cause error) error {
	s, failure := k.s, k.entry.Failure(cause)
	s.mu.Lock()
	s.chain.Defer(failure)
	s.mu.Unlock()
	k.abandon(ctx, cause)
	if s.locked(func() error { return s.flush(ctx) }) != nil {
		return cause
	}
	return failure.Attach(cause)
}
