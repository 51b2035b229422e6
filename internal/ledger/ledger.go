package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Ledger is what the engine needs of a store.
type Ledger interface {
	Commit(ctx context.Context, c *store.Commit) error
	Receipt(ctx context.Context, id string) (store.Receipt, error)
	ReceiptOf(ctx context.Context, execution string) (store.Receipt, error)
	Chain(ctx context.Context, sandbox string, afterSequence int64, limit int) ([]store.Receipt, error)

	CreateSandbox(ctx context.Context, s store.Sandbox) error
	Sandbox(ctx context.Context, id string) (store.Sandbox, error)
	Sandboxes(ctx context.Context, tenant string, subject *string, now time.Time, after string, limit int) ([]store.Sandbox, error)
	CountSandboxes(ctx context.Context, tenant string, now time.Time) (int, error)
	ExpiredSandboxes(ctx context.Context, now time.Time, limit int) ([]store.Sandbox, error)
	Claim(ctx context.Context, id string, epoch int64, holder string) (store.Sandbox, error)
	UpdateSandbox(ctx context.Context, id string, epoch int64, expiresAt time.Time, spec []byte) error
	DeleteSandbox(ctx context.Context, id string, epoch int64) error
	Files(ctx context.Context, sandbox string) ([]workspace.Delta, error)

	PutRunning(ctx context.Context, r store.Running) error
	Running(ctx context.Context, execution string) (store.Running, error)
	RunningIn(ctx context.Context, sandbox string) ([]store.Running, error)

	ClaimAnswer(ctx context.Context, a store.Answer, now time.Time) (store.Answer, bool, error)
	ReleaseAnswer(ctx context.Context, owner store.Owner, key, holder string) error
	Expire(ctx context.Context, now time.Time) error
}

// An entry is a receipt on its way into the ledger.
type entry struct {
	receipt.Receipt
	envelope receipt.Envelope
	commit   store.Commit
	// signed, if set, is given the envelope before the commit, and may add to it.
	signed func(*entry) error
}

func newEntry(kind receipt.Kind, asked receipt.Requested) *entry {
	return &entry{Receipt: receipt.Receipt{Kind: kind, Requested: asked, Observed: receipt.Observed{Started: time.Now()}}}
}

// record signs an entry and commits it. A caller that has gone away does not stop it.
func (e *Engine) record(ctx context.Context, n *entry) (err error) {
	n.Observed.Finished = time.Now()
	if n.envelope, err = e.config.Signer.Sign(&n.Receipt); err != nil {
		return unavailable(err, "the receipt could not be signed")
	}
	if e.config.Store == nil {
		return nil
	}
	if n.signed != nil {
		if err := n.signed(n); err != nil {
			return err
		}
	}
	envelope, err := json.Marshal(n.envelope)
	if err != nil {
		return err
	}
	n.commit.Receipt = store.Receipt{
		ID: n.ID, Execution: n.Execution, Sandbox: n.Requested.Sandbox, Sequence: n.Observed.Sequence,
		Owner: Owner{Tenant: n.Requested.Tenant, Subject: n.Requested.Subject}, Time: n.Observed.Finished, Envelope: envelope,
	}
	n.commit.Progress.Head = n.ID
	return e.config.Store.Commit(context.WithoutCancel(ctx), &n.commit)
}

