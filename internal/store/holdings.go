package store

import (
	"context"
	"database/sql"
	"time"
)

// A Holding is something that a tenant has on the disk.
type Holding struct {
	Tenant    string
	Name      string
	ExpiresAt time.Time
	Bytes     int64 // that the database itself has for it
}

func scanHolding(rows *sql.Rows) (h Holding, err error) {
	var expires int64
	err = rows.Scan(&h.Tenant, &h.Name, &expires, &h.Bytes)
	h.ExpiresAt = fromExpiry(expires)
	return h, err
}

// Folders lists every sandbox and snapshot, by its id, whether or not it has expired.
func (s *Store) Folders(ctx context.Context) ([]Holding, error) {
	return list(ctx, s, scanHolding, `SELECT tenant, id, expires_at, size +
			coalesce((SELECT sum(length(delta)) FROM manifests WHERE sandbox = id), 0) +
			coalesce((SELECT length(layers) FROM variables WHERE sandbox = id), 0)
		FROM (SELECT tenant, id, expires_at, coalesce(length(spec), 0) AS size FROM sandboxes
			UNION ALL SELECT tenant, id, expires_at, length(facts) FROM snapshots) AS folders`)
}

// ManifestBytes returns the size of the deltas that Files would read.
func (s *Store) ManifestBytes(ctx context.Context, b Sandbox) (bytes int64, err error) {
	err = s.row(ctx, `SELECT coalesce(sum(length(delta)), 0) FROM manifests WHERE sandbox IN ($1, $2)`, []any{b.ID, b.Base}, &bytes)
	return bytes, err
}

// Answers lists the kept answers, by their blobs.
func (s *Store) Answers(ctx context.Context) ([]Holding, error) {
	return list(ctx, s, scanHolding, `SELECT tenant, blob, expires_at, length(name) + length(blob) FROM answers WHERE blob <> ''`)
}

// LedgerBytes counts each tenant's receipts. It goes on from its last count
// unless receipts have been pruned since. It is not safe for concurrent use.
type LedgerBytes struct {
	ByTenant map[string]int64

	counted, rows int64 // the last position, and how many rows were at or before it
}

// Update brings the count up to date.
func (l *LedgerBytes) Update(ctx context.Context, s *Store) error {
	const batch, overhead = 20_000, 300 // rows at a time, and each one's bytes in other columns and indexes
	var last, rows int64
	err := s.row(ctx, `SELECT coalesce((SELECT max(position) FROM ledger), 0), (SELECT count(*) FROM ledger WHERE position <= $1)`, []any{l.counted}, &last, &rows)
	if err == nil && (rows != l.rows || l.ByTenant == nil) {
		*l = LedgerBytes{ByTenant: map[string]int64{}}
	}
	for err == nil && l.counted < last {
		to := min(l.counted+batch, last)
		var sums []Holding
		sums, err = list(ctx, s, func(r *sql.Rows) (h Holding, err error) {
			var count int64
			err = r.Scan(&h.Tenant, &count, &h.Bytes)
			h.Bytes, l.rows = h.Bytes+count*overhead, l.rows+count
			return h, err
		}, `SELECT tenant, count(*), coalesce(sum(length(envelope)), 0) FROM ledger WHERE position > $1 AND position <= $2 GROUP BY tenant`, l.counted, to)
		for _, sum := range sums {
			l.ByTenant[sum.Tenant] += sum.Bytes
		}
		if err == nil {
			l.counted = to
		}
	}
	return err
}
