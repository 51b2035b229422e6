package store_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/postgres"
	"github.com/sealbox-dev/sealbox/internal/store/sqlite"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var (
	alice = store.Owner{Tenant: "acme", Subject: "alice"}
	bob   = store.Owner{Tenant: "acme", Subject: "bob"}
	now   = time.UnixMilli(time.Now().UnixMilli()).UTC()
	later = now.Add(time.Hour)

	shared *storetest.Postgres
)

func sharedPostgres(t testing.TB) *storetest.Postgres {
	if shared == nil {
		shared = storetest.StartPostgres(t)
	}
	return shared
}

// A database is the address of an empty one.
type database string

func (d database) try(t testing.TB) (s *store.Store, err error) {
	if postgres.IsURL(string(d)) {
		s, err = postgres.Open(t.Context(), string(d), true)
	} else {
		s, err = sqlite.Open(t.Context(), string(d), sqlite.Options{Sync: true})
	}
	if err == nil {
		t.Cleanup(func() { testkit.Check(t, s.Close()) })
	}
	return s, err
}

func (d database) open(t testing.TB) *store.Store {
	t.Helper()
	s, err := d.try(t)
	testkit.Check(t, err)
	return s
}

func onEachDatabase(t *testing.T, test func(*testing.T, database)) {
	t.Run("sqlite", func(t *testing.T) { test(t, database(filepath.Join(t.TempDir(), "a b?#%é", "sealbox.db"))) })
	t.Run("postgres", func(t *testing.T) { test(t, database(sharedPostgres(t).NewDatabase(t))) })
}

func onEachStore(t *testing.T, test func(*testing.T, *store.Store)) {
	onEachDatabase(t, func(t *testing.T, d database) { test(t, d.open(t)) })
}

func failure[T any](_ T, err error) error { return err }

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func newSandbox(t testing.TB, s *store.Store, id string, owner store.Owner) store.Sandbox {
	t.Helper()
	sandbox := store.Sandbox{ID: id, Owner: owner, CreatedAt: now, ExpiresAt: later, Holder: "a", Epoch: 1, Spec: []byte(`{}`)}
	testkit.Check(t, s.CreateSandbox(t.Context(), sandbox))
	return sandbox
}

func newReceipt(sandbox string, sequence int64) store.Receipt {
	execution := ids.New()
	return store.Receipt{
		ID: fmt.Sprintf("%x", sha256.Sum256([]byte(execution))), Execution: execution,
		Sandbox: sandbox, Sequence: sequence, Owner: alice, Time: now, Envelope: []byte("\x00\xff" + execution),
	}
}

// step returns the commit that follows a sandbox's head.
func step(sandbox store.Sandbox) *store.Commit {
	receipt := newReceipt(sandbox.ID, sandbox.Sequence+1)
	return &store.Commit{
		Receipt: receipt, Epoch: sandbox.Epoch, Previous: sandbox.Head,
		Progress: store.Progress{Head: receipt.ID, Sequence: receipt.Sequence, Generation: 2, Live: true},
	}
}
