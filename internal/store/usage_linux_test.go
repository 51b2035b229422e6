package store_test

import (
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

var everyone = store.Scope{AllTenants: true}

func commitCall(t *testing.T, s *store.Store, owner store.Owner, at time.Time) store.Receipt {
	t.Helper()
	r := newReceipt("", 0)
	r.Owner, r.Time = owner, at
	counted := r
	counted.Used = store.Used{Calls: 1, CPU: time.Millisecond, Wall: time.Second}
	testkit.Check(t, s.Commit(t.Context(), &store.Commit{Receipt: counted}))
	return r
}

func TestTotalsOutliveTheirReceipts(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		ctx, hour, stranger := t.Context(), now.Truncate(time.Hour), store.Owner{Tenant: "other", Subject: "alice"}
		for _, at := range []time.Time{hour.Add(-time.Hour), hour.Add(-time.Millisecond), hour} {
			commitCall(t, s, alice, at)
		}
		commitCall(t, s, stranger, hour)
		testkit.Check(t, s.AddCPU(ctx, bob, newSandbox(t, s, "b", bob).ID, time.Second))
		wantEqual(t, testkit.Must(s.Sandbox(ctx, "b")).CPU, time.Second)
		want := []store.Total{{Owner: alice, Calls: 3, CPU: 3e3, Wall: 3e6}, {Owner: bob, CPU: 1e6, Sandboxes: 1}, {Owner: stranger, Calls: 1, CPU: 1e3, Wall: 1e6}}

		for _, pruned := range []time.Time{hour.Add(-2 * time.Hour), hour.Add(-time.Minute), later} {
			testkit.Must(s.PruneReceipts(ctx, pruned))
			for scope, want := range map[store.Scope][]store.Total{everyone: want, {Owner: bob, AllSubjects: true}: want[:2], {Owner: alice}: want[:1], {}: nil} {
				wantEqual(t, testkit.Must(s.Totals(ctx, scope, time.Time{}, time.Time{})), want)
			}
			wantEqual(t, testkit.Must(s.Totals(ctx, store.Scope{Owner: alice}, hour.Add(-time.Hour), hour))[0].Calls, 2)
			wantEqual(t, testkit.Must(s.Totals(ctx, store.Scope{Owner: alice}, hour, time.Time{}))[0].Calls, 1)
		}
		wantEqual(t, testkit.Must(s.Receipts(ctx, alice, time.Time{}, "", time.Time{}, 9)), nil)
	})
}

func TestReceiptsOfOneMomentArePagedInOrder(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		want := []store.Receipt{commitCall(t, s, alice, now), commitCall(t, s, alice, now), commitCall(t, s, alice, now)}
		commitCall(t, s, bob, now)
		want = append([]store.Receipt{commitCall(t, s, alice, now.Add(-time.Second))}, want...) // its commit was slow
		var last store.Receipt
		for _, next := range want {
			last = testkit.Must(s.Receipts(t.Context(), alice, last.Time, last.ID, time.Time{}, 1))[0]
			wantEqual(t, last, next)
		}
		wantEqual(t, testkit.Must(s.Receipts(t.Context(), alice, last.Time, last.ID, time.Time{}, 1)), nil)
	})
}

func TestASchemaWithoutUsageGainsIt(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		ctx, s := t.Context(), d.open(t)
		sandbox, old := newSandbox(t, s, "a", alice), commitCall(t, s, alice, now)
		for _, undo := range []string{
			`DROP TABLE usage`, `DROP TABLE replicas`, `DROP INDEX ledger_by_owner`, `ALTER TABLE sandboxes DROP COLUMN cpu_us`,
			`ALTER TABLE ledger DROP COLUMN calls`, `ALTER TABLE ledger DROP COLUMN cpu_us`, `ALTER TABLE ledger DROP COLUMN wall_us`,
		} {
			testkit.Must(s.Text(ctx, undo))
		}
		testkit.Check(t, s.RepeatStep(ctx, 6))
		wantEqual(t, testkit.Must(s.Sandbox(ctx, "a")), sandbox)
		recent := commitCall(t, s, alice, now)
		wantEqual(t, testkit.Must(s.Receipts(ctx, alice, time.Time{}, "", time.Time{}, 9)), []store.Receipt{old, recent})
		wantEqual(t, testkit.Must(s.Totals(ctx, everyone, time.Time{}, time.Time{})), []store.Total{{Owner: alice, Calls: 1, CPU: 1e3, Wall: 1e6, Sandboxes: 1}})
	})
}

func TestAViewSeesNoLaterWrite(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		commitCall(t, s, alice, now)
		rows := map[string]int{}
		testkit.Check(t, s.View(t.Context(), func(v *store.View) error {
			commitCall(t, s, alice, now)
			newSandbox(t, s, "a", alice)
			return v.Dump(func(some *store.Rows) error {
				rows[some.Table] += len(some.Values)
				return nil
			})
		}))
		wantEqual(t, rows, map[string]int{"ledger": 1, "rewrite_due": 1})
	})
}
