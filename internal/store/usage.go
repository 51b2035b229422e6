package store

import (
	"context"
	"database/sql"
	"time"
)

// What a call used is stored in its receipt's row, so the totals are as durable as
// the receipts and take no write of their own. The table usage has the rest, by
// the hour: what pruned receipts had, and what sandboxes used between calls.

// UsageStep is how finely usage is kept for good.
const UsageStep = time.Hour

// Used is an amount of work.
type Used struct {
	Calls     int64
	CPU, Wall time.Duration
}

// A Total is what an owner has used. Its times are in microseconds, as they can pass a Duration's 292 years.
type Total struct {
	Owner                       Owner
	Calls, CPU, Wall, Sandboxes int64
}

const addToUsage = `INSERT INTO usage (tenant, subject, hour, calls, cpu_us, wall_us) VALUES ($1, $2, $3, $4, $5, $6)
	ON CONFLICT (tenant, subject, hour) DO UPDATE
	SET calls = usage.calls + excluded.calls, cpu_us = usage.cpu_us + excluded.cpu_us, wall_us = usage.wall_us + excluded.wall_us`

// AddCPU counts processor time that a sandbox has used outside its calls.
func (s *Store) AddCPU(ctx context.Context, owner Owner, sandbox string, cpu time.Duration) error {
	return s.addUsage(ctx, provisional, func(db session) (map[ownerHour]Used, error) {
		_, err := db.exec(`UPDATE sandboxes SET cpu_us = cpu_us + $2 WHERE id = $1`, sandbox, cpu.Microseconds())
		return map[ownerHour]Used{{owner, hourOf(millis(time.Now()))}: {CPU: cpu}}, err
	})
}

type ownerHour struct {
	Owner
	hour int64
}

func hourOf(ms int64) int64 { return ms - ms%UsageStep.Milliseconds() }

// addUsage adds what a change returns to the table, in the same transaction.
func (s *Store) addUsage(ctx context.Context, kind writeKind, change func(session) (map[ownerHour]Used, error)) error {
	return s.writeWith(ctx, kind, func(db session) error {
		sums, err := change(db)
		for key, used := range sums {
			if err == nil && used != (Used{}) {
				_, err = db.exec(addToUsage, key.Tenant, key.Subject, key.hour, used.Calls, used.CPU.Microseconds(), used.Wall.Microseconds())
			}
		}
		return err
	})
}

// removeReceipts runs a DELETE on the ledger, keeps what those receipts had used, and returns how many they were.
func (s *Store) removeReceipts(ctx context.Context, query string, args ...any) (removed int64, err error) {
	err = s.addUsage(ctx, urgent, func(db session) (map[ownerHour]Used, error) {
		sums := map[ownerHour]Used{}
		removed = 0
		return sums, db.each(query+` RETURNING tenant, subject, created_at, calls, cpu_us, wall_us`, args, func(rows *sql.Rows) error {
			var owner Owner
			var created, calls, cpu, wall int64
			err := rows.Scan(&owner.Tenant, &owner.Subject, &created, &calls, &cpu, &wall)
			key := ownerHour{owner, hourOf(created)}
			sum := sums[key]
			sums[key] = Used{sum.Calls + calls, sum.CPU + time.Duration(cpu)*time.Microsecond, sum.Wall + time.Duration(wall)*time.Microsecond}
			removed++
			return err
		})
	})
	return removed, err
}

// Totals returns those of a scope's owners, in order, from one UsageStep to another. A zero time leaves that end open.
func (s *Store) Totals(ctx context.Context, scope Scope, since, until time.Time) (totals []Total, err error) {
	// It reads an index entry for each receipt. Many at once would take every connection from the calls.
	select {
	case s.summing <- struct{}{}:
		defer func() { <-s.summing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	owned, args := scope.where(millis(since), expiry(until), millis(time.Now()))
	query := `SELECT tenant, subject, CAST(sum(calls) AS BIGINT), CAST(sum(cpu) AS BIGINT), CAST(sum(wall) AS BIGINT), CAST(sum(kept) AS BIGINT) FROM (
			SELECT tenant, subject, sum(calls) AS calls, sum(cpu_us) AS cpu, sum(wall_us) AS wall, 0 AS kept FROM ledger
				WHERE ` + owned + ` AND created_at >= $1 AND created_at < $2 GROUP BY tenant, subject
			UNION ALL SELECT tenant, subject, calls, cpu_us, wall_us, 0 FROM usage WHERE ` + owned + ` AND hour >= $1 AND hour < $2
			UNION ALL SELECT tenant, subject, 0, 0, 0, 1 FROM sandboxes WHERE ` + owned + ` AND expires_at > $3
		) AS parts GROUP BY tenant, subject ORDER BY tenant, subject`
	scan := charged(ctx, func(rows *sql.Rows) (t Total, err error) {
		err = rows.Scan(&t.Owner.Tenant, &t.Owner.Subject, &t.Calls, &t.CPU, &t.Wall, &t.Sandboxes)
		return t, err
	}, func(t Total) int { return 100 + len(t.Owner.Tenant) + len(t.Owner.Subject) })
	totals, err = collect(session{ctx, s.db}, scan, query, args...) // for as long as the caller waits
	return totals, s.explain(ctx, err)
}
