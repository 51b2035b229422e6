package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/postgres"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestTokenIsRevokedForEveryProcess(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		ctx, command, server := t.Context(), d.open(t), d.open(t)
		token, secret, err := command.CreateToken(ctx, store.Token{Tenant: "acme", Subject: "é'; --", Admin: true, State: "none"})
		testkit.Check(t, err)
		if !regexp.MustCompile(`^e2b_[0-9a-f]{40}$`).MatchString(secret) {
			t.Fatalf("E2B's clients would refuse %s", secret)
		}
		wantError(t, failure(server.Authenticate(ctx, secret+"0")), store.ErrNotFound)
		wantError(t, failure(server.Authenticate(ctx, token.ID)), store.ErrNotFound)
		wantEqual(t, testkit.Must(server.Authenticate(ctx, secret)), token)
		wantEqual(t, testkit.Must(server.Token(ctx, token.ID)), token)

		testkit.Check(t, command.RevokeToken(ctx, token.ID))
		wantError(t, failure(server.Authenticate(ctx, secret)), store.ErrNotFound)
		wantError(t, failure(server.Token(ctx, token.ID)), store.ErrNotFound)
		wantError(t, command.RevokeToken(ctx, "other"), store.ErrNotFound)
		if listed := testkit.Must(server.Tokens(ctx)); len(listed) != 1 || listed[0].RevokedAt.IsZero() {
			t.Fatalf("the list is %+v", listed)
		}
	})
}

func TestDatabaseFilesArePrivateAndHoldNoSecret(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sealbox.db")
	_, secret, err := database(path).open(t).CreateToken(t.Context(), store.Token{Tenant: "acme"})
	testkit.Check(t, err)
	files := testkit.Must(filepath.Glob(path + "*"))
	wantEqual(t, len(files), 4)
	for _, file := range files {
		wantEqual(t, testkit.Must(os.Stat(file)).Mode().Perm(), 0o600)
		if bytes.Contains(testkit.Must(os.ReadFile(file)), []byte(secret[4:])) {
			t.Errorf("%s holds the secret", file)
		}
	}
}

func TestFirstStartsAtOnceMigrateOnce(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		var starts sync.WaitGroup
		for range 6 {
			starts.Go(func() {
				if _, err := d.try(t); err != nil {
					t.Error(err)
				}
			})
		}
		starts.Wait()
		wantEqual(t, testkit.Must(d.open(t).Text(t.Context(), `SELECT version FROM schema_version`)), []string{fmt.Sprint(store.SchemaVersion)})
	})
}

func TestMigrationKeepsDataAndANewerSchemaIsRefused(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		ctx, s := t.Context(), d.open(t)
		sandbox := newSandbox(t, s, "s", alice)
		const add = `ALTER TABLE sandboxes ADD COLUMN note {text} NOT NULL DEFAULT 'new'`
		if err := s.MigrateFurther(ctx, add, `not SQL`); err == nil || !strings.Contains(err.Error(), fmt.Sprint("version ", store.SchemaVersion+2)) {
			t.Fatalf("a broken migration gave %v", err)
		}
		d.open(t) // it left nothing half done
		testkit.Check(t, s.MigrateFurther(ctx, add))
		wantEqual(t, testkit.Must(s.Sandbox(ctx, "s")), sandbox)
		wantEqual(t, testkit.Must(s.Text(ctx, `SELECT note FROM sandboxes`)), []string{"new"})
		wantError(t, failure(d.try(t)), store.ErrNewerSchema)
	})
}

func TestFileThatIsNoDatabaseIsLeftAlone(t *testing.T) {
	path, text := filepath.Join(t.TempDir(), "notes"), []byte(strings.Repeat("my notes\n", 100))
	testkit.Check(t, os.WriteFile(path, text, 0o600))
	if _, err := database(path).try(t); err == nil || !strings.Contains(err.Error(), "not a database") {
		t.Fatalf("got %v", err)
	}
	wantEqual(t, testkit.Must(os.ReadFile(path)), text)
}

func TestTextThatADatabaseCannotHold(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		newSandbox(t, s, "s", alice)
		for _, id := range []string{"s\x00", "\xff"} {
			wantError(t, failure(s.Sandbox(t.Context(), id)), store.ErrNotFound)
			wantError(t, failure(s.Receipt(t.Context(), id)), store.ErrNotFound)
			wantError(t, s.CreateSandbox(t.Context(), store.Sandbox{ID: id}), store.ErrInvalid)
		}
	})
}

