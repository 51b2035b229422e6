package store

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Snapshot is the record of files and variables that never change, and that
// sandboxes can begin as. Once it has expired no more can, and it stays until
// the last of them has gone.
type Snapshot struct {
	ID        string
	Owner     Owner
	CreatedAt time.Time
	ExpiresAt time.Time // zero for never
	Listed    bool      // it is whole, and its owner asked for it; a fork's is not listed
	Facts     []byte    // opaque here
}

const selectSnapshots = `SELECT id, tenant, subject, created_at, expires_at, listed, facts FROM snapshots WHERE `

// CreateSnapshot adds one with its contents.
func (s *Store) CreateSnapshot(ctx context.Context, p Snapshot, files workspace.Delta, variables workspace.Variables) error {
	manifest, err := encodeDelta(files)
	if err != nil {
		return err
	}
	return s.write(ctx, func(db session) error {
		_, err := db.exec(`INSERT INTO snapshots (id, tenant, subject, created_at, expires_at, listed, facts) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			p.ID, p.Owner.Tenant, p.Owner.Subject, millis(p.CreatedAt), expiry(p.ExpiresAt), p.Listed, s.encrypt(p.Facts))
		if err == nil {
			_, err = db.exec(insertDelta, p.ID, 0, manifest)
		}
		if err == nil {
			err = db.putVariables(p.ID, variables)
		}
		return err
	})
}

// UpdateSnapshot lists a snapshot or ends that, and sets its expiry. It returns ErrNotFound for one that has expired.
func (s *Store) UpdateSnapshot(ctx context.Context, id string, listed bool, expiresAt time.Time) error {
	return s.writeUrgent(ctx, func(db session) error {
		return db.change(ErrNotFound, `UPDATE snapshots SET listed = $2, expires_at = $3 WHERE id = $1 AND expires_at > $4`,
			id, listed, expiry(expiresAt), millis(time.Now()))
	})
}

// Snapshot returns a listed one that has not expired, whoever owns it.
func (s *Store) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	return first(list(ctx, s, s.scanSnapshot, selectSnapshots+`id = $1 AND listed AND expires_at > $2`, id, millis(time.Now())))
}

// Snapshots lists, by id, those of such snapshots whose ids sort after after. A nil subject stands for all of the tenant's.
func (s *Store) Snapshots(ctx context.Context, tenant string, subject *string, after string, limit int) ([]Snapshot, error) {
	const start = selectSnapshots + `tenant = $1 AND listed AND expires_at > $2 AND id > $3`
	scan := charged(ctx, s.scanSnapshot, func(p Snapshot) int { return len(p.Facts) })
	if subject == nil {
		return list(ctx, s, scan, start+` ORDER BY id LIMIT $4`, tenant, millis(time.Now()), after, limit)
	}
	return list(ctx, s, scan, start+` AND subject = $5 ORDER BY id LIMIT $4`, tenant, millis(time.Now()), after, limit, *subject)
}

// UnexpiredSnapshots lists the listed snapshots of all tenants.
func (s *Store) UnexpiredSnapshots(ctx context.Context) ([]Snapshot, error) {
	return list(ctx, s, s.scanSnapshot, selectSnapshots+`listed AND expires_at > $1 ORDER BY id`, millis(time.Now()))
}

// UnusedSnapshots lists some that had expired by a time, and are the base of no sandbox. They lack their facts.
func (s *Store) UnusedSnapshots(ctx context.Context, by time.Time, limit int) ([]Snapshot, error) {
	return list(ctx, s, s.scanSnapshot, strings.Replace(selectSnapshots, "facts", "NULL", 1)+`expires_at <= $1
		AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE base = snapshots.id AND base <> '') LIMIT $2`, millis(by), limit)
}

// DeleteSnapshot removes an unused one.
func (s *Store) DeleteSnapshot(ctx context.Context, id string) error {
	return s.writeUrgent(ctx, func(db session) error {
		_, err := db.exec(`DELETE FROM snapshots WHERE id = $1`, id)
		if err == nil {
			err = db.deleteContents(id)
		}
		return err
	})
}

// A Fork is a new sandbox with the first receipt of its chain.
type Fork struct {
	Sandbox Sandbox
	Receipt Receipt
}

// CreateForks adds all of some sandboxes that begin as a snapshot, or none. It returns ErrNotFound
// if that has expired. One that is not listed was made for these alone, and expires with this.
func (s *Store) CreateForks(ctx context.Context, base string, forks []Fork) error {
	manifest, err := encode(storedDelta{Base: base})
	if err != nil {
		return err
	}
	return s.write(ctx, func(db session) error {
		// The row's lock holds off a deletion until the sandboxes are there to be seen.
		err := db.change(ErrNotFound, `UPDATE snapshots SET expires_at = CASE WHEN listed THEN expires_at ELSE $2 END
			WHERE id = $1 AND expires_at > $2`, base, millis(time.Now()))
		for i := 0; err == nil && i < len(forks); i++ {
			if err = db.change(ErrConflict, insertSandbox, s.columnsOf(&forks[i].Sandbox)...); err == nil {
				_, err = db.exec(insertDelta, forks[i].Sandbox.ID, 0, manifest)
			}
			if err == nil {
				_, err = db.exec(insertReceipt, forks[i].Receipt.columns()...)
			}
		}
		return err
	})
}

func (s *Store) scanSnapshot(rows *sql.Rows) (p Snapshot, err error) {
	var created, expires int64
	err = rows.Scan(&p.ID, &p.Owner.Tenant, &p.Owner.Subject, &created, &expires, &p.Listed, s.decrypted(&p.Facts))
	p.CreatedAt, p.ExpiresAt = fromMillis(created), fromExpiry(expires)
	return p, err
}
