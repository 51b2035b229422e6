package store

import (
	"context"
	"database/sql"
	"time"
)

// Enlist lists a replica until a time. One that has passed takes it off the list.
func (s *Store) Enlist(ctx context.Context, name string, until time.Time) error {
	return s.changeWith(ctx, provisional, nil,
		`INSERT INTO replicas (name, expires_at) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at`, name, millis(until))
}

// Replicas returns the names on that list.
func (s *Store) Replicas(ctx context.Context) ([]string, error) {
	return list(ctx, s, scanText, `SELECT name FROM replicas WHERE expires_at > $1 ORDER BY name`, millis(time.Now()))
}

func scanText(rows *sql.Rows) (text string, err error) {
	err = rows.Scan(&text)
	return text, err
}
