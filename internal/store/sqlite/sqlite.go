// Package sqlite opens a store in a file.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/sealbox-dev/sealbox/internal/durable"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// Options say how a database is kept.
type Options struct {
	// Sync makes each commit wait for the disk. Without it a commit survives
	// the death of the process, but a power cut can lose those since
	// the last Maintain.
	Sync bool
}

const (
	busyTimeout = 10 * time.Second
	connections = 8
)

// Open opens the database at path, and makes it on first use.
func Open(ctx context.Context, path string, options Options) (*store.Store, error) {
	db, d, err := connect(path, options)
	if err != nil {
		return nil, err
	}
	if err := useLog(ctx, db); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the database %s: %w", path, err), db.Close())
	}
	opened, err := store.Open(ctx, db, d)
	if err != nil {
		return nil, fmt.Errorf("opening the database %s: %w", path, err)
	}
	d.reserve.refill()
	_ = d.log.flush(0) // a process that was killed may have left its last commit unflushed
	return opened, nil
}

// Attach is Open for store.Attach. It changes nothing in a file that exists.
func Attach(path string, options Options) (*store.Store, error) {
	db, d, err := connect(path, options)
	if err != nil {
		return nil, err
	}
	return store.Attach(db, d), nil
}

func connect(path string, options Options) (*sql.DB, dialect, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = create(path)
	}
	if err != nil {
		return nil, dialect{}, fmt.Errorf("opening the database: %w", err)
	}
	_, _ = driver.Fdatasync(true) // spares each commit a write of the file's times; else it uses fsync
	d := dialect{options, logFile(path + "-wal"), reserve(path + "-reserve")}
	db, err := sql.Open("sqlite", d.address(path))
	if err != nil {
		return nil, d, fmt.Errorf("opening the database %s: %w", path, err)
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return db, d, nil
}

// create makes the file private; SQLite gives its side files the same mode. It
// does not open one that exists, as closing that would drop this process's locks.
func create(path string) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), durable.SyncFolder(filepath.Dir(path)))
}

func (d dialect) address(path string) string {
	query := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {
			fmt.Sprintf("busy_timeout(%d)", busyTimeout.Milliseconds()),
			d.synchronous(true),
			"wal_autocheckpoint(0)", // see Maintain
			fmt.Sprintf("journal_size_limit(%d)", logBytes),
			"temp_store(MEMORY)",
		},
	}
	path = "/" + strings.TrimPrefix(filepath.ToSlash(path), "/") // a Windows path has none
	return (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()
}

// useLog turns on the write-ahead log. SQLite does not wait its turn for that,
// so two first starts at once need the loop.
func useLog(ctx context.Context, db *sql.DB) error {
	deadline := time.Now().Add(busyTimeout)
	for {
		_, err := db.ExecContext(ctx, `PRAGMA journal_mode = WAL`)
		if code(err)&0xff != codes.SQLITE_BUSY || time.Now().After(deadline) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func code(err error) int {
	if failure, ok := errors.AsType[*driver.Error](err); ok {
		return failure.Code()
	}
	return 0
}

type dialect struct {
	Options
	log     logFile
	reserve reserve
}

func (d dialect) synchronous(flush bool) string {
	if flush && d.Sync {
		return "synchronous(FULL)"
	}
	return "synchronous(NORMAL)"
}

func (d dialect) SetFlush(flush bool) string { return "PRAGMA " + d.synchronous(flush) }

func (dialect) Types() store.Types {
	return store.Types{Text: "TEXT", Bytes: "BLOB", Serial: "INTEGER PRIMARY KEY", Clustered: "WITHOUT ROWID"}
}

func (dialect) SchemaLock() string { return "" }

func (dialect) CountTables() string { return `SELECT count(*) FROM sqlite_schema` }

func (dialect) Embedded() bool { return true }

func (dialect) Full(err error) bool {
	return code(err) == codes.SQLITE_FULL || code(err) == codes.SQLITE_IOERR_SHMSIZE
}

// Maintain copies the log into the database while writers go on. The log starts
// over only once all of it is copied, so under steady load the last few pages
// are now and then copied with the writers held.
func (d dialect) Maintain(db *sql.DB, exclusively func(func())) error {
	exclusively(d.reserve.refill)
	pages, err := checkpoint(db)
	if pages >= restartPages {
		_, _ = checkpoint(db) // leaves less for the pause
		exclusively(func() { _, err = checkpoint(db) })
	}
	if err == nil { // else a reader would keep the log growing
		err = vacuum(db, exclusively)
	}
	return errors.Join(err, d.log.flush(pages))
}

func (d dialect) RetryWhenFull(db *sql.DB, makesRoom bool, retry func() error) error {
	_, _ = checkpoint(db) // if it can finish, the log starts over
	if makesRoom {
		d.reserve.release()
		defer d.reserve.refill()
	}
	return retry()
}

func checkpoint(db *sql.DB) (pages int, err error) {
	var busy, copied int
	err = db.QueryRowContext(context.Background(), `PRAGMA wal_checkpoint(PASSIVE)`).Scan(&busy, &pages, &copied)
	if err == nil && (busy != 0 || copied < pages) {
		err = errors.New("a reader kept part of the log from being copied")
	}
	return pages, err
}
