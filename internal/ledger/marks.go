package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A mark is the store's note of a running call. With it a cancel finds the
// call's server, and a sandbox's next holder finds the calls that a crash cut short.
type mark struct {
	Requested receipt.Requested `json:"requested"`
	Started   time.Time         `json:"started_at"`
}

// Mark notes that an entry's call is running. Its With.Finished must then be set, to remove the note.
func (l *Ledger) Mark(ctx context.Context, n *Entry, until time.Time) error {
	facts, err := json.Marshal(mark{n.Requested, n.Observed.Started})
	if err != nil {
		return err
	}
	return l.Store.PutRunning(context.WithoutCancel(ctx), store.Running{
		Execution: n.Execution, Sandbox: n.Requested.Sandbox, Holder: l.Holder, ExpiresAt: until, Facts: facts,
		Owner: store.Owner{Tenant: n.Requested.Tenant, Subject: n.Requested.Subject},
	})
}

// Unfinished returns a failure for each call that is marked as running in a sandbox.
func (l *Ledger) Unfinished(ctx context.Context, sandbox, reason string) (failures []*Entry, err error) {
	running, err := l.Store.RunningIn(ctx, sandbox)
	for _, call := range running {
		var facts mark
		if err := json.Unmarshal(call.Facts, &facts); err != nil {
			return nil, fmt.Errorf("reading execution %s: %w", call.Execution, err)
		}
		n := NewEntry(receipt.KindFailure, facts.Requested)
		n.Execution, n.With.Finished = call.Execution, call.Execution
		n.Observed.Started, n.Observed.Reason = facts.Started, reason
		failures = append(failures, n)
	}
	return failures, err
}
