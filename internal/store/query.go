package store

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/internal/memory"
)

// remoteTimeout bounds one operation on a database server, so that one that
// hangs fails calls instead of holding them.
const remoteTimeout = 10 * time.Second

// A querier runs statements: in a transaction, or each by itself.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// statements is a querier that prepares each statement once.
type statements struct {
	prepare  func(context.Context, string) (*sql.Stmt, error)
	prepared sync.Map // query → *sql.Stmt
}

func (s *statements) get(ctx context.Context, query string) (*sql.Stmt, error) {
	if known, ok := s.prepared.Load(query); ok {
		return known.(*sql.Stmt), nil
	}
	fresh, err := s.prepare(ctx, query)
	if err != nil {
		return nil, err
	}
	if known, lost := s.prepared.LoadOrStore(query, fresh); lost {
		return known.(*sql.Stmt), fresh.Close()
	}
	return fresh, nil
}

func (s *statements) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	statement, err := s.get(ctx, query)
	if err != nil {
		return nil, err
	}
	return statement.ExecContext(ctx, args...)
}

func (s *statements) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	statement, err := s.get(ctx, query)
	if err != nil {
		return nil, err
	}
	return statement.QueryContext(ctx, args...)
}

// forget closes the prepared statements.
func (s *statements) forget() {
	s.prepared.Range(func(query, statement any) bool {
		s.prepared.Delete(query)
		_ = statement.(*sql.Stmt).Close()
		return true
	})
}

// A session is a querier with the context that its statements run under.
type session struct {
	ctx context.Context
	querier
}

// exec returns how many rows the statement changed.
func (s session) exec(query string, args ...any) (int64, error) {
	if !storable(args) {
		return 0, fmt.Errorf("text with a NUL byte or invalid UTF-8 %w", ErrInvalid)
	}
	result, err := s.ExecContext(s.ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// change runs a statement that must change a row, and returns none if it does not.
func (s session) change(none error, query string, args ...any) error {
	changed, err := s.exec(query, args...)
	if err == nil && changed == 0 {
		return none
	}
	return err
}

// each calls scan for each row of a query.
func (s session) each(query string, args []any, scan func(*sql.Rows) error) error {
	if !storable(args) {
		return nil // so no row has it
	}
	rows, err := s.QueryContext(s.ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// row reads a query's one row, or returns ErrNotFound.
func (s session) row(query string, args []any, columns ...any) error {
	found := false
	err := s.each(query, args, func(rows *sql.Rows) error {
		found = true
		return rows.Scan(columns...)
	})
	if err == nil && !found {
		return ErrNotFound
	}
	return err
}

// storable holds text to what every database takes, so that they all behave alike.
func storable(args []any) bool {
	for _, arg := range args {
		if text, ok := arg.(string); ok && (!utf8.ValidString(text) || strings.IndexByte(text, 0) >= 0) {
			return false
		}
	}
	return true
}

// read runs queries outside a transaction.
func (s *Store) read(ctx context.Context, queries func(session) error) error {
	if s.group != nil {
		// Watching ctx would cost more than the query does.
		return s.explain(ctx, queries(session{context.Background(), s.reader}))
	}
	bounded, cancel := context.WithTimeout(ctx, remoteTimeout)
	defer cancel()
	return s.explain(ctx, queries(session{bounded, s.db})) // the driver keeps prepared statements
}

func (s *Store) row(ctx context.Context, query string, args []any, columns ...any) error {
	return s.read(ctx, func(db session) error { return db.row(query, args, columns...) })
}

// list returns what scan makes of each row of a query.
func list[T any](ctx context.Context, s *Store, scan func(*sql.Rows) (T, error), query string, args ...any) (all []T, err error) {
	err = s.read(ctx, func(db session) (err error) {
		all, err = collect(db, scan, query, args...)
		return err
	})
	return all, err
}

// collect is list within a session.
func collect[T any](db session, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	var all []T
	err := db.each(query, args, func(rows *sql.Rows) error {
		item, err := scan(rows)
		all = append(all, item)
		return err
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// charged has the memory of each row that scan reads charged to ctx's request. size returns about its bytes.
func charged[T any](ctx context.Context, scan func(*sql.Rows) (T, error), size func(T) int) func(*sql.Rows) (T, error) {
	const copies = 3 // as it is stored, decoded and sent
	return func(rows *sql.Rows) (T, error) {
		item, err := scan(rows)
		return item, cmp.Or(err, memory.Of(ctx).TakeNow(memory.Result, copies*int64(size(item))))
	}
}

// first returns the first of a list, or ErrNotFound.
func first[T any](all []T, err error) (T, error) {
	var none T
	if err != nil {
		return none, err
	}
	if len(all) == 0 {
		return none, ErrNotFound
	}
	return all[0], nil
}

// A writeKind says what a write needs of the disk.
type writeKind int

const (
	// An ordinary write is on the disk when it returns.
	ordinary writeKind = iota
	// An urgent one must also work on a full disk, above all if it empties it.
	urgent
	// A provisional one notes work under way. No caller is told of it, so it need not wait for the disk.
	provisional
)

// write runs changes as one transaction, perhaps more than once. A caller that
// goes away does not interrupt it, which would leave its outcome unknown.
func (s *Store) write(ctx context.Context, changes func(session) error) error {
	return s.writeWith(ctx, ordinary, changes)
}

func (s *Store) writeUrgent(ctx context.Context, changes func(session) error) error {
	return s.writeWith(ctx, urgent, changes)
}

func (s *Store) writeWith(ctx context.Context, kind writeKind, changes func(session) error) error {
	ctx = context.WithoutCancel(ctx)
	if s.group != nil {
		err := s.group.write(kind, changes)
		if err != nil && s.dialect.Full(err) {
			s.group.exclusively(func() {
				err = s.dialect.RetryWhenFull(s.db, kind == urgent, func() error { return s.group.commit([]*pending{{changes: changes}}) })
			})
		}
		return s.explain(ctx, err)
	}
	bounded, cancel := context.WithTimeout(ctx, remoteTimeout)
	defer cancel()
	return s.explain(ctx, s.transact(bounded, changes))
}

func (s *Store) transact(ctx context.Context, changes func(session) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := changes(session{ctx, tx}); err != nil {
		_ = tx.Rollback() // the first error is the one to report
		return err
	}
	return tx.Commit()
}

// change runs one statement that must change a row, and returns none if it does not.
func (s *Store) change(ctx context.Context, none error, query string, args ...any) error {
	return s.changeWith(ctx, ordinary, none, query, args...)
}

func (s *Store) changeWith(ctx context.Context, kind writeKind, none error, query string, args ...any) error {
	statement := func(db session) error { return db.change(none, query, args...) }
	if s.group == nil {
		return s.read(context.WithoutCancel(ctx), statement) // one round trip, not three
	}
	return s.writeWith(ctx, kind, statement)
}

// remove runs one DELETE, and returns how many rows it removed.
func (s *Store) remove(ctx context.Context, query string, args ...any) (removed int64, err error) {
	err = s.writeUrgent(ctx, func(db session) (err error) {
		removed, err = db.exec(query, args...)
		return err
	})
	return removed, err
}
