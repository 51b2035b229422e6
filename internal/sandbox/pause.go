package sandbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/receipt"
)

// AutoPause has a sandbox pause itself at a time, or once the call that is running then has ended.
type AutoPause struct {
	At        time.Time `json:"at"`
	FilesOnly bool      `json:"files_only,omitempty"` // as for Pause
}

func (a AutoPause) due() bool { return !a.At.IsZero() && !time.Now().Before(a.At) }

// Pause saves the sandbox, and freezes its processes. With filesOnly it ends
// those instead, and drops the variables. The caller holds the turn.
func (s *Sandbox) Pause(ctx context.Context, filesOnly bool) (err error) {
	if err = s.checkCopy(ctx); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if filesOnly {
		s.endProcesses(lostAtPause)
		s.save(ctx, true)
		s.mu.Lock()
		s.forgetVariables(lostAtPause)
		s.mu.Unlock()
		s.dropCopy(nil)
	} else if s.is(live) {
		err = s.freeze(ctx, "")
	}
	if err == nil {
		s.hangUp()
		err = s.setPaused(ctx, true)
	}
	if err != nil {
		s.thaw(ctx)
		return err
	}
	s.ports.closeAll()
	return nil
}

func (s *Sandbox) freeze(ctx context.Context, reason string) error {
	// Variables that cannot be saved stay in the frozen interpreter, which is then not given up.
	if err := s.saveVariables(ctx, reason); errors.Is(err, errCannotSave) {
		s.registry.Log.WarnContext(ctx, "a sandbox is frozen with its variables not saved", "sandbox", s.ID, "error", err)
	} else if err != nil {
		return err
	}
	s.stopProcesses(ctx)
	return nil
}

func (s *Sandbox) stopProcesses(ctx context.Context) {
	if s.is(live) && s.setFrozen(ctx, true) {
		s.save(ctx, false)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.on(processesFrozen)
	}
}

// setFrozen reports whether there was an interpreter to freeze or to thaw. If not, the copy is dropped.
func (s *Sandbox) setFrozen(ctx context.Context, frozen bool) bool {
	err := s.lease.Freeze(ctx, frozen)
	if err != nil {
		s.dropCopy(err)
	}
	return err == nil
}

// thaw lets frozen processes go on, among the files as they are now.
func (s *Sandbox) thaw(ctx context.Context) {
	if s.is(frozen) {
		_ = s.push(ctx, nil) // the next call tries again, and tells
	}
	if s.is(frozen) && s.setFrozen(ctx, false) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.noteInterpreter()
		s.calledAt = time.Now()
	}
}

// setPaused puts a change of status into the chain.
func (s *Sandbox) setPaused(ctx context.Context, paused bool) error {
	return s.locked(func() error {
		if err := s.flush(ctx); err != nil || s.chain.Paused == paused {
			return err
		}
		kind, next := receipt.KindResumed, s.chain.Progress
		if next.Paused = paused; paused {
			kind = receipt.KindPaused
		}
		return s.append(ctx, ledger.NewEntry(kind, s.requested()), next)
	})
}

// pauseIfDue needs the turn.
func (s *Sandbox) pauseIfDue(ctx context.Context) error {
	s.mu.Lock()
	auto, paused := s.tags.AutoPause, s.chain.Paused
	s.mu.Unlock()
	if paused || !auto.due() {
		return nil
	}
	return s.Pause(ctx, auto.FilesOnly)
}

// Resume ends a pause, if there is one. The caller holds the turn.
func (s *Sandbox) Resume(ctx context.Context) error {
	if err := cmp.Or(s.checkCopy(ctx), s.pauseIfDue(ctx)); err != nil {
		return err
	}
	s.mu.Lock()
	paused, due := s.chain.Paused, s.tags.AutoPause.due()
	s.mu.Unlock()
	if ctx = context.WithoutCancel(ctx); !paused {
		s.thaw(ctx) // the server may have frozen it
		return nil
	}
	if due {
		err := s.Update(ctx, time.Time{}, func(tags *Tags) error {
			if tags.AutoPause.due() {
				tags.AutoPause.At = time.Time{}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if err := s.setPaused(ctx, false); err != nil {
		return err
	}
	s.thaw(ctx)
	return nil
}
