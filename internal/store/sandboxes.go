package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Sandbox is a kept sandbox.
type Sandbox struct {
	ID          string
	Owner       Owner
	State       string
	Environment string
	Limits      json.RawMessage // opaque here
	Rollback    bool
	Labels      map[string]string
	CreatedAt   time.Time
	ExpiresAt   time.Time
	Holder      string // the server process that may change it; empty for none
	Progress
}

// Progress is the part of a sandbox that a Commit replaces.
type Progress struct {
	Generation int64
	Live       bool   // its holder has an interpreter with variables for it
	StateLost  bool   // variables were lost, and no result has said so yet
	Used       bool   // guest code has run in it
	Head       string // the id of its last receipt
	Sequence   int64  // the length of its chain
	InFlight   []byte // describes a call that began and has no receipt yet; opaque here
}

const sandboxColumns = `id, tenant, subject, state, environment, limits, rolls_back, labels, created_at, expires_at,
	holder, generation, live, state_lost, used, head, sequence, in_flight`

// CreateSandbox adds a sandbox, or returns ErrConflict if its id is taken.
func (s *Store) CreateSandbox(ctx context.Context, b Sandbox) error {
	return s.change(ctx, ErrConflict, `INSERT INTO sandboxes (`+sandboxColumns+`)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18) ON CONFLICT DO NOTHING`,
		b.ID, b.Owner.Tenant, b.Owner.Subject, b.State, b.Environment, string(b.Limits), b.Rollback, encodeLabels(b.Labels),
		millis(b.CreatedAt), millis(b.ExpiresAt), b.Holder, b.Generation, b.Live, b.StateLost, b.Used, b.Head, b.Sequence, b.InFlight)
}

// Sandbox returns a sandbox, whoever owns it and even if it has expired: the
// caller checks both.
func (s *Store) Sandbox(ctx context.Context, id string) (Sandbox, error) {
	return first(list(ctx, s, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes WHERE id = $1`, id))
}

// SandboxQuery selects a page of the sandboxes that have not expired.
type SandboxQuery struct {
	Owner       Owner
	AllSubjects bool              // all of Owner.Tenant's
	Labels      map[string]string // all must match
	After       string            // the last id of the page before
	Limit       int
}

// Sandboxes lists sandboxes in the order of their ids.
func (s *Store) Sandboxes(ctx context.Context, q SandboxQuery) ([]Sandbox, error) {
	const start = `SELECT ` + sandboxColumns + ` FROM sandboxes WHERE id > $1 AND expires_at > $2 AND tenant = $4`
	query, owner := start+` AND subject = $5 ORDER BY id LIMIT $3`, []any{q.Owner.Tenant, q.Owner.Subject}
	if q.AllSubjects {
		query, owner = start+` ORDER BY id LIMIT $3`, owner[:1]
	}
	batchSize := q.Limit
	if len(q.Labels) > 0 {
		batchSize = max(batchSize, 256)
	}
	var page []Sandbox
	for len(page) < q.Limit {
		batch, err := list(ctx, s, scanSandbox, query, append([]any{q.After, time.Now().UnixMilli(), batchSize}, owner...)...)
		if err != nil {
			return nil, err
		}
		for _, sandbox := range batch {
			if q.After = sandbox.ID; len(page) < q.Limit && hasLabels(sandbox.Labels, q.Labels) {
				page = append(page, sandbox)
			}
		}
		if len(batch) < batchSize {
			break
		}
	}
	return page, nil
}

// CountSandboxes returns how many of a tenant's sandboxes have not expired.
func (s *Store) CountSandboxes(ctx context.Context, tenant string) (count int, err error) {
	err = s.row(ctx, `SELECT count(*) FROM sandboxes WHERE tenant = $1 AND expires_at > $2`, []any{tenant, time.Now().UnixMilli()}, &count)
	return count, err
}

// ExpiredSandboxes lists up to limit sandboxes whose time was over at now, oldest first.
func (s *Store) ExpiredSandboxes(ctx context.Context, now time.Time, limit int) ([]Sandbox, error) {
	return list(ctx, s, scanSandbox,
		`SELECT `+sandboxColumns+` FROM sandboxes WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2`, millis(now), limit)
}

// SetExpiry changes when a sandbox ends.
func (s *Store) SetExpiry(ctx context.Context, id string, at time.Time) error {
	return s.change(ctx, ErrNotFound, `UPDATE sandboxes SET expires_at = $1 WHERE id = $2`, millis(at), id)
}

// SetLabels replaces all of a sandbox's labels.
func (s *Store) SetLabels(ctx context.Context, id string, labels map[string]string) error {
	return s.change(ctx, ErrNotFound, `UPDATE sandboxes SET labels = $1 WHERE id = $2`, encodeLabels(labels), id)
}

// SwapHolder hands a sandbox over, or returns ErrConflict if from does not hold
// it. Read the sandbox again afterwards: from may have changed it until then.
func (s *Store) SwapHolder(ctx context.Context, id, from, to string) error {
	return s.write(ctx, func(db session) error {
		err := db.change(ErrConflict, `UPDATE sandboxes SET holder = $1 WHERE id = $2 AND holder = $3`, to, id, from)
		return orGone(db, id, err)
	})
}

// DeleteSandbox removes a sandbox and its manifest. Its receipts stay.
func (s *Store) DeleteSandbox(ctx context.Context, id string) error {
	return s.write(ctx, func(db session) error {
		if err := db.change(ErrNotFound, `DELETE FROM sandboxes WHERE id = $1`, id); err != nil {
			return err
		}
		_, err := db.exec(`DELETE FROM files WHERE sandbox = $1`, id)
		return err
	})
}

// orGone turns a failed fence into ErrNotFound if the sandbox no longer exists.
func orGone(db session, id string, err error) error {
	if !errors.Is(err, ErrConflict) {
		return err
	}
	if gone := db.row(`SELECT id FROM sandboxes WHERE id = $1`, []any{id}, &id); gone != nil {
		return gone
	}
	return err
}

func scanSandbox(rows *sql.Rows) (b Sandbox, err error) {
	var limits, labels string
	var created, expires int64
	err = rows.Scan(&b.ID, &b.Owner.Tenant, &b.Owner.Subject, &b.State, &b.Environment, &limits, &b.Rollback, &labels,
		&created, &expires, &b.Holder, &b.Generation, &b.Live, &b.StateLost, &b.Used, &b.Head, &b.Sequence, &b.InFlight)
	if err != nil {
		return b, err
	}
	b.CreatedAt, b.ExpiresAt = fromMillis(created), fromMillis(expires)
	if limits != "" {
		b.Limits = json.RawMessage(limits)
	}
	if labels != "" {
		if err := json.Unmarshal([]byte(labels), &b.Labels); err != nil {
			return b, fmt.Errorf("the labels of sandbox %s: %w", b.ID, err)
		}
	}
	return b, nil
}

func encodeLabels(labels map[string]string) string {
	if len(labels) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(labels) // a map of strings always encodes
	return string(encoded)
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, want := range wanted {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}
