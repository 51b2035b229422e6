package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Sandbox is a kept sandbox's record.
type Sandbox struct {
	ID                   string
	Owner                Owner
	CreatedAt, ExpiresAt time.Time
	Holder               string        // the server process that serves it; may be empty
	Epoch                int64         // raised by each Claim, and the fence of every write
	Spec                 []byte        // its state, environment, limits and labels; opaque here
	Base                 string        // the snapshot that it began as, whose blobs it shares
	CPU                  time.Duration // that its calls and processes have used
	Progress
}

// Progress is what each entry of a sandbox's chain changes.
type Progress struct {
	Head       string // the id of the last receipt
	Sequence   int64  // the count of receipts
	Generation int64
	Live       bool // an interpreter holds variables that are not saved
	Lost       bool // the next result must say that variables were lost
	Paused     bool
}

const sandboxColumns = `id, tenant, subject, created_at, expires_at, holder, epoch, spec, head, sequence, generation, live, lost, paused, base, cpu_us`

const insertSandbox = `INSERT INTO sandboxes (` + sandboxColumns + `)
	VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, 0) ON CONFLICT DO NOTHING`

func (s *Store) columnsOf(b *Sandbox) []any {
	return []any{
		b.ID, b.Owner.Tenant, b.Owner.Subject, millis(b.CreatedAt), millis(b.ExpiresAt), b.Holder, b.Epoch, s.encrypt(b.Spec),
		b.Head, b.Sequence, b.Generation, b.Live, b.Lost, b.Paused, b.Base,
	}
}

// CreateSandbox adds a sandbox, or returns ErrConflict if its id is taken.
func (s *Store) CreateSandbox(ctx context.Context, b Sandbox) error {
	return s.change(ctx, ErrConflict, insertSandbox, s.columnsOf(&b)...)
}

// Sandbox returns a sandbox, whoever owns it and even if it has expired: the
// caller checks both.
func (s *Store) Sandbox(ctx context.Context, id string) (Sandbox, error) {
	return first(list(ctx, s, s.scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes WHERE id = $1`, id))
}

// Sandboxes lists, by id, the sandboxes that outlive now and whose ids sort
// after after. A nil subject stands for all of the tenant's.
func (s *Store) Sandboxes(ctx context.Context, tenant string, subject *string, now time.Time, after string, limit int) ([]Sandbox, error) {
	const start = `SELECT ` + sandboxColumns + ` FROM sandboxes WHERE tenant = $1 AND expires_at > $2 AND id > $3`
	scan := charged(ctx, s.scanSandbox, func(b Sandbox) int { return len(b.Spec) })
	if subject == nil {
		return list(ctx, s, scan, start+` ORDER BY id LIMIT $4`, tenant, millis(now), after, limit)
	}
	return list(ctx, s, scan, start+` AND subject = $5 ORDER BY id LIMIT $4`, tenant, millis(now), after, limit, *subject)
}

// CountSandboxes returns how many of a tenant's sandboxes and listed snapshots outlive now.
func (s *Store) CountSandboxes(ctx context.Context, tenant string, now time.Time) (count int, err error) {
	err = s.row(ctx, `SELECT (SELECT count(*) FROM sandboxes WHERE tenant = $1 AND expires_at > $2) +
		(SELECT count(*) FROM snapshots WHERE tenant = $1 AND expires_at > $2 AND listed)`, []any{tenant, millis(now)}, &count)
	return count, err
}

// ExpiredSandboxes lists up to limit sandboxes whose time was over at now, oldest first.
// They lack their specs, so that they can be deleted without the key.
func (s *Store) ExpiredSandboxes(ctx context.Context, now time.Time, limit int) ([]Sandbox, error) {
	return list(ctx, s, s.scanSandbox,
		`SELECT `+strings.Replace(sandboxColumns, "spec", "NULL", 1)+` FROM sandboxes WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2`, millis(now), limit)
}

// UnexpiredSandboxes lists, by id, all of a scope's sandboxes that outlive now.
func (s *Store) UnexpiredSandboxes(ctx context.Context, scope Scope, now time.Time) ([]Sandbox, error) {
	owned, args := scope.where(millis(now))
	scan := charged(ctx, s.scanSandbox, func(b Sandbox) int { return len(b.Spec) })
	return list(ctx, s, scan, `SELECT `+sandboxColumns+` FROM sandboxes WHERE expires_at > $1 AND `+owned+` ORDER BY id`, args...)
}

// Claim gives a sandbox a holder and the next epoch, and returns it as it then is.
func (s *Store) Claim(ctx context.Context, id string, epoch int64, holder string) (claimed Sandbox, err error) {
	err = s.writeUrgent(ctx, func(db session) error {
		if err := db.fenced(id, `UPDATE sandboxes SET holder = $3, epoch = epoch + 1 WHERE id = $1 AND epoch = $2`, epoch, holder); err != nil {
			return err
		}
		return db.each(`SELECT `+sandboxColumns+` FROM sandboxes WHERE id = $1`, []any{id}, func(rows *sql.Rows) (err error) {
			claimed, err = s.scanSandbox(rows)
			return err
		})
	})
	return claimed, err
}

// UpdateSandbox replaces a sandbox's expiry and spec.
func (s *Store) UpdateSandbox(ctx context.Context, id string, epoch int64, expiresAt time.Time, spec []byte) error {
	return s.write(ctx, func(db session) error {
		return db.fenced(id, `UPDATE sandboxes SET expires_at = $3, spec = $4 WHERE id = $1 AND epoch = $2`, epoch, millis(expiresAt), s.encrypt(spec))
	})
}

// DeleteSandbox removes a sandbox with its manifest, its variables and its calls in flight.
// Its receipts stay.
func (s *Store) DeleteSandbox(ctx context.Context, id string, epoch int64) error {
	return s.writeUrgent(ctx, func(db session) error {
		err := db.fenced(id, `DELETE FROM sandboxes WHERE id = $1 AND epoch = $2`, epoch)
		if err == nil {
			err = db.deleteContents(id)
		}
		if err == nil {
			_, err = db.exec(`DELETE FROM running WHERE sandbox = $1`, id)
		}
		return err
	})
}

// fenced runs a statement on the sandbox whose id is its $1. If that changes
// nothing the error is ErrConflict, and also ErrNotFound if the sandbox is gone.
func (s session) fenced(id, query string, args ...any) error {
	err := s.change(ErrConflict, query, append([]any{id}, args...)...)
	if errors.Is(err, ErrConflict) && errors.Is(s.row(`SELECT id FROM sandboxes WHERE id = $1`, []any{id}, &id), ErrNotFound) {
		return fmt.Errorf("%w: %w", ErrConflict, ErrNotFound)
	}
	return err
}

func (s *Store) scanSandbox(rows *sql.Rows) (b Sandbox, err error) {
	var created, expires, cpu int64
	err = rows.Scan(&b.ID, &b.Owner.Tenant, &b.Owner.Subject, &created, &expires, &b.Holder, &b.Epoch, s.decrypted(&b.Spec),
		&b.Head, &b.Sequence, &b.Generation, &b.Live, &b.Lost, &b.Paused, &b.Base, &cpu)
	b.CreatedAt, b.ExpiresAt, b.CPU = fromMillis(created), fromMillis(expires), time.Duration(cpu)*time.Microsecond
	return b, err
}
