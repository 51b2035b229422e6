package engine

import (
	"context"
	"errors"
	"slices"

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
	n.Observed.Sequence, n.Observed.Previous, n.Observed.Workspace = next.Sequence, s.record.Head, s.files.Digest()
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
	delta := edit.Delta()
	n.commit.Remove = delta.Removed
	named := make(map[string]bool, len(delta.Put))
	for _, file := range delta.Put {
		n.commit.Put = append(n.commit.Put, store.File(file))
		named[file.Blob] = true
	}
	if err := s.append(ctx, n, next); err != nil {
		edit.Undo()
		if s.closed != nil || errors.Is(explain(err), ErrDiskFull) {
			s.blobs.Remove(newBlobs...)
		}
		return err
	}
	s.freed = append(append(s.freed, delta.Freed...), slices.DeleteFunc(newBlobs, func(name string) bool { return named[name] })...)
	s.removeFreed()
	return nil
}

// manyBlobs take long enough to remove that no caller should wait for it. If
// the process ends first, the next holder or the sweep removes the rest.
const manyBlobs = 64

func (s *sandbox) removeFreed() {
	switch {
	case s.pinned:
		return
	case len(s.freed) >= manyBlobs:
		go s.blobs.Remove(s.freed...)
	default:
		s.blobs.Remove(s.freed...)
	}
	s.freed = nil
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
