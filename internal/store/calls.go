package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// Running marks a call in flight, so that another replica can find it and a
// crash leaves a trace of it.
type Running struct {
	Execution, Sandbox, Holder string
	Owner                      Owner
	Facts                      []byte // digests; opaque here
	ExpiresAt                  time.Time
}

const runningColumns = `execution, sandbox, holder, tenant, subject, facts, expires_at`

// PutRunning stores a mark in place of any for its execution.
func (s *Store) PutRunning(ctx context.Context, r Running) error {
	return s.changeWith(ctx, provisional, ErrConflict, `INSERT INTO running (`+runningColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (execution) DO UPDATE SET holder = excluded.holder, facts = excluded.facts, expires_at = excluded.expires_at`,
		r.Execution, r.Sandbox, r.Holder, r.Owner.Tenant, r.Owner.Subject, r.Facts, millis(r.ExpiresAt))
}

// Running returns an execution's mark.
func (s *Store) Running(ctx context.Context, execution string) (Running, error) {
	return first(list(ctx, s, scanRunning, `SELECT `+runningColumns+` FROM running WHERE execution = $1`, execution))
}

// RunningIn lists a sandbox's marks. There are few in all, so they have no index.
func (s *Store) RunningIn(ctx context.Context, sandbox string) ([]Running, error) {
	return list(ctx, s, scanRunning, `SELECT `+runningColumns+` FROM running WHERE sandbox = $1 ORDER BY execution`, sandbox)
}

func scanRunning(rows *sql.Rows) (r Running, err error) {
	var expires int64
	err = rows.Scan(&r.Execution, &r.Sandbox, &r.Holder, &r.Owner.Tenant, &r.Owner.Subject, &r.Facts, &expires)
	r.ExpiresAt = fromMillis(expires)
	return r, err
}

// Answer is the use of an idempotency key.
type Answer struct {
	Owner                Owner
	Key, Request, Holder string // Request is a digest
	Blob                 string // where the answer is; empty while the call runs
	ExpiresAt            time.Time
}

const upsertAnswer = `INSERT INTO answers (tenant, subject, name, request, holder, blob, expires_at) VALUES ($1, $2, $3, $4, $5, $6, $7)
	ON CONFLICT (tenant, subject, name) DO UPDATE
	SET request = excluded.request, holder = excluded.holder, blob = excluded.blob, expires_at = excluded.expires_at`

func (a *Answer) columns() []any {
	return []any{a.Owner.Tenant, a.Owner.Subject, a.Key, a.Request, a.Holder, a.Blob, millis(a.ExpiresAt)}
}

// ClaimAnswer stores a unless its key is in use at now, and returns the use
// that then stands.
func (s *Store) ClaimAnswer(ctx context.Context, a Answer, now time.Time) (got Answer, claimed bool, err error) {
	kind := ordinary
	if a.Blob == "" {
		kind = provisional
	}
	for {
		err := s.changeWith(ctx, kind, ErrConflict, upsertAnswer+` WHERE answers.expires_at < $8`, append(a.columns(), millis(now))...)
		if !errors.Is(err, ErrConflict) {
			return a, err == nil, err
		}
		got := Answer{Owner: a.Owner, Key: a.Key}
		var expires int64
		err = s.row(ctx, `SELECT request, holder, blob, expires_at FROM answers WHERE tenant = $1 AND subject = $2 AND name = $3`,
			[]any{a.Owner.Tenant, a.Owner.Subject, a.Key}, &got.Request, &got.Holder, &got.Blob, &expires)
		if !errors.Is(err, ErrNotFound) { // or else it was released in between
			got.ExpiresAt = fromMillis(expires)
			return got, false, err
		}
	}
}

// ReleaseAnswer frees a key if this holder has claimed it and stored no answer.
func (s *Store) ReleaseAnswer(ctx context.Context, owner Owner, key, holder string) error {
	return s.changeWith(ctx, provisional, nil, `DELETE FROM answers WHERE tenant = $1 AND subject = $2 AND name = $3 AND holder = $4 AND blob = ''`,
		owner.Tenant, owner.Subject, key, holder)
}

// Expire removes the marks, answers, replicas and records whose time was over at now.
func (s *Store) Expire(ctx context.Context, now time.Time) error {
	for _, table := range []struct{ name, key string }{
		{"running", "execution"},
		{"answers", "tenant, subject, name"},
		{"replicas", "name"},
		{"records", "kind, tenant, subject, name"},
	} {
		expired := ` FROM ` + table.name + ` WHERE expires_at < $1`
		query := `DELETE` + expired + ` AND (` + table.key + `) IN (SELECT ` + table.key + expired + ` LIMIT $2)`
		for removed := int64(pruneBatch); removed == pruneBatch; {
			var err error
			if removed, err = s.remove(ctx, query, millis(now), pruneBatch); err != nil {
				return err
			}
		}
	}
	return nil
}