func TestPostgresRestartIsRetryable(t *testing.T) {
	ctx, server := t.Context(), sharedPostgres(t)
	d := database(server.NewDatabase(t))
	s := d.open(t)
	sandbox := newSandbox(t, s, "s", alice)

	server.Stop()
	_, opening := d.try(t)
	down := []error{opening, failure(s.Tokens(ctx)), s.Commit(ctx, step(sandbox)), failure(s.Sandbox(ctx, "s")), failure(s.Authenticate(ctx, "e2b_0"))}
	server.Start(t)
	for _, err := range down {
		wantError(t, err, store.ErrUnavailable)
	}
	testkit.Eventually(t, func() error { return s.Commit(ctx, step(sandbox)) })
}

func TestBadURLDoesNotShowItsPassword(t *testing.T) {
	_, err := postgres.Open(t.Context(), "postgres://user:hunter2%zz@127.0.0.1:bad/db", true)
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("got %v", err)
	}
}

func TestOnlyOneClaimsAnIdempotencyKey(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		ctx := t.Context()
		claim := func(a store.Answer, at time.Time, want store.Answer, wantClaimed bool) {
			t.Helper()
			got, claimed, err := s.ClaimAnswer(ctx, a, at)
			testkit.Check(t, err)
			wantEqual(t, got, want)
			wantEqual(t, claimed, wantClaimed)
		}
		first := store.Answer{Owner: alice, Key: "k", Request: "r", Holder: "a", ExpiresAt: later}
		second, others := first, first
		second.Holder, others.Owner = "b", bob
		claim(first, now, first, true)
		claim(others, now, others, true)
		testkit.Check(t, s.ReleaseAnswer(ctx, alice, "k", "b"))
		claim(second, now, first, false)
		testkit.Check(t, s.ReleaseAnswer(ctx, alice, "k", "a"))
		claim(second, now, second, true)

		second.Blob = "blob"
		testkit.Check(t, s.Commit(ctx, &store.Commit{Receipt: newReceipt("", 0), Answer: &second}))
		testkit.Check(t, s.ReleaseAnswer(ctx, alice, "k", "b"))
		claim(first, now, second, false)
		claim(first, later.Add(time.Second), first, true)
	})
}

func TestRecords(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		ctx := t.Context()
		record := func(owner store.Owner, name, value string, expires time.Time) store.Record {
			return store.Record{RecordKey: store.RecordKey{Kind: "kind", Owner: owner, Name: name}, Value: []byte(value), ExpiresAt: expires}
		}
		a, b, gone := record(alice, "a", "1", time.Time{}), record(alice, "b", "2", later), record(alice, "c", "3", now.Add(-time.Second))
		testkit.Check(t, errors.Join(s.AddRecord(ctx, b), s.AddRecord(ctx, a), s.AddRecord(ctx, gone), s.AddRecord(ctx, record(bob, "a", "4", later))))
		wantError(t, s.AddRecord(ctx, a), store.ErrConflict)
		wantEqual(t, testkit.Must(s.Record(ctx, a.RecordKey)), a)
		wantEqual(t, testkit.Must(s.Records(ctx, store.RecordKey{Kind: "kind", Owner: alice}, 10)), []store.Record{a, b})
		wantEqual(t, testkit.Must(s.Records(ctx, a.RecordKey, 10)), []store.Record{b})

		wantError(t, failure(s.Record(ctx, gone.RecordKey)), store.ErrNotFound)
		testkit.Check(t, s.AddRecord(ctx, gone))
		testkit.Check(t, s.DeleteRecord(ctx, a.RecordKey))
		wantError(t, s.DeleteRecord(ctx, a.RecordKey), store.ErrNotFound)
	})
}

func TestExpireRemovesOnlyWhatIsOver(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store.Store) {
		ctx := t.Context()
		for i := range 301 {
			name, expires := ids.New(), now
			if i == 0 {
				name, expires = "kept", later
			}
			_, _, err := s.ClaimAnswer(ctx, store.Answer{Key: name, ExpiresAt: expires}, now)
			testkit.Check(t, errors.Join(err, s.PutRunning(ctx, store.Running{Execution: name, ExpiresAt: expires}),
				s.AddRecord(ctx, store.Record{RecordKey: store.RecordKey{Name: name}, ExpiresAt: expires})))
		}
		testkit.Check(t, s.Expire(ctx, now.Add(time.Minute)))
		wantEqual(t, testkit.Must(s.Text(ctx, `SELECT name FROM answers UNION ALL SELECT execution FROM running UNION ALL SELECT name FROM records`)),
			[]string{"kept", "kept", "kept"})
	})
}
