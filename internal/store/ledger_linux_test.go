package store_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

func TestSandboxesAreListedByOwner(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		ctx := t.Context()
		b, a, c := newSandbox(t, s, "b", alice), newSandbox(t, s, "a", alice), newSandbox(t, s, "c", bob)
		nobodys := newSandbox(t, s, "d", store.Owner{Tenant: "acme"})
		newSandbox(t, s, "e", store.Owner{Tenant: "other", Subject: "alice"})
		over := newSandbox(t, s, "f", alice)
		over.ExpiresAt, over.Spec = now, []byte("new")
		testkit.Check(t, s.UpdateSandbox(ctx, "f", 1, over.ExpiresAt, over.Spec))

		wantError(t, s.CreateSandbox(ctx, a), store.ErrConflict)
		wantEqual(t, testkit.Must(s.Sandboxes(ctx, "acme", &alice.Subject, now, "", 9)), []store.Sandbox{a, b})
		wantEqual(t, testkit.Must(s.Sandboxes(ctx, "acme", new(""), now, "", 9)), []store.Sandbox{nobodys})
		wantEqual(t, testkit.Must(s.Sandboxes(ctx, "acme", nil, now, "a", 2)), []store.Sandbox{b, c})
		wantEqual(t, testkit.Must(s.CountSandboxes(ctx, "acme", now)), 4)
		wantEqual(t, testkit.Must(s.Sandbox(ctx, "f")), over)
		over.Spec = nil
		wantEqual(t, testkit.Must(s.ExpiredSandboxes(ctx, now, 9)), []store.Sandbox{over})
	})
}

func TestCommitChangesEverythingTogether(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		ctx, s := t.Context(), d.open(t)
		file := func(path, blob string) workspace.Entry {
			return workspace.Entry{Path: path, Size: 1 << 40, SHA256: "00", Blob: blob, Mode: 0o4711, ModTime: now.Add(1), Linked: true}
		}
		first := step(newSandbox(t, s, "s", alice))
		first.Files.Put = []workspace.Entry{file("é", "1"), file("\xff", "1"), file(strings.Repeat(rand.Text(), 300), "1"), file("x", "1")}
		testkit.Check(t, s.Commit(ctx, first))

		second := step(testkit.Must(s.Sandbox(ctx, "s")))
		running := store.Running{Execution: second.Receipt.Execution, Sandbox: "s", Holder: "a", Owner: alice, Facts: []byte("f"), ExpiresAt: later}
		testkit.Check(t, s.PutRunning(ctx, running))
		wantEqual(t, testkit.Must(s.RunningIn(ctx, "s")), []store.Running{running})
		second.Files, second.Finished = workspace.Delta{Removed: []string{"x"}, Put: []workspace.Entry{file("é", "2")}}, running.Execution

		broken := *second
		broken.Answer = &store.Answer{Key: "\x00"} // its last statement fails
		wantError(t, s.Commit(ctx, &broken), store.ErrInvalid)
		wantEqual(t, testkit.Must(s.Running(ctx, running.Execution)), running)
		wantEqual(t, testkit.Must(s.Files(ctx, "s")), []workspace.Delta{first.Files})

		testkit.Check(t, s.Commit(ctx, second))
		testkit.Check(t, s.Close())
		s = d.open(t)
		wantEqual(t, testkit.Must(s.Sandbox(ctx, "s")).Progress, second.Progress)
		wantEqual(t, testkit.Must(s.Files(ctx, "s")), []workspace.Delta{first.Files, second.Files})
		wantError(t, failure(s.Running(ctx, running.Execution)), store.ErrNotFound)

		third := step(testkit.Must(s.Sandbox(ctx, "s")))
		third.Files.Put, third.Whole = []workspace.Entry{file("é", "2")}, true
		testkit.Check(t, s.Commit(ctx, third))
		wantEqual(t, testkit.Must(s.Files(ctx, "s")), []workspace.Delta{third.Files})

		testkit.Check(t, s.DeleteSandbox(ctx, "s", 1))
		wantEqual(t, testkit.Must(s.Files(ctx, "s")), nil)
		wantEqual(t, testkit.Must(s.Chain(ctx, "s", 0, 2)), []store.Receipt{first.Receipt, second.Receipt})
		wantEqual(t, testkit.Must(s.Chain(ctx, "s", 1, 9)), []store.Receipt{second.Receipt, third.Receipt})
		wantEqual(t, testkit.Must(s.Receipt(ctx, first.Receipt.ID)), first.Receipt)
		wantEqual(t, testkit.Must(s.ReceiptOf(ctx, first.Receipt.Execution)), first.Receipt)
		wantError(t, failure(s.Receipt(ctx, first.Receipt.ID[:32])), store.ErrNotFound)
		wantError(t, s.Commit(ctx, second), store.ErrNotFound)
	})
}

