// Package engine is the one way to a box. It holds every rule about owners,
// policy, limits, statuses, receipts and chains, so that doors only translate.
// docs/sandboxes.md describes those rules as a caller meets them.
//
// Locks are taken in this order: a sandbox's turn, its mu, the engine's mu.
package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// Owner is a tenant and, optionally, the end user for whom it acts.
type Owner = store.Owner

// An Engine runs calls and keeps sandboxes. It is safe for concurrent use.
type Engine struct {
	config  Config
	gate    *gate
	pool    *pool
	catalog *catalog
	health  health

	loading  stripes // by sandbox
	creating stripes // by tenant

	mu        sync.Mutex
	draining  bool
	calls     map[string]*execution
	sandboxes map[string]*sandbox // those loaded from the store, and held here
	flights   map[flightKey]*flight
	active    sync.WaitGroup // counts calls

	nextExpire, nextSweep time.Time // for collect alone

	stop       context.CancelFunc
	background sync.WaitGroup
	close      func() error
}

// New returns an engine. It starts boxes in the background or on first use, so
// a backend's faults appear as the errors of Ready and of calls.
func New(config Config) (*Engine, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	e := &Engine{
		config:    config,
		gate:      newGate(config.Quotas, processorsIdle),
		calls:     map[string]*execution{},
		sandboxes: map[string]*sandbox{},
		flights:   map[flightKey]*flight{},
		stop:      stop,
	}
	e.catalog = newCatalog(&e.config)
	e.pool = newPool(ctx, &e.config)
	e.close = sync.OnceValue(e.shutDown)
	if config.Store != nil {
		e.pool.tidy(config.Environment)
		e.background.Go(func() { every(ctx, time.Second, e.tidy) })
		e.background.Go(func() { every(ctx, collectEvery, e.collect) })
	}
	return e, nil
}

// Settings are an engine's limits, with the defaults filled in.
type Settings struct {
	Backend  string
	Defaults client.Limits
	Max      client.Limits
	Bounds   Bounds
	Quotas   Quotas
}

// Settings returns the limits in force.
func (e *Engine) Settings() Settings {
	c := &e.config
	return Settings{c.Backend.Name(), c.Defaults, c.Max, c.Bounds, c.Quotas}
}

// Stats counts what an engine holds.
type Stats struct {
	Running, Queued  int   // calls
	Sandboxes        int   // loaded in this process
	Boxes, WarmBoxes int   // the first includes the second
	BoxesStarted     int64 // ever
	BoxesLost        int64 // that died or did not start, ever
}

// Stats returns the counts of this moment.
func (e *Engine) Stats() Stats {
	stats := e.pool.stats()
	stats.Running, stats.Queued = e.gate.counts()
	e.mu.Lock()
	defer e.mu.Unlock()
	stats.Sandboxes = len(e.sandboxes)
	return stats
}

// Observation describes a call that has its answer.
type Observation struct {
	Execution string
	Sandbox   string
	Owner     Owner
	State     client.State
	Language  string

	Status client.Status // empty if there is no result, unless the caller gave up
	Code   string        // the problem's, if there is no result
	Usage  client.Usage

	// The call's steps, in order. One that it did not reach is zero.
	Arrived, Admitted, Started, Ended, Answered time.Time
}

// Drain refuses new calls, lets those under way finish, and frees each sandbox
// for another replica as it falls idle. When ctx ends, what still runs is
// stopped and fails as unavailable, and Drain returns ctx's error.
func (e *Engine) Drain(ctx context.Context) error {
	e.mu.Lock()
	e.draining = true
	for _, x := range e.calls {
		if x.call.Yield {
			x.cancel(ErrDraining)
		}
	}
	e.mu.Unlock()
	e.pool.stopWarming()

	stopped := context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, x := range e.calls {
			x.cancel(ErrDraining)
		}
	})
	var leaving sync.WaitGroup
	for _, s := range e.loaded() {
		leaving.Go(func() { s.release(ctx) })
	}
	leaving.Wait()
	e.active.Wait()
	if stopped() {
		return nil
	}
	return ctx.Err()
}

// Close stops what still runs, and destroys every box. Kept sandboxes stay in
// the store, which the caller closes afterwards.
func (e *Engine) Close() error { return e.close() }

func (e *Engine) shutDown() error {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	_ = e.Drain(now) // it can only say that there was no time
	e.stop()
	e.background.Wait()
	e.pool.close()
	return e.config.Backend.Close()
}

// route asks whether this replica may act on what a holder has.
func (e *Engine) route(ctx context.Context, holder string) error {
	if e.config.Route == nil {
		return nil
	}
	if err := e.config.Route(ctx, holder); err != nil {
		return unavailable(err, "another server holds this, and did not answer")
	}
	return nil
}

// Cancel ends an owner's call, whose result then says so. It does nothing to
// one that has already ended.
func (e *Engine) Cancel(ctx context.Context, owner Owner, execution string) error {
	e.mu.Lock()
	x := e.calls[execution]
	e.mu.Unlock()
	if x != nil && x.call.Owner == owner {
		x.cancel(context.Canceled)
		return nil
	}
	if e.config.Store != nil {
		running, err := e.config.Store.Running(ctx, execution)
		if err == nil && running.Owner == owner {
			return e.route(ctx, running.Holder) // if its holder is gone, so is the call
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return explain(err)
		}
		if _, err = e.ExecutionReceipt(ctx, owner, execution); err == nil || ProblemOf(err).Code != client.CodeNotFound {
			return err
		}
	}
	return notFound(nil, "there is no such execution")
}

// stripes are locks by name, of which unrelated names may share one.
type stripes [64]sync.Mutex

func (s *stripes) lock(name string) *sync.Mutex {
	var sum uint
	for _, b := range []byte(name) {
		sum = sum*31 + uint(b)
	}
	mu := &s[sum%uint(len(s))]
	mu.Lock()
	return mu
}
