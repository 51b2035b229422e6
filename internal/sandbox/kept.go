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
	"github.com/sealbox-dev/sealbox/internal/memory"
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
	replaced   []string        // the links that gave way to them
	inputBlobs []string
	limits     client.Limits // those asked for, less the room that saved variables have

	// Requests that borrowed its turn leave these for it, as they cannot act while it runs.
	spoiled  error     // why the copy must be dropped
	unstored []*change // see askAgain

	// What came of a keeper's work.
	variables *workspace.Variables
	unsaved   error
	lost      []guest.Lost
}

// Begin readies the sandbox for a job. The caller holds its turn until the Run is over.
func (s *Sandbox) Begin(ctx context.Context, job *Job) (Run, error) {
	k := &keptRun{run: run{Job: job, registry: s.registry, changes: s.newChanges()}, s: s}
	wasLive := s.is(live)
	err := k.stage(ctx)
	// Retry once in a new copy: a background process may have filled the old one.
	if errors.Is(err, errDiedEarly) || errors.Is(err, box.ErrNoSpace) && s.lease == nil {
		err = k.stage(ctx)
	}
	if err == nil && (job.Streamed || !wasLive || !s.is(live)) {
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
	if err := cmp.Or(s.ready(ctx), k.checkGeneration(), k.checkSharedLimits()); err != nil {
		return diedEarly(err)
	}

	s.mu.Lock()
	s.noteFilesBefore(&k.Asked)
	k.begin(s.lease)
	k.entry.Observed.Fresh = s.shared() && s.chain.Sequence == 0
	edit := s.files.Edit()
	k.placed = time.Now().UTC()
	err := k.tryInputs(edit, k.placed)
	if err == nil && len(k.Inputs) > 0 {
		err = s.checkRoom()
	}
	var changes []workspace.Change
	if err == nil {
		k.shareRoom()
		k.staged, s.unplaced = edit.Delta(), map[string]bool{}
		for _, in := range k.Inputs {
			s.unplaced[in.Path] = true
		}
		s.markDelta(k.staged)
		changes = s.planSync()
	}
	edit.Undo()
	s.mu.Unlock()
	if err != nil {
		return err
	}

	if err = s.sync(ctx, changes, k.openInput(s.openChecked)); err == nil {
		k.inputBlobs, err = k.storeInputs(s)
	}
	if err != nil {
		k.abandon(ctx, err)
	}
	return diedEarly(err)
}

// shareRoom divides the workspace's limit between files and saved variables. It needs mu.
func (k *keptRun) shareRoom() {
	s := k.s
	k.limits = k.Asked.Limits
	const mib = 1 << 20
	left := max(s.roomForFiles().Bytes, s.files.Usage().Bytes, 1)
	k.limits.WorkspaceMiB = min(k.limits.WorkspaceMiB, (left+mib-1)/mib)
	if k.Saves {
		k.keeper = s.newKeeper("", min(max(k.limits.Timeout(), leastSaveTime), mostSaveTime))
	}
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

// checkSharedLimits refuses a call's own lower limits if they would end processes that are within the sandbox's.
func (k *keptRun) checkSharedLimits() error {
	if k.s.running.Load() == 0 {
		return nil
	}
	own, _ := k.s.registry.Limits.ForCall(client.Limits{}, k.s.Limits) // nothing is asked, so nothing is refused
	if asked := k.Asked.Limits; asked.MemoryMiB < own.MemoryMiB || asked.Processes < own.Processes {
		return problem.Conflict(nil, "a call cannot lower limits.memory_mib or limits.processes while processes run, as they share those")
	}
	return nil
}

func (k *keptRun) Exec(ctx context.Context, call guest.Call, out Output) (outcome box.Outcome, err error) {
	s := k.s
	defer k.finish()
	defer func() { s.calledAt = time.Now() }()
	if k.entry.With.Finished == "" {
		defer time.AfterFunc(markAfter, func() { _ = k.mark(ctx, s.registry.MaxTTL) }).Stop()
	}
	if outcome, err = k.execLending(ctx, call, out); errors.Is(err, box.ErrStateLost) { // it had died before the call
		if err = cmp.Or(s.replaceInterpreter(ctx, err), k.checkGeneration()); err == nil {
			outcome, err = k.execLending(ctx, call, out)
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
	if outcome.Stop == box.StopServerMemory {
		s.killed.Store(false) // the result says so
	}
	if k.keeper != nil {
		k.takeLayer(out.Reports().Report().Layer, &outcome)
	}
	return outcome, s.blobs.Sync(k.newBlobs()...)
}

// takeLayer decides what becomes of the layer that a cell has saved.
func (k *keptRun) takeLayer(said *guest.Layer, outcome *box.Outcome) {
	if outcome.Signal != 0 && k.lease.Dead() {
		said = nil // the call's files went with the box
	}
	if k.variables, k.unsaved = k.keeper.saved(said); k.variables == nil {
		k.keeper.discard()
	}
	if said != nil && k.unsaved != nil {
		k.lost = lostAll(said.Keys, "the call's changes to variables were undone: "+k.unsaved.Error())
	}
	if said != nil && outcome.ExitCode != nil && *outcome.ExitCode == 0 {
		outcome.ExitCode = nil // that is how every such cell's process ends
	}
}

func (k *keptRun) newBlobs() []string {
	return slices.Concat(k.changes.newBlobs(), k.inputBlobs, k.keeper.made())
}

// Commit stores the receipt, the changes to files and the chain's head together.
func (k *keptRun) Commit(ctx context.Context, conclude func(*ledger.Entry, *Outputs)) (receipt.Envelope, error) {
	s := k.s
	if err := s.locked(func() error { return k.commit(ctx, conclude) }); err != nil {
		return receipt.Envelope{}, err
	}
	// A guest can take a box of its own down with it, or leave it short of memory.
	if k.lease.Dead() || k.outcome.Stop == box.StopMemory && s.registry.Pool.BoxForEach() && !s.is(live) {
		s.dropCopy(box.ErrFailed)
	} else if k.outcome.Stop == box.StopServerMemory && !s.is(live) {
		s.dropCopy(nil) // its files are memory too
	}
	return k.entry.Envelope, nil
}

func (k *keptRun) commit(ctx context.Context, conclude func(*ledger.Entry, *Outputs)) error {
	s := k.s
	if err := s.flush(ctx); err != nil {
		return err
	}
	var replaced []string
	m := s.merge(func(edit *workspace.Edit) { replaced = placeInputs(edit, k.unplacedInputs(), k.placed) }, k.changes.all, false)
	s.unplaced = nil
	for _, link := range slices.Concat(k.replaced, replaced) {
		m.skip(link, workspace.ReasonReplaced)
	}
	s.listSaved(m)
	m.inline(memory.Of(ctx), k.changes.inlineRoom)

	next := s.chain.Progress
	m.stateLost, m.interrupted, next.Lost = next.Lost, k.changes.interrupted, false
	if !s.shared() {
		if next.Live = !k.died(); k.died() {
			next.Generation, m.stateLost = next.Generation+1, true
		}
		if k.outcome.Stop != box.StopServerMemory && s.restoredInVain(k.died()) {
			k.variables = &workspace.Variables{}
		}
	}
	m.generation, k.entry.Observed.Removed = next.Generation, m.listRemoved()
	m.restored, m.rolledBack, m.lostVariables = s.restored, k.unsaved != nil, slices.Concat(s.untold, k.lost)
	m.inherited, k.entry.With.Variables = k.keeper != nil && k.keeper.inherited(), k.variables
	conclude(k.entry, &m.Outputs)

	made := k.newBlobs()
	k.changes.batch, k.inputBlobs, k.keeper = workspace.Batch{}, nil, nil // appendEdit sees to them now
	if err := s.appendEdit(ctx, k.entry, next, m.edit, made); err != nil {
		return err
	}
	if next.Live {
		s.on(interpreterStarted)
	} else {
		s.noteDeath(!s.shared() && k.outcome.NewInterpreter)
	}
	m.settleCopy()
	clear(s.unlisted)
	s.unnamed, s.untold, s.restored, s.savedAt = nil, nil, false, time.Now()
	return nil
}

// abandon undoes in the box what a call without a result did to the files. It
// keeps the interpreter if the box is sound and the outcome says that it lives.
func (k *keptRun) abandon(ctx context.Context, cause error) {
	s := k.s
	s.blobs.Remove(k.newBlobs()...)
	s.mu.Lock()
	s.unplaced = nil
	s.mu.Unlock()
	if isBroken(cause) || s.shared() || k.outcome == nil && !s.is(live) || k.outcome != nil && k.died() {
		s.dropCopy(cause)
		return
	}
	undone := k.changes.all
	if s.writesStay {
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
