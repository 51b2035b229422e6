package ledger

import (
	"cmp"
	"context"
	"errors"

	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A Chain is the history of a kept sandbox, as its holder extends it. The
// store's fence refuses a chain that has fallen behind. It is not safe for concurrent use.
type Chain struct {
	store.Progress
	Ledger  *Ledger
	Epoch   int64
	Digests func() workspace.Digests // of the sandbox's files, which each entry names

	// Variables are its saved ones, which each entry names too.
	Variables workspace.Variables

	pending []*Entry
}

// Defer notes an entry that has happened, and must be in the chain before any other is.
func (c *Chain) Defer(n *Entry) { c.pending = append(c.pending, n) }

// DeferLoss declares that the interpreter is gone, and returns that entry. It returns nil if nothing was lost.
func (c *Chain) DeferLoss(sandbox receipt.Requested, reason string) *Entry {
	if !c.Live {
		return nil
	}
	c.Generation++
	c.Live, c.Lost = false, true
	n := NewEntry(receipt.KindStateLost, sandbox)
	n.Observed.Reason, n.Observed.Generation, n.Observed.StateLost = reason, c.Generation, true
	c.Defer(n)
	return n
}

// Flushed reports whether no entry is deferred.
func (c *Chain) Flushed() bool { return len(c.pending) == 0 }

// Flush appends the deferred entries.
func (c *Chain) Flush(ctx context.Context) error {
	for len(c.pending) > 0 {
		now, next := c.Progress, c.Progress
		for _, later := range c.pending[1:] {
			if later.Kind == receipt.KindStateLost {
				// Until the loss has its own entry, the next holder must find it still to declare.
				next.Generation, next.Live = next.Generation-1, true
			}
		}
		if err := c.Append(ctx, c.pending[0], next); err != nil {
			return err
		}
		c.Generation, c.Live, c.pending = now.Generation, now.Live, c.pending[1:]
	}
	return nil
}

// Append adds an entry, with the progress that it brings. Flush first. If the
// store's answer is lost, the chain goes on as if nothing was written, and the next fence finds out.
func (c *Chain) Append(ctx context.Context, n *Entry, next store.Progress) error {
	next.Sequence = c.Sequence + 1
	digests := c.Digests()
	n.Observed.Sequence, n.Observed.Previous = next.Sequence, c.Head
	n.Observed.Workspace, n.Observed.Tree = digests.Workspace, digests.Tree
	variables := *cmp.Or(n.With.Variables, &c.Variables)
	n.Observed.Saved = variables.Digest()
	n.With.Epoch, n.With.Previous, n.With.Progress = c.Epoch, c.Head, next
	if err := c.Ledger.Record(ctx, n); err != nil {
		return Fenced(err)
	}
	c.Progress, c.Variables = n.With.Progress, variables
	return nil
}

// Fenced says what it means that the store refused a change to a sandbox.
func Fenced(err error) error {
	switch {
	case errors.Is(err, store.ErrConflict):
		return problem.ErrMoved
	case errors.Is(err, store.ErrNotFound):
		return problem.ErrNoSandbox
	}
	return err
}