func TestOldHolderIsFencedOut(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		ctx := t.Context()
		old := newSandbox(t, s, "s", alice)
		claimed := testkit.Must(s.Claim(ctx, "s", old.Epoch, "b"))
		wantEqual(t, fmt.Sprint(claimed.Holder, claimed.Epoch), "b2")
		for _, err := range []error{
			s.Commit(ctx, step(old)),
			failure(s.Claim(ctx, "s", old.Epoch, "c")),
			s.UpdateSandbox(ctx, "s", old.Epoch, now, nil),
			s.DeleteSandbox(ctx, "s", old.Epoch),
		} {
			wantError(t, err, store.ErrConflict)
		}
		wantEqual(t, testkit.Must(s.Sandbox(ctx, "s")), claimed)
		wantEqual(t, testkit.Must(s.Chain(ctx, "s", 0, 9)), nil)
	})
}

// Writers race for one chain through two handles, among one-shots that share
// their groups and must not share their failures.
func TestRacingCommitsNeverForkAChain(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		ctx, stores := t.Context(), []*store.Store{d.open(t), d.open(t)}
		newSandbox(t, stores[0], "s", alice)
		var won atomic.Int64
		var writers sync.WaitGroup
		for i := range 16 {
			s := stores[i%2]
			writers.Go(func() {
				for range 15 {
					switch err := s.Commit(ctx, step(testkit.Must(s.Sandbox(ctx, "s")))); {
					case err == nil:
						won.Add(1)
					case !errors.Is(err, store.ErrConflict):
						t.Error(err)
					}
					oneShot := newReceipt("", 0)
					if err := errors.Join(s.Commit(ctx, &store.Commit{Receipt: oneShot}), failure(s.Receipt(ctx, oneShot.ID))); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		chain := testkit.Must(stores[0].Chain(ctx, "s", 0, 1000))
		wantEqual(t, int64(len(chain)), won.Load())
		for i, receipt := range chain {
			wantEqual(t, receipt.Sequence, int64(i+1))
		}
	})
}

func TestRetentionSparesLiveChains(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		ctx := t.Context()
		chained := step(newSandbox(t, s, "s", alice))
		testkit.Check(t, s.Commit(ctx, chained))
		for range 600 {
			testkit.Check(t, s.Commit(ctx, &store.Commit{Receipt: newReceipt("", 0)}))
		}
		recent := newReceipt("", 0)
		recent.Time = later
		testkit.Check(t, s.Commit(ctx, &store.Commit{Receipt: recent}))

		wantEqual(t, testkit.Must(s.PruneReceipts(ctx, now.Add(time.Minute))), 600)
		wantEqual(t, testkit.Must(s.Text(ctx, `SELECT id FROM ledger ORDER BY position`)), []string{chained.Receipt.ID, recent.ID})
		testkit.Check(t, s.DeleteSandbox(ctx, "s", 1))
		wantEqual(t, testkit.Must(s.PruneReceipts(ctx, now.Add(time.Minute))), 1)
	})
}

func TestLogIsCopiedIntoTheDatabase(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sealbox.db")
	receipt := newReceipt("", 0)
	receipt.Envelope = make([]byte, 1<<20)
	testkit.Check(t, database(path).open(t).Commit(t.Context(), &store.Commit{Receipt: receipt}))
	testkit.Eventually(t, func() error {
		if size := testkit.Must(os.Stat(path)).Size(); size < 1<<20 {
			return fmt.Errorf("the database has only %d bytes", size)
		}
		return nil
	})
}

func BenchmarkCommit(b *testing.B) {
	for _, rows := range []int{0, 200_000} {
		b.Run(fmt.Sprint("ledger=", rows), func(b *testing.B) {
			ctx, path := b.Context(), filepath.Join(b.TempDir(), "sealbox.db")
			s := database(path).open(b)
			for range rows {
				testkit.Check(b, s.Commit(ctx, &store.Commit{Receipt: newReceipt("", 0)}))
			}
			sandbox, envelope := newSandbox(b, s, ids.New(), alice), make([]byte, 1900)
			for b.Loop() {
				commit := step(sandbox)
				commit.Receipt.Envelope = envelope
				testkit.Check(b, s.Commit(ctx, commit))
				sandbox.Progress = commit.Progress
			}
			b.ReportMetric(float64(testkit.Must(os.Stat(path+"-wal")).Size()>>20), "log-MiB")
		})
	}
}
