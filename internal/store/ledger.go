package store

import (
	"context"
	"database/sql"
	"strconv"
	"time"
)

// Receipt is an entry of the ledger.
type Receipt struct {
	ID        string // lower-case hex SHA-256 of its payload
	Execution string // from NewID
	Owner     Owner
	Previous  string // the id of the receipt before it in its sandbox
	CreatedAt time.Time
	Envelope  []byte // JSON; holds digests, never code or output
}

const (
	receiptColumns = `id, execution, tenant, subject, previous, created_at, envelope`
	insertReceipt  = `INSERT INTO ledger (` + receiptColumns + `, id_prefix) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`
)

func (r *Receipt) columns() []any {
	created := r.CreatedAt
	if created.IsZero() {
		created = time.Now()
	}
	return []any{r.ID, r.Execution, r.Owner.Tenant, r.Owner.Subject, r.Previous, millis(created), r.Envelope, idPrefix(r.ID)}
}

// idPrefix stands for an id in the index. Ids are random, so every insert goes
// to another page of it: a fifth of the size keeps it in the cache.
func idPrefix(id string) int64 {
	prefix, _ := strconv.ParseInt(id[:min(len(id), 11)], 16, 64) // 0 for what is no id
	return prefix
}

// Receipt returns an owner's receipt by its id.
func (s *Store) Receipt(ctx context.Context, owner Owner, id string) (Receipt, error) {
	return first(list(ctx, s, scanReceipt,
		`SELECT `+receiptColumns+` FROM ledger WHERE id_prefix = $1 AND id = $2 AND tenant = $3 AND subject = $4`,
		idPrefix(id), id, owner.Tenant, owner.Subject))
}

// ExecutionReceipt returns the receipt of an owner's execution.
func (s *Store) ExecutionReceipt(ctx context.Context, owner Owner, execution string) (Receipt, error) {
	if execution == "" {
		return Receipt{}, ErrNotFound
	}
	return first(list(ctx, s, scanReceipt,
		`SELECT `+receiptColumns+` FROM ledger WHERE execution = $1 AND tenant = $2 AND subject = $3 ORDER BY position`,
		execution, owner.Tenant, owner.Subject))
}

// PruneLedger removes the receipts made before a time, and returns how many.
// It goes from the oldest in short transactions, so it needs no index on time
// and holds no call up.
func (s *Store) PruneLedger(ctx context.Context, before time.Time) (int64, error) {
	return s.deleteInBatches(ctx, `DELETE FROM ledger
		WHERE position IN (SELECT position FROM ledger ORDER BY position LIMIT 256) AND created_at < $1`, millis(before))
}

// deleteInBatches repeats a statement until it removes nothing.
func (s *Store) deleteInBatches(ctx context.Context, query string, args ...any) (total int64, err error) {
	for ctx.Err() == nil {
		var removed int64
		err := s.write(ctx, func(db session) (err error) {
			removed, err = db.exec(query, args...)
			return err
		})
		if err != nil || removed == 0 {
			return total, err
		}
		total += removed
	}
	return total, ctx.Err()
}

func scanReceipt(rows *sql.Rows) (r Receipt, err error) {
	var created int64
	err = rows.Scan(&r.ID, &r.Execution, &r.Owner.Tenant, &r.Owner.Subject, &r.Previous, &created, &r.Envelope)
	r.CreatedAt = fromMillis(created)
	return r, err
}
