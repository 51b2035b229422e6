package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

var asked = receipt.Requested{Tenant: "acme", Sandbox: "s"}

func newLedger(t *testing.T) *Ledger {
	ring, err := keys.Open(t.TempDir() + "/keys")
	if err != nil {
		t.Fatal(err)
	}
	db := storetest.Open(t)
	return &Ledger{
		Signer: ring, Store: db, Commit: db.Commit, Holder: "here", AnswerDir: t.TempDir(), AnswerTTL: time.Hour,
		Route: func(context.Context, string) error { return nil },
	}
}

func newChain(t *testing.T) *Chain {
	c := &Chain{Ledger: newLedger(t), Progress: store.Progress{Generation: 1, Live: true}, Digests: workspace.Load().Digests}
	if err := c.Ledger.Store.CreateSandbox(t.Context(), store.Sandbox{ID: "s", ExpiresAt: time.Now().Add(time.Hour), Progress: c.Progress}); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestALossStaysToBeDeclaredUntilItsEntryIsStored(t *testing.T) {
	c := newChain(t)
	c.Defer(NewEntry(receipt.KindFailure, asked))
	c.DeferLoss(asked, "box_lost")
	c.DeferLoss(asked, "box_lost") // there is no interpreter left to lose

	var stored []string
	c.Ledger.Commit = func(ctx context.Context, commit *store.Commit) error {
		if len(stored) == 1 {
			stored = append(stored, "failed")
			return store.ErrFull
		}
		stored = append(stored, fmt.Sprint(commit.Progress.Sequence, commit.Progress.Generation, commit.Progress.Live))
		return c.Ledger.Store.Commit(ctx, commit)
	}
	if err := c.Flush(t.Context()); !errors.Is(err, store.ErrFull) || c.Live || c.Generation != 2 {
		t.Fatalf("%v, with %+v", err, c.Progress)
	}
	if err := c.Flush(t.Context()); err != nil || fmt.Sprint(stored) != "[1 1 true failed 2 2 false]" {
		t.Errorf("%v, having stored %v", err, stored)
	}
}

func TestAChainThatHasFallenBehindIsFenced(t *testing.T) {
	c := newChain(t)
	behind := *c
	if err := c.Append(t.Context(), NewEntry(receipt.KindFileChange, asked), c.Progress); err != nil {
		t.Fatal(err)
	}
	if err := behind.Append(t.Context(), NewEntry(receipt.KindFileChange, asked), behind.Progress); !errors.Is(err, problem.ErrMoved) {
		t.Errorf("a fork of the chain: %v", err)
	}
}

func TestAKeyIsAnsweredOnce(t *testing.T) {
	l, owner := newLedger(t), store.Owner{Tenant: "acme"}
	claim, _ := Key(owner, "k", "a request")
	var runs atomic.Int64
	run := func(ctx context.Context) (*client.Result, error) {
		if runs.Add(1) == 1 {
			return nil, problem.Busy("an error is no answer")
		}
		n, result := NewEntry(receipt.KindExecution, receipt.Requested{Tenant: "acme"}), &client.Result{ID: ids.New()}
		n.Record(result)
		l.Answer(claim, n, result)
		return result, l.Record(ctx, n)
	}
	var ids sync.Map
	for range 2 { // the second round finds the answer on disk
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				if result, err := l.Once(t.Context(), claim, time.Minute, run); err == nil {
					ids.Store(result.ID, true)
				}
			})
		}
		callers.Wait()
	}
	answers := 0
	ids.Range(func(_, _ any) bool { answers++; return true })
	other, _ := Key(owner, "k", "another request")
	if _, err := l.Once(t.Context(), other, time.Minute, run); answers != 1 || runs.Load() != 2 || problem.Of(err).Code != client.CodeConflict {
		t.Errorf("%d answers from %d runs; another request: %v", answers, runs.Load(), err)
	}
}
