package store

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"time"
)

// Receipt is an entry of the ledger. Whoever reads one checks its Owner.
type Receipt struct {
	ID        string // lower-case hex SHA-256 of its payload
	Execution string // empty for an entry that is not a call
	Sandbox   string // empty for a one-shot
	Sequence  int64
	Owner     Owner
	Time      time.Time
	Envelope  []byte // holds digests, never code or output
	Used      Used   // is added to its owner's totals, and is not read back
}

const (
	receiptColumns = `id, execution, sandbox, sequence, tenant, subject, created_at, envelope`
	insertReceipt  = `INSERT INTO ledger (` + receiptColumns + `, id_prefix, calls, cpu_us, wall_us) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`
	selectReceipts = `SELECT ` + receiptColumns + ` FROM ledger WHERE `

	// pruneBatch is how many rows one transaction removes, so that no call waits long for it.
	pruneBatch = 256
)

func (r *Receipt) columns() []any {
	return []any{
		r.ID, r.Execution, r.Sandbox, r.Sequence, r.Owner.Tenant, r.Owner.Subject, millis(r.Time), r.Envelope,
		idPrefix(r.ID), r.Used.Calls, r.Used.CPU.Microseconds(), r.Used.Wall.Microseconds(),
	}
}

// idPrefix stands for an id in the index. Ids are random, so every insert goes
// to another page of it: a fifth of the size keeps it in the cache.
func idPrefix(id string) int64 {
	prefix, _ := strconv.ParseInt(id[:min(len(id), 11)], 16, 64) // 0 for what is no id
	return prefix
}

// Receipt returns a receipt by its id.
func (s *Store) Receipt(ctx context.Context, id string) (Receipt, error) {
	return first(list(ctx, s, chargedReceipts(ctx), selectReceipts+`id_prefix = $1 AND id = $2`, idPrefix(id), id))
}

// ReceiptOf returns an execution's receipt.
func (s *Store) ReceiptOf(ctx context.Context, execution string) (Receipt, error) {
	return first(list(ctx, s, chargedReceipts(ctx), selectReceipts+`execution = $1 AND execution <> '' ORDER BY position`, execution))
}

// Chain lists a sandbox's receipts in order, also after the sandbox is gone. It stops once the list FillsPage.
func (s *Store) Chain(ctx context.Context, sandbox string, afterSequence int64, limit int) ([]Receipt, error) {
	return s.receiptPage(ctx, selectReceipts+`sandbox = $1 AND sandbox <> '' AND sequence > $2 ORDER BY sequence LIMIT $3`, sandbox, afterSequence, limit)
}

// Receipts lists an owner's in the order of time, as Chain does a sandbox's. It begins at since, or if
// after is a receipt of that very time, behind it. It ends before until, unless that is zero.
func (s *Store) Receipts(ctx context.Context, owner Owner, since time.Time, after string, until time.Time, limit int) ([]Receipt, error) {
	return s.receiptPage(ctx, selectReceipts+`tenant = $1 AND subject = $2 AND created_at >= $3 AND created_at < $4 AND (created_at > $3 OR
		position > coalesce((SELECT min(position) FROM ledger WHERE id_prefix = $5 AND id = $6 AND tenant = $1 AND subject = $2), 0))
		ORDER BY created_at, position LIMIT $7`, owner.Tenant, owner.Subject, millis(since), expiry(until), idPrefix(after), after, limit)
}

func (s *Store) receiptPage(ctx context.Context, query string, args ...any) (page []Receipt, err error) {
	scan, full := chargedReceipts(ctx), errors.New("the page is full")
	err = s.read(ctx, func(db session) error {
		err := db.each(query, args, func(rows *sql.Rows) error {
			r, err := scan(rows)
			if page = append(page, r); err == nil && FillsPage(page) {
				return full
			}
			return err
		})
		if errors.Is(err, full) {
			return nil
		}
		return err
	})
	return page, err
}

// FillsPage reports whether some receipts, two or more, have more bytes than a page should. One can list 100,000 files.
func FillsPage(receipts []Receipt) bool {
	size := 0
	for i := range receipts {
		size += len(receipts[i].Envelope)
	}
	return size > 8<<20 && len(receipts) > 1
}

func chargedReceipts(ctx context.Context) func(*sql.Rows) (Receipt, error) {
	return charged(ctx, scanReceipt, func(r Receipt) int { return len(r.Envelope) })
}

// PruneReceipts removes the receipts made before a time, except those of
// sandboxes that still exist, and returns how many. The ledger is in the order
// of time, so it goes from the start until it meets only newer ones.
func (s *Store) PruneReceipts(ctx context.Context, before time.Time) (total int64, err error) {
	for from := int64(0); ctx.Err() == nil; {
		var to, oldest sql.NullInt64
		err := s.row(ctx, `SELECT max(position), min(created_at)
			FROM (SELECT position, created_at FROM ledger WHERE position > $1 ORDER BY position LIMIT $2) AS batch`,
			[]any{from, pruneBatch}, &to, &oldest)
		if err != nil || !to.Valid || oldest.Int64 >= millis(before) {
			return total, err
		}
		removed, err := s.removeReceipts(ctx, `DELETE FROM ledger WHERE position > $1 AND position <= $2 AND created_at < $3
			AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE sandboxes.id = ledger.sandbox)`, from, to.Int64, millis(before))
		if err != nil {
			return total, err
		}
		total, from = total+removed, to.Int64
	}
	return total, ctx.Err()
}

func scanReceipt(rows *sql.Rows) (r Receipt, err error) {
	var created int64
	err = rows.Scan(&r.ID, &r.Execution, &r.Sandbox, &r.Sequence, &r.Owner.Tenant, &r.Owner.Subject, &created, &r.Envelope)
	r.Time = fromMillis(created)
	return r, err
}
