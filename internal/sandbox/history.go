package sandbox

import (
	"context"
	"errors"
	"slices"

	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file extends a sandbox's chain. All but Record and unpin need its mu.

// Record adds an entry that changes no files.
func (s *Sandbox) Record(ctx context.Context, n *ledger.Entry) error {
	return s.locked(func() error {
		if err := s.flush(ctx); err != nil {
			return err
		}
		return s.append(ctx, n, s.chain.Progress)
	})
}

// flush appends the entries that were deferred.
func (s *Sandbox) flush(ctx context.Context) error {
	if s.closedBy != nil {
		return s.closedBy
	}
	defer s.freeLayers(s.chain.Variables)
	return s.check(s.chain.Flush(ctx))
}

func (s *Sandbox) append(ctx context.Context, n *ledger.Entry, next store.Progress) error {
	defer s.freeLayers(s.chain.Variables)
	return s.check(s.chain.Append(ctx, n, next))
}

// freeLayers removes the blobs of those that the sandbox no longer has.
func (s *Sandbox) freeLayers(before workspace.Variables) {
	if now := s.chain.Variables; len(before) > 0 && (len(now) == 0 || &now[0] != &before[0]) {
		s.freed = append(s.freed, before.Unnamed(now)...)
		s.removeFreed()
	}
}

func (s *Sandbox) noteFilesBefore(asked *receipt.Requested) {
	digests := s.files.Digests()
	asked.Workspace, asked.Tree = digests.Workspace, digests.Tree
}

// appendEdit commits an edit of the manifest with its entry, or undoes it. It
// removes whichever blobs, old or new, are sure to be unnamed afterwards.
func (s *Sandbox) appendEdit(ctx context.Context, n *ledger.Entry, next store.Progress, edit *workspace.Edit, newBlobs []string) error {
	n.With.Files = edit.Delta()
	logged := s.logged + n.With.Files.Len()
	// Rewriting the manifest costs no more than the deltas since the last time did.
	if logged > 2*s.files.Usage().Entries+1024 {
		n.With.Files, n.With.Whole = s.files.Whole(), true
		logged = n.With.Files.Len()
	}
	if err := s.append(ctx, n, next); err != nil {
		edit.Undo()
		// After any other failure the commit may have been stored all the same.
		if s.closedBy != nil || errors.Is(problem.Explain(err), problem.ErrDiskFull) {
			s.blobs.Remove(newBlobs...)
		}
		return err
	}
	if saved := s.chain.Variables; n.With.Variables != nil && len(saved) > 0 {
		newBlobs = slices.DeleteFunc(slices.Clone(newBlobs), func(name string) bool { return name == saved[len(saved)-1].Blob })
	}
	s.freed, s.logged = append(s.freed, edit.Unnamed(newBlobs)...), logged
	s.removeFreed()
	s.weigh()
	s.announce(edit, &n.Requested)
	return nil
}

// manyBlobs take long enough to remove that no caller should wait for it. If
// the process ends first, the next holder or the sweep removes the rest.
const manyBlobs = 64

func (s *Sandbox) removeFreed() {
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

// unpin ends a use of the blobs that were named when it began.
func (s *Sandbox) unpin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pins--
	s.removeFreed()
}
