package sandbox

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file saves a memory sandbox's variables, and restores them. All of it needs the sandbox's turn.

const (
	restoreTime = 2 * time.Minute
	// A restore that the machine may have spoilt is tried by so many calls, before the variables are given up.
	restoreTries = 3
)

// timeToMove is added to a task's time. No caller can try it again with a longer
// timeout, so a slow disk or a busy machine must not cost large variables.
func timeToMove(bytes int64) time.Duration { return time.Duration(bytes>>20) * time.Second / 2 }

// A task is a save or a restore that has run.
type task struct {
	run
	report guest.Reader
}

func (*task) Stdout([]byte)            {}
func (*task) Stderr([]byte)            {}
func (t *task) Reports() *guest.Reader { return &t.report }

// runTask returns an error only for what is the server's own doing. The task's changes to files are stored.
func (s *Sandbox) runTask(ctx context.Context, name guest.Task, timeout time.Duration) (*task, error) {
	allowed := limits.Fill(s.Limits, s.registry.Limits.Defaults)
	allowed.TimeoutSeconds, allowed.CPUSeconds = (timeout + saveMargin).Seconds(), 0
	allowed.MemoryMiB *= 2 // for what the runner must remember of each object meanwhile
	t := &task{run: run{lease: s.lease, changes: s.newChanges()}}
	s.mu.Lock()
	t.keeper = s.newKeeper(name, timeout)
	s.mu.Unlock()
	call := guest.Call{Cell: true, Rollback: s.Rollback, CPUs: s.registry.CPUs}
	_, err := t.exec(ctx, call, box.Call{Limits: allowed, KeepState: name == guest.Save}, t)
	if err == nil {
		err = s.commitSaved(ctx, &t.changes)
	} else {
		s.blobs.Remove(t.changes.newBlobs()...)
	}
	switch {
	case isBroken(err) || s.lease.Dead():
		s.dropCopy(cmp.Or(err, box.ErrFailed))
	case err != nil:
		s.askAgain(context.WithoutCancel(ctx), t.changes.all)
	}
	if err != nil || name != guest.Save {
		t.keeper.discard()
	}
	return t, err
}

// captureVariables has a live interpreter save its variables to a blob, which
// nothing names yet. Where the guest is why it could not, the error is a conflict.
func (s *Sandbox) captureVariables(ctx context.Context) (variables workspace.Variables, made []string, err error) {
	if s.unrestored { // the interpreter is empty, and the last save is still the truth
		s.mu.Lock()
		defer s.mu.Unlock()
		return slices.Clone(s.chain.Variables), nil, nil
	}
	// All at once, as at a stop, a tenant's saves would each run out of time.
	places, _ := s.registry.saving.LoadOrStore(s.owner.Tenant, make(chan struct{}, 2*runtime.NumCPU()))
	places.(chan struct{}) <- struct{}{}
	defer func() { <-places.(chan struct{}) }()
	// An interrupt could end the interpreter, so a caller that goes away stops nothing.
	t, err := s.runTask(context.WithoutCancel(ctx), guest.Save, mostSaveTime+timeToMove(s.lease.Footprint().Memory))
	if errors.Is(err, box.ErrStateLost) || err == nil && t.died() {
		_ = s.loseInterpreter(ctx, errors.Is(err, box.ErrNewInterpreter) || err == nil && t.outcome.NewInterpreter) // what is not stored now is deferred
		err = cannotSave(errors.New("the interpreter has died"))
	}
	var saved *workspace.Variables
	if err == nil {
		if saved, err = t.keeper.saved(t.report.Report().Layer); saved == nil {
			err = cannotSave(cmp.Or(err, errUnsaved))
		}
	}
	if err == nil {
		err = s.blobs.Sync(t.keeper.made()...)
	}
	if err != nil {
		t.keeper.discard()
		return nil, nil, err
	}
	return *saved, t.keeper.made(), nil
}

var errCannotSave = errors.New("the sandbox's variables could not be saved")

func cannotSave(why error) error {
	return problem.Conflict(errCannotSave, "%v: %v", errCannotSave, why)
}