// recordIn records an entry that changes nothing, in a sandbox's chain if s is not nil.
func (e *Engine) recordIn(ctx context.Context, s *sandbox, n *entry) error {
	if s == nil {
		return e.record(ctx, n)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(ctx); err != nil {
		return err
	}
	return s.append(ctx, n, s.record.Progress)
}

// withReceipt returns a copy of an error whose problem carries an entry's envelope.
func withReceipt(err *Error, n *entry) *Error {
	p := *err.Problem
	p.Receipt, _ = json.Marshal(n.envelope) // strings and bytes always encode
	return &Error{&p, err.Cause}
}

// judge applies the policy and notes its decision in asked. A refusal is recorded.
func (e *Engine) judge(ctx context.Context, s *sandbox, execution string, asked *receipt.Requested, in policy.Input) error {
	if e.config.Policy == nil {
		return nil
	}
	in.Tenant, in.Subject, in.State, in.Environment = asked.Tenant, asked.Subject, string(asked.State), asked.Environment
	decision := e.config.Policy.Judge(ctx, in)
	if decision.Allowed {
		if decision.Digest != "" {
			asked.Policy = &receipt.Policy{Digest: decision.Digest, Decision: receipt.Allow}
		}
		return nil
	}
	if decision.Failed && ctx.Err() != nil {
		return context.Cause(ctx) // the rule was cut short, and refused nothing
	}
	asked.Policy = &receipt.Policy{Digest: decision.Digest, Decision: receipt.Deny, Rule: decision.Rule}
	refusal := problem(http.StatusForbidden, client.CodePolicyDenied, decision.Cause, "%s", decision.Reason())
	refusal.Problem.Rule = decision.Rule

	n := newEntry(receipt.KindRefusal, *asked)
	n.Execution = execution
	if err := e.recordIn(ctx, s, n); err != nil {
		e.config.Log.ErrorContext(ctx, "a refusal could not be recorded", "tenant", asked.Tenant, "rule", decision.Rule, "error", err)
		return refusal
	}
	e.config.Log.InfoContext(ctx, "the policy refused", "tenant", asked.Tenant, "rule", decision.Rule, "receipt", n.ID, "cause", decision.Cause)
	return withReceipt(refusal, n)
}

// Receipt returns the envelope of an owner's receipt, as JSON.
func (e *Engine) Receipt(ctx context.Context, owner Owner, id string) (json.RawMessage, error) {
	if e.config.Store == nil {
		return nil, noLedger()
	}
	stored, err := e.config.Store.Receipt(ctx, id)
	return envelopeFor(owner, stored, err)
}

// ExecutionReceipt returns the envelope of an owner's past execution, as JSON.
func (e *Engine) ExecutionReceipt(ctx context.Context, owner Owner, execution string) (json.RawMessage, error) {
	if e.config.Store == nil {
		return nil, noLedger()
	}
	stored, err := e.config.Store.ReceiptOf(ctx, execution)
	return envelopeFor(owner, stored, err)
}

func envelopeFor(owner Owner, stored store.Receipt, err error) (json.RawMessage, error) {
	if errors.Is(err, store.ErrNotFound) || err == nil && stored.Owner != owner {
		return nil, notFound(nil, "there is no such receipt")
	}
	return stored.Envelope, explained(err)
}

// Chain returns a page of a sandbox's receipts, oldest first, even after the
// sandbox has ended. The cursor is a sequence number.
func (e *Engine) Chain(ctx context.Context, owner Owner, sandbox string, page Page) (envelopes []json.RawMessage, next string, err error) {
	var after int64
	if page.Cursor != "" {
		if _, err := fmt.Sscanln(page.Cursor, &after); err != nil || after < 0 {
			return nil, "", invalid("the cursor is not one that this list gave")
		}
	}
	size, err := page.size()
	if err != nil {
		return nil, "", err
	}
	// Loading a sandbox adds what a crash left out of its chain.
	_, err = e.Sandbox(ctx, owner, sandbox)
	if err != nil && (!errors.Is(err, ErrNoSandbox) || e.config.Store == nil || sandbox == "") {
		return nil, "", err
	}
	chain, failed := e.config.Store.Chain(ctx, sandbox, after, size+1)
	if failed != nil {
		return nil, "", explain(failed)
	}
	if err != nil && (len(chain) == 0 || chain[0].Owner != owner) {
		return nil, "", err
	}
	if len(chain) > size {
		chain, next = chain[:size], fmt.Sprint(chain[size-1].Sequence)
	}
	envelopes = make([]json.RawMessage, len(chain))
	for i, stored := range chain {
		envelopes[i] = stored.Envelope
	}
	return envelopes, next, nil
}

func noLedger() *Error { return invalid("this needs a server: there is no ledger here") }

// Page selects a part of a list.
type Page struct {
	Cursor string // what the page before returned as next
	Limit  int    // 100 if zero; at most 1000 are returned
}

func (p Page) size() (int, error) {
	switch {
	case p.Limit < 0:
		return 0, invalid("limit must be above zero")
	case p.Limit == 0:
		return 100, nil
	}
	return min(p.Limit, 1000), nil
}
