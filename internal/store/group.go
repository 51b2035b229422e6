package store

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const upkeepEvery = 200 * time.Millisecond

// A group commits the writes that wait at the same time as one transaction.
// Whoever gets the connection does the work of all, so a lone writer hands
// nothing to another goroutine. They share one flush, too.
type group struct {
	queue   sync.Mutex
	waiting []*pending

	turn       sync.Mutex // held while conn is in use
	conn       *sql.Conn
	statements *statements
	dialect    Dialect
	lazy       bool // conn's commits do not wait for the disk

	dirty   atomic.Bool
	wake    chan struct{}
	closing chan struct{}
	stopped chan struct{}
}

type pending struct {
	changes func(session) error
	kind    writeKind
	done    bool // guarded by turn
	err     error
}

func newGroup(ctx context.Context, db *sql.DB, dialect Dialect) (*group, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	g := &group{
		conn:       conn,
		statements: &statements{prepare: conn.PrepareContext},
		dialect:    dialect,
		wake:       make(chan struct{}, 1),
		closing:    make(chan struct{}),
		stopped:    make(chan struct{}),
	}
	go g.maintain(db)
	return g, nil
}

func (g *group) write(kind writeKind, changes func(session) error) error {
	mine := &pending{changes: changes, kind: kind}
	g.queue.Lock()
	g.waiting = append(g.waiting, mine)
	g.queue.Unlock()

	g.turn.Lock()
	defer g.turn.Unlock()
	if mine.done {
		return mine.err
	}
	g.queue.Lock()
	batch := g.waiting
	g.waiting = nil
	g.queue.Unlock()

	together := g.commit(batch)
	for i, write := range batch {
		write.done, write.err = true, together
		if together != nil && len(batch) > 1 {
			write.err = g.commit(batch[i : i+1]) // one's failure must not be another's
		}
	}
	g.scheduleUpkeep()
	return mine.err
}

func (g *group) scheduleUpkeep() {
	if !g.dirty.Swap(true) {
		select {
		case g.wake <- struct{}{}:
		default:
		}
	}
}

func (g *group) commit(batch []*pending) error {
	db := session{context.Background(), g.statements}
	if lazy := !slices.ContainsFunc(batch, func(p *pending) bool { return p.kind != provisional }); lazy != g.lazy {
		// SQLite applies this as it is prepared, so it cannot be among the statements.
		if _, err := g.conn.ExecContext(db.ctx, g.dialect.SetFlush(!lazy)); err != nil {
			return err
		}
		g.lazy = lazy
	}
	_, err := db.ExecContext(db.ctx, `BEGIN IMMEDIATE`)
	for i := 0; err == nil && i < len(batch); i++ {
		err = batch[i].changes(db)
	}
	if err == nil {
		_, err = db.ExecContext(db.ctx, `COMMIT`)
	}
	if err != nil {
		_, _ = db.ExecContext(db.ctx, `ROLLBACK`) // some failures have done it already
	}
	return err
}

// maintain runs the dialect's upkeep soon after writes, and sleeps while there are none.
func (g *group) maintain(db *sql.DB) {
	defer close(g.stopped)
	for {
		select {
		case <-g.wake:
		case <-g.closing:
			return
		}
		select {
		case <-time.After(upkeepEvery):
		case <-g.closing:
			return
		}
		g.dirty.Store(false)
		if g.dialect.Maintain(db, g.exclusively) != nil {
			g.scheduleUpkeep() // a failure loses nothing, and its cause reaches the next writer
		}
	}
}

func (g *group) exclusively(work func()) {
	g.turn.Lock()
	defer g.turn.Unlock()
	work()
}

func (g *group) close() (err error) {
	close(g.closing)
	<-g.stopped
	g.exclusively(func() {
		g.statements.forget()
		err = g.conn.Close()
	})
	return err
}