// saveVariables stores those of a live interpreter that is about to be frozen or ended, which then loses nothing.
// After a backup's save it goes on, so a crash may still lose what its threads do.
func (s *Sandbox) saveVariables(ctx context.Context, reason string) error {
	variables, made, err := s.captureVariables(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.flush(ctx); err != nil {
		s.blobs.Remove(made...)
		return err
	}
	n, next := ledger.NewEntry(receipt.KindSavedVariables, s.requested()), s.chain.Progress
	n.With.Variables, n.Observed.Reason, next.Live = &variables, reason, reason == savedForBackup
	return s.appendEdit(ctx, n, next, s.files.Edit(), made)
}

// restore starts a memory sandbox's interpreter from its saved variables, if it has those and no interpreter.
func (s *Sandbox) restore(ctx context.Context) error {
	s.mu.Lock()
	saved := s.chain.Variables
	s.mu.Unlock()
	if s.shared() || len(saved) == 0 || s.is(live) && !s.unrestored {
		s.unrestored = false
		return nil
	}
	if !s.is(live) {
		s.gateway.Load().Shut() // the interpreter that died has left it open
	}
	if err := s.push(ctx, nil); err != nil {
		return err
	}
	admitted, err := s.registry.Memory.Admit(ctx, s.owner.Tenant, saved.Size())
	if err != nil {
		return err
	}
	if s.running.Load() > 0 {
		ctx = context.WithoutCancel(ctx) // a restore that is cut short would end those processes
	}
	t, err := s.runTask(ctx, guest.Restore, restoreTime+timeToMove(saved.Size()))
	admitted()
	if err == nil && ctx.Err() == nil {
		err = s.excuse(t.outcome)
	}
	whole := err == nil && t.report.Report().Ended && t.outcome.Stop == box.NotStopped && !t.outcome.StateLost && !t.outcome.RolledBack
	if whole {
		return s.locked(func() error {
			s.noteInterpreter()
			s.restored, s.unrestored = true, false
			return nil
		})
	}
	if s.lease != nil {
		s.endProcesses(lostAtRestore)
		_ = s.collect(ctx, true) // the interpreter may have a part of them, or have yet to read the rest
		s.mu.Lock()
		s.noteDeath(false)
		s.mu.Unlock()
	}
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	// Another try would end the same way, and the sandbox would be of no use.
	err = s.locked(func() error {
		s.forgetVariables(lostAtRestore)
		s.failedRestores = 0
		s.untold = lostAll(saved.Keys(), "restoring the saved variables crashed the interpreter, or passed its limits")
		return s.flush(ctx)
	})
	if err == nil && s.lease == nil {
		err = box.ErrDead // the restore took its box down, and a new one can start without them
	}
	return err
}

// excuse returns the error for a restore that ended in a way that may not happen again, or nil.
func (s *Sandbox) excuse(ended *box.Outcome) error {
	switch {
	case ended.Stop == box.StopServerMemory:
		s.killed.Store(false)
		return problem.Busy("the server ran short of memory as it restored the sandbox's variables: try again shortly")
	case ended.Stop == box.StopTimeout, ended.Stop == box.NotStopped && ended.Signal == int(syscall.SIGKILL):
		if s.failedRestores++; s.failedRestores < restoreTries {
			return problem.Busy("restoring the sandbox's variables was cut short: try again shortly")
		}
	}
	return nil
}

// restoredInVain reports whether so many first cells have died that the saved variables
// must be why. They may take more memory than they did before they were saved.
func (s *Sandbox) restoredInVain(died bool) bool {
	if s.failedRestores++; !s.restored || !died {
		s.failedRestores = 0
	}
	return s.failedRestores >= restoreTries
}

// forgetVariables declares them lost, whether they are in an interpreter or saved. It needs mu.
func (s *Sandbox) forgetVariables(reason string) {
	s.chain.Live = s.chain.Live || len(s.chain.Variables) > 0
	if n := s.chain.DeferLoss(s.requested(), reason); n != nil {
		n.With.Variables = &workspace.Variables{}
	}
}
