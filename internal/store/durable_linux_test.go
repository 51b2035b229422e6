package store_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/sqlite"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// unflushed counts the pages of a file that the kernel has yet to write.
func unflushed(t *testing.T, path string) uint64 {
	t.Helper()
	file := testkit.Must(os.Open(path))
	defer file.Close()
	var stat unix.Cachestat_t
	if err := unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &stat, 0); err != nil {
		t.Skip("cachestat needs Linux 6.5:", err)
	}
	return stat.Dirty + stat.Writeback
}

// openWhileRead opens a database that another connection keeps reading, so that no checkpoint flushes it.
func openWhileRead(t *testing.T, options sqlite.Options) (s *store.Store, log string) {
	path := filepath.Join(t.TempDir(), "sealbox.db")
	testkit.Check(t, os.WriteFile(path+"-probe", []byte("x"), 0o600))
	if unflushed(t, path+"-probe") == 0 {
		t.Skip("this file system does not show which pages are unflushed")
	}
	testkit.Check(t, testkit.Must(sqlite.Open(t.Context(), path, options)).Close())
	s = testkit.Must(sqlite.Open(t.Context(), path, options))
	t.Cleanup(func() { testkit.Check(t, s.Close()) })
	outside := testkit.Must(sql.Open("sqlite", path))
	t.Cleanup(func() { testkit.Check(t, outside.Close()) })
	testkit.Check(t, testkit.Must(outside.BeginTx(t.Context(), nil)).QueryRowContext(t.Context(), `SELECT count(*) FROM ledger`).Scan(new(int)))
	return s, path + "-wal"
}

func TestCommitIsOnTheDiskWhenItReturns(t *testing.T) {
	s, log := openWhileRead(t, sqlite.Options{Sync: true})
	lazyMarks, flushedCommits := 0, 0
	const calls = 20
	for range calls {
		receipt := newReceipt("", 0)
		testkit.Check(t, s.PutRunning(t.Context(), store.Running{Execution: receipt.Execution}))
		if unflushed(t, log) > 0 {
			lazyMarks++
		}
		testkit.Check(t, s.Commit(t.Context(), &store.Commit{Receipt: receipt, Finished: receipt.Execution}))
		if unflushed(t, log) == 0 {
			flushedCommits++
		}
	}
	// Upkeep may be padding the log, or flushing it, at the moment of a look.
	if flushedCommits < calls/2 || lazyMarks < calls/2 {
		t.Fatalf("of %d calls, %d had their commit flushed and %d did not wait for their mark", calls, flushedCommits, lazyMarks)
	}
}

func TestWithoutSyncAReaderDoesNotStopTheFlush(t *testing.T) {
	s, log := openWhileRead(t, sqlite.Options{})
	testkit.Check(t, s.Commit(t.Context(), &store.Commit{Receipt: newReceipt("", 0)}))
	for waited := 0; unflushed(t, log) > 0; waited++ {
		if waited == 100 { // the kernel's own flush comes after 30 seconds
			t.Fatal("the commit is still not on the disk")
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func TestPostgresCommitsWaitForTheDisk(t *testing.T) {
	for configured, want := range map[string]string{"off": "on", "remote_apply": "remote_apply"} {
		s := database(fmt.Sprint(sharedPostgres(t).NewDatabase(t), "&synchronous_commit=", configured)).open(t)
		wantEqual(t, testkit.Must(s.Text(t.Context(), `SHOW synchronous_commit`)), []string{want})
	}
}
