package store

import (
	"context"
	"database/sql"
	"time"
)

// RecordKey names a record. Each user of records has a Kind of its own.
type RecordKey struct {
	Kind  string
	Owner Owner // zero for the server's own
	Name  string
}

// Record is a small value that all of a service's processes see, such as an
// object of another protocol's. One that has expired does not exist.
type Record struct {
	RecordKey
	Value     []byte
	ExpiresAt time.Time // zero for never
}

const recordKey = `kind = $1 AND tenant = $2 AND subject = $3 AND name = $4`

func (k RecordKey) with(more ...any) []any {
	return append([]any{k.Kind, k.Owner.Tenant, k.Owner.Subject, k.Name}, more...)
}

// AddRecord stores a new record, or returns ErrConflict if there is one.
func (s *Store) AddRecord(ctx context.Context, r Record) error {
	value := s.encrypt(append([]byte{}, r.Value...)) // nil would be NULL
	return s.change(ctx, ErrConflict, `INSERT INTO records (kind, tenant, subject, name, value, expires_at) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (kind, tenant, subject, name) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
		WHERE records.expires_at <= $7`, r.with(value, expiry(r.ExpiresAt), time.Now().UnixMilli())...)
}

// Record returns a record.
func (s *Store) Record(ctx context.Context, key RecordKey) (Record, error) {
	return first(list(ctx, s, s.recordsOf(key),
		`SELECT name, value, expires_at FROM records WHERE `+recordKey+` AND expires_at > $5`, key.with(time.Now().UnixMilli())...))
}

// Records lists up to limit records with after's kind and owner, whose names
// sort after its name.
func (s *Store) Records(ctx context.Context, after RecordKey, limit int) ([]Record, error) {
	return list(ctx, s, charged(ctx, s.recordsOf(after), func(r Record) int { return len(r.Value) }), `SELECT name, value, expires_at FROM records
		WHERE kind = $1 AND tenant = $2 AND subject = $3 AND name > $4 AND expires_at > $5 ORDER BY name LIMIT $6`,
		after.with(time.Now().UnixMilli(), limit)...)
}

// DeleteRecord removes a record.
func (s *Store) DeleteRecord(ctx context.Context, key RecordKey) error {
	return s.change(ctx, ErrNotFound, `DELETE FROM records WHERE `+recordKey+` AND expires_at > $5`, key.with(time.Now().UnixMilli())...)
}

// recordsOf scans the records of a key's kind and owner.
func (s *Store) recordsOf(key RecordKey) func(*sql.Rows) (Record, error) {
	return func(rows *sql.Rows) (Record, error) {
		r := Record{RecordKey: key}
		var expires int64
		err := rows.Scan(&r.Name, s.decrypted(&r.Value), &expires)
		r.ExpiresAt = fromExpiry(expires)
		return r, err
	}
}
