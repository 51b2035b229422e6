// Package store keeps what outlives a server process: tokens, sandboxes with
// their manifests and variables, snapshots, the ledger of receipts, calls in flight, idempotency keys
// and small records.
//
// One implementation runs on every database. What differs between them is a
// Dialect, and the packages sqlite and postgres each provide one.
package store

import (
	"cmp"
	"context"
	"crypto/cipher"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/memory"
)

// A store's errors wrap one of these, or the error of the caller's context.
var (
	ErrNotFound    = errors.New("not found")                   // another owner's things too
	ErrConflict    = errors.New("changed by someone else")     // it exists, or a fence failed; nothing was written
	ErrInvalid     = errors.New("cannot be stored")            // nothing was written
	ErrFull        = errors.New("the database's disk is full") // nothing was written
	ErrUnavailable = errors.New("the database is unavailable") // retryable; a write may or may not have happened
)

// Owner is a tenant and, optionally, the end user for whom it acts. Owners
// match exactly: an empty subject is an owner of its own.
type Owner struct {
	Tenant  string
	Subject string
}

// A Dialect is what differs between databases.
type Dialect interface {
	// Types gives the column types of the schema.
	Types() Types
	// SchemaLock is a statement that keeps other migrations out until the
	// transaction ends, or empty if a transaction does that by itself.
	SchemaLock() string
	// CountTables is a query for how many tables there are, be they sealbox's or not.
	CountTables() string
	// Embedded reports whether the database runs in this process with one
	// writer at a time. Its writes are then committed in groups.
	Embedded() bool
	// SetFlush is a statement that says whether the next commits of an embedded
	// database's connection wait for the disk. A new connection's do.
	SetFlush(flush bool) string
	// Full reports whether err says that the disk is full.
	Full(err error) bool
	// Maintain does the database's upkeep, off the path of requests. It is called
	// several times a second while there are writes. Nothing in this process
	// writes while a function passed to exclusively runs.
	Maintain(db *sql.DB, exclusively func(func())) error
	// Rewrite leaves no trace of what some tables used to hold in the database's files.
	Rewrite(ctx context.Context, db *sql.DB, tables []string) error
	// RetryWhenFull finds what room it can on a full disk, and calls retry, in an
	// embedded database. A write that makes room may use what is held back for that.
	RetryWhenFull(db *sql.DB, makesRoom bool, retry func() error) error
}

// Types are a database's names for column types.
type Types struct {
	Text      string // compared and sorted by bytes
	Bytes     string
	Serial    string // a primary key that counts up
	Clustered string // after a table that is best stored in the order of its key
}

// Store is an open database. It is safe for concurrent use, also by several
// processes.
type Store struct {
	db         *sql.DB
	dialect    Dialect
	reader     *statements
	group      *group      // nil unless the database is embedded
	aead       cipher.AEAD // nil until UseKey
	signingKey []byte      // likewise
	tokens     tokenCache
	summing    chan struct{} // has one place, for Totals
	close      func() error
}

// Attach returns a store that owns db, and leaves its schema as it is. It is for reading, and for Load.
func Attach(db *sql.DB, dialect Dialect) *Store {
	return &Store{db: db, dialect: dialect, reader: &statements{prepare: db.PrepareContext}, summing: make(chan struct{}, 1), close: db.Close}
}

// Open brings db's schema up to date and returns a store that owns db.
func Open(ctx context.Context, db *sql.DB, dialect Dialect) (*Store, error) {
	s := Attach(db, dialect)
	if err := s.migrate(ctx, migrations()); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	if !dialect.Embedded() {
		return s, nil
	}
	group, err := newGroup(ctx, db, dialect)
	if err != nil {
		return nil, errors.Join(s.explain(ctx, err), db.Close())
	}
	s.group = group
	s.close = sync.OnceValue(func() error { return errors.Join(group.close(), db.Close()) })
	return s, nil
}

// Embedded reports whether the database is a file of this process's.
func (s *Store) Embedded() bool { return s.dialect.Embedded() }

// Close closes the database. Later calls fail with ErrUnavailable.
func (s *Store) Close() error { return s.close() }

// explain turns a driver's error into one of this package's.
func (s *Store) explain(ctx context.Context, err error) error {
	switch {
	case err == nil, refusal(err), errors.Is(err, ErrNewerSchema), errors.Is(err, memory.ErrBusy), errors.Is(err, memory.ErrTooLarge):
		return err
	case errors.Is(err, ErrKey):
		return ErrKey
	case errors.Is(err, sql.ErrNoRows):
		return ErrNotFound
	case s.dialect.Full(err):
		return fmt.Errorf("%w: %w", ErrFull, err)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("%w: %v", ErrUnavailable, err) //nolint:errorlint // our own deadline must not pass for the caller's
}

// refusal reports whether err is this package's verdict, not a database's failure.
func refusal(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) || errors.Is(err, ErrInvalid)
}

// millis is how a time is stored. The zero time is 0.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func fromMillis(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}

// expiry is how a time is stored where the zero time means never.
func expiry(t time.Time) int64 { return cmp.Or(millis(t), math.MaxInt64) }

func fromExpiry(ms int64) time.Time {
	if ms == math.MaxInt64 {
		return time.Time{}
	}
	return fromMillis(ms)
}
