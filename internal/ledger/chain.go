package engine

import (
	"context"
	"errors"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file writes a sandbox's history. All of it needs the sandbox's mu.

// requested is the part of a receipt that names the sandbox.
func (s *sandbox) requested() receipt.Requested {
	return receipt.Requested{
		Tenant: s.owner.Tenant, Subject: s.owner.Subject, Sandbox: s.id, State: s.settings.State, Environment: s.settings.Environment,
	}
}

func (s *sandbox) noteFilesBefore(asked *receipt.Requested) {
	digests := s.files.Digests()
	asked.Workspace, asked.Tree = digests.Workspace, digests.Tree
}

// loseVariables declares that the interpreter is gone, if there was one.
func (s *sandbox) loseVariables(reason string) {
	if !s.record.Live {
		return
	}
	s.record.Generation++
	s.record.Live, s.record.Lost = false, true
	n := newEntry(receipt.KindStateLost, s.requested())
	n.Observed.Reason, n.Observed.Generation, n.Observed.StateLost = reason, s.record.Generation, true
	s.owed = append(s.owed, n)
}

// settle appends what is owed to the chain.
func (s *sandbox) settle(ctx context.Context) error {
	for len(s.owed) > 0 && s.closed == nil {
		next := s.record.Progress
		if last := s.owed[len(s.owed)-1]; len(s.owed) > 1 && last.Kind == receipt.KindStateLost {
			// Until the loss has its own entry, a successor must find it still to declare.
			next.Generation, next.Live = next.Generation-1, true
		}
		now := s.record.Progress
		if err := s.append(ctx, s.owed[0], next); err != nil {
			return err
		}
		s.record.Generation, s.record.Live = now.Generation, now.Live
		s.owed = s.owed[1:]
	}
	return s.closed
}

// append adds an entry to the chain. If the store's answer is lost, this copy
// goes on as if nothing was written, and the next fence finds out.
func (s *sandbox) append(ctx context.Context, n *entry, next store.Progress) error {
	if s.closed != nil {
		return s.closed
	}
	next.Sequence = s.record.Sequence + 1
	digests := s.files.Digests()
	n.Observed.Sequence, n.Observed.Previous = next.Sequence, s.record.Head
	n.Observed.Workspace, n.Observed.Tree = digests.Workspace, digests.Tree
	n.commit.Epoch, n.commit.Previous, n.commit.Progress = s.record.Epoch, s.record.Head, next
	if err := s.check(s.engine.record(ctx, n)); err != nil {
		return err
	}
	s.record.Progress = n.commit.Progress
	return nil
}

// appendEdit commits an edit of the manifest with its entry, or undoes it. It
// removes whichever blobs, old or new, are sure to be unnamed afterwards.
func (s *sandbox) appendEdit(ctx context.Context, n *entry, next store.Progress, edit *workspace.Edit, newBlobs []string) error {
	n.commit.Files = edit.Delta()
	logged := s.logged + n.commit.Files.Len()
	// Rewriting the manifest costs no more than the deltas since the last time did.
	if logged > 2*s.files.Usage().Entries+1024 {
		n.commit.Files, n.commit.Whole = s.files.Whole(), true
		logged = n.commit.Files.Len()
	}
	if err := s.append(ctx, n, next); err != nil {
		edit.Undo()
		if s.closed != nil || errors.Is(explain(err), ErrDiskFull) {
			s.blobs.Remove(newBlobs...)
		}
		return err
	}
	s.freed, s.logged = append(s.freed, edit.Unnamed(newBlobs)...), logged
	s.removeFreed()
	return nil
}

// manyBlobs take long enough to remove that no caller should wait for it. If
// the process ends first, the next holder or the sweep removes the rest.
const manyBlobs = 64

func (s *sandbox) removeFreed() {
	switch {
	case s.pins > 0:
		return
	case len(s.freed) >= manyBlobs:
		go s.blobs.Remove(s.freed...)
	default:
		s.blobs.Remove(s.freed...)
	}
	s.freed = nil
}

// unpin ends a use of blobs that were named when it began. It takes mu itself.
func (s *sandbox) unpin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pins--
	s.removeFreed()
}

// check closes this copy if the store says that it is no longer the holder's.
func (s *sandbox) check(err error) error {
	if err = fenced(err); errors.Is(err, errMoved) || errors.Is(err, ErrNoSandbox) {
		s.close(err)
	}
	return err
}

// close ends this copy. The next request loads another, if there is a sandbox to load.
func (s *sandbox) close(why error) {
	if s.closed != nil {
		return
	}
	s.closed = why
	for x := range s.calls {
		x.cancel(why)
	}
	e := s.engine
	e.mu.Lock()
	delete(e.sandboxes, s.id)
	e.mu.Unlock()
	go func() {
		_ = s.turn.take(context.Background())
		defer s.turn.release()
		s.unseat(nil)
	}()
}
