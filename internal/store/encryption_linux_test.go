package store_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/postgres"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

var key = bytes.Repeat([]byte{1}, 32)

// filesWith names the files of a database that hold some text.
func (d database) filesWith(t *testing.T, s *store.Store, text string) (found []string) {
	files := []string{string(d), string(d) + "-wal"}
	if postgres.IsURL(string(d)) {
		testkit.Must(s.Text(t.Context(), `CHECKPOINT`))
		files = testkit.Must(s.Text(t.Context(), `SELECT current_setting('data_directory') || '/' || pg_relation_filepath(oid)
			FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'`))
	}
	for _, file := range files {
		if bytes.Contains(testkit.Must(os.ReadFile(file)), []byte(text)) {
			found = append(found, file)
		}
	}
	return found
}

func TestUpgradeLeavesNoClearText(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		ctx, s, secret := t.Context(), d.open(t), []byte(`{"env": {"KEY": "hunter2"}}`)
		write := func(id string) {
			testkit.Check(t, s.CreateSandbox(ctx, store.Sandbox{ID: id, ExpiresAt: later, Spec: secret}))
			testkit.Check(t, s.UpdateSandbox(ctx, id, 0, later, secret))
			testkit.Check(t, s.CreateSnapshot(ctx, store.Snapshot{ID: "p" + id, Listed: true, Facts: secret}, workspace.Delta{Removed: []string{"f"}}, nil))
			testkit.Check(t, s.AddRecord(ctx, store.Record{RecordKey: store.RecordKey{Name: id}, Value: secret}))
		}
		write("old")
		testkit.Check(t, s.CreateSandbox(ctx, store.Sandbox{ID: "gone", Spec: bytes.Repeat(secret, 5000)}))
		testkit.Check(t, s.DeleteSandbox(ctx, "gone", 0))
		if d.filesWith(t, s, "hunter2") == nil {
			t.Fatal("a store without a key should have left clear text")
		}

		testkit.Check(t, s.UseKey(ctx, key))
		testkit.Check(t, s.Upgrade(ctx, func() {}))
		write("new")
		wantEqual(t, d.filesWith(t, s, "hunter2"), nil)
		for _, id := range []string{"old", "new"} {
			wantEqual(t, testkit.Must(s.Sandbox(ctx, id)).Spec, secret)
			wantEqual(t, testkit.Must(s.Snapshot(ctx, "p"+id)).Facts, secret)
			wantEqual(t, testkit.Must(s.Record(ctx, store.RecordKey{Name: id})).Value, secret)
		}

		other := d.open(t)
		wantError(t, other.UseKey(ctx, nil), store.ErrKey)
		wantError(t, other.UseKey(ctx, []byte(strings.Repeat("2", 32))), store.ErrKey)
		wantError(t, failure(other.Sandbox(ctx, "new")), store.ErrKey)
		wantEqual(t, len(testkit.Must(other.ExpiredSandboxes(ctx, later, 10))), 2)
	})
}

func TestPruningGivesTheDiskBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sealbox.db")
	ctx, s := t.Context(), database(path).open(t)
	for range 300 { // before the upgrade, the file is as older releases made it
		receipt := newReceipt("", 0)
		receipt.Envelope = make([]byte, 100<<10)
		testkit.Check(t, s.Commit(ctx, &store.Commit{Receipt: receipt}))
	}
	testkit.Check(t, s.UseKey(ctx, key))
	testkit.Check(t, s.Upgrade(ctx, func() {}))
	size := func() int64 { return testkit.Must(os.Stat(path)).Size() }
	wantEqual(t, size() > 29<<20, true)
	wantEqual(t, testkit.Must(s.PruneReceipts(ctx, later)), 300)
	testkit.Eventually(t, func() error {
		if size() > 2<<20 {
			return fmt.Errorf("the database still has %d bytes", size())
		}
		return nil
	})
}
