// Package ledger signs receipts and stores them, each with all that changes
// with it. It also keeps the notes of running calls and the answers to
// idempotency keys. Its one lock guards the keys that are being answered.
package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A Signer signs receipts, and sets their ids.
type Signer interface {
	Sign(*receipt.Receipt) (receipt.Envelope, error)
}

// A Ledger without a Store only signs.
type Ledger struct {
	Signer Signer
	Store  *store.Store
	Commit func(context.Context, *store.Commit) error // the Store's, unless a test has it fail

	// Holder names this process in the store, and Route asks whether it may act on what a holder has.
	Holder string
	Route  func(ctx context.Context, holder string) error

	AnswerDir string
	AnswerTTL time.Duration

	mu      sync.Mutex
	flights map[flightKey]*flight
}

// An Entry is a receipt on its way into the ledger.
type Entry struct {
	receipt.Receipt
	Envelope receipt.Envelope
	With     store.Commit // what is stored together with it
	Used     store.Used   // for its owner's totals, unless the receipt has a usage of its own
	// Signed, if set, is called between the signing and the commit, and may add to With.
	Signed func() error
}

// NewEntry begins a receipt.
func NewEntry(kind receipt.Kind, asked receipt.Requested) *Entry {
	return &Entry{Receipt: receipt.Receipt{Kind: kind, Requested: asked, Observed: receipt.Observed{Started: time.Now()}}}
}

// Failure returns the entry for a call that began as n and has no result.
func (n *Entry) Failure(cause error) *Entry {
	failure := NewEntry(receipt.KindFailure, n.Requested)
	failure.Execution, failure.With.Finished, failure.Used = n.Execution, n.With.Finished, n.Used
	seen := &failure.Observed
	seen.Backend, seen.Protections, seen.Environment = n.Observed.Backend, n.Observed.Protections, n.Observed.Environment
	seen.Started, seen.Reason = n.Observed.Started, problem.Explain(cause).Problem.Code
	seen.Network = n.Observed.Network
	seen.ToolCalls = n.Observed.ToolCalls
	return failure
}

// Attach returns an error whose problem carries the entry's envelope.
func (n *Entry) Attach(err error) error {
	known := problem.Explain(err)
	p := *known.Problem
	p.Receipt, _ = json.Marshal(n.Envelope) // strings and bytes always encode
	return &problem.Error{Problem: &p, Cause: known.Cause}
}

// Record signs an entry and commits it. A caller that has gone away does not stop it.
func (l *Ledger) Record(ctx context.Context, n *Entry) error {
	if err := l.Sign(n); err != nil || l.Store == nil {
		return err
	}
	return l.Commit(context.WithoutCancel(ctx), &n.With)
}

// Sign completes an entry, and its With if there is a store.
func (l *Ledger) Sign(n *Entry) (err error) {
	n.Observed.Finished = time.Now()
	if n.Envelope, err = l.Signer.Sign(&n.Receipt); err != nil {
		return problem.Unavailable(err, "the receipt could not be signed")
	}
	if l.Store == nil {
		return nil
	}
	if n.Signed != nil {
		if err := n.Signed(); err != nil {
			return err
		}
	}
	envelope, err := json.Marshal(n.Envelope)
	n.With.Receipt = store.Receipt{
		ID: n.ID, Execution: n.Execution, Sandbox: n.Requested.Sandbox, Sequence: n.Observed.Sequence,
		Owner: store.Owner{Tenant: n.Requested.Tenant, Subject: n.Requested.Subject}, Time: n.Observed.Finished, Envelope: envelope,
		Used: n.used(),
	}
	n.With.Progress.Head = n.ID
	return err
}

func (n *Entry) used() store.Used {
	used := n.Used
	if usage := n.Observed.Usage; usage != nil {
		used.CPU, used.Wall = time.Duration(math.Round(usage.CPUMS*1e6)), time.Duration(math.Round(usage.WallMS*1e6))
	}
	switch n.Kind {
	case receipt.KindExecution, receipt.KindGrading, receipt.KindProcessStart, receipt.KindFailure:
		used.Calls = 1
	}
	return used
}

// Envelope returns the JSON of a stored receipt, if it is the owner's.
func Envelope(owner store.Owner, stored store.Receipt, err error) (json.RawMessage, error) {
	if errors.Is(err, store.ErrNotFound) || err == nil && stored.Owner != owner {
		return nil, problem.NotFound(nil, "there is no such receipt")
	}
	return stored.Envelope, problem.Wrap(err)
}
