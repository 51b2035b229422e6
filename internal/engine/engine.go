// Package engine is the one way to a box. It holds the rules about owners,
// tokens and the policy, and the flow of a call, so that doors only translate.
// execute.go is the place to start. Its one lock guards the calls under way.
package engine

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// An Engine runs calls and keeps sandboxes. It is safe for concurrent use.
// Every error that it returns is a *problem.Error.
type Engine struct {
	config    Config
	gate      *admission.Gate
	memory    *admission.Memory
	disk      *admission.Disk
	pool      *pool.Pool
	catalog   *pool.Catalog
	ledger    *ledger.Ledger
	sandboxes *sandbox.Registry
	health    health

	mu       sync.Mutex
	draining bool
	calls    map[string]*execution
	active   sync.WaitGroup // counts calls

	ctx        context.Context // ends when the engine is closed
	stop       context.CancelFunc
	background sync.WaitGroup
	close      func() error
}

// New returns an engine. It starts boxes in the background or on first use, so
// a backend's faults appear as the errors of Ready and of calls.
func New(c Config) (*Engine, error) {
	if err := c.complete(); err != nil {
		return nil, err
	}
	e := &Engine{config: c, gate: admission.New(c.Quotas), catalog: pool.NewCatalog(c.Environment, c.EnvironmentDir), calls: map[string]*execution{}}
	e.ctx, e.stop = context.WithCancel(context.Background())
	e.close = sync.OnceValue(e.shutDown)
	e.memory, e.disk = e.newMemory(), e.newDisk()
	e.ledger = &ledger.Ledger{
		Signer: c.Signer, Store: c.Store, Commit: e.commit, Holder: c.Replica, Route: e.route,
		AnswerDir: filepath.Join(c.BlobDir, "answers"), AnswerTTL: c.Bounds.AnswerTTL,
	}
	e.sandboxes = &sandbox.Registry{
		Ledger: e.ledger, Catalog: e.catalog, Log: c.Log, BlobDir: filepath.Join(c.BlobDir, "workspaces"), Limits: c.Server, Sizes: c.Pool,
		Memory: e.memory, Disk: e.disk, Egress: &e.config.Egress, Background: c.Budget.Background,
		CPUs: CPUs(), Quota: c.Quotas.TenantSandboxes, MaxTTL: c.Bounds.MaxTTL, Replicated: c.Route != nil,
		LoadedBytes: c.Budget.memory() / 16,
	}
	if c.Policy != nil {
		e.sandboxes.Judge = e.judgeUpload
	}
	options := box.Options{Libraries: c.Preload, CacheDir: c.CacheDir, Limits: c.Defaults}
	if len(c.Preload) > 0 {
		options.Standard = guest.StandardModules()
	}
	if c.Store != nil || len(c.Preload) > 0 {
		options.Warm = min(c.Backend.Shape().Capacity, 4)
	}
	e.pool = pool.New(pool.Config{
		Sizes: c.Pool, Backend: c.Backend, Options: options, Reclaim: e.sandboxes.Reclaim, Log: c.Log,
		CPUs: c.Budget.CPUs, TenantCPUs: c.Budget.TenantCPUs, Short: e.memory.Short,
	})
	if e.sandboxes.Pool = e.pool; c.Store != nil {
		e.pool.Tidy(c.Environment)
		e.background.Go(func() { e.memory.Run(e.ctx) })
		e.every(time.Second, e.tidy)
		e.every(5*time.Second, e.sandboxes.Collect)
		e.every(sandbox.SampleEvery, e.sandboxes.Sample)
		e.every(time.Minute, e.ledger.Collect)
	}
	return e, nil
}

// every does a piece of upkeep at once and then at each period, until the engine is closed.
func (e *Engine) every(period time.Duration, upkeep func(context.Context) error) {
	e.background.Go(func() {
		for ticks := time.Tick(period); e.ctx.Err() == nil; {
			if err := upkeep(e.ctx); err != nil && e.ctx.Err() == nil {
				e.config.Log.Warn("expired data could not be deleted", "error", err)
			}
			select {
			case <-ticks:
			case <-e.ctx.Done():
			}
		}
	})
}

func (e *Engine) tidy(ctx context.Context) error {
	e.sandboxes.Tidy(ctx)
	if env, err := e.catalog.Lookup(ctx, pool.DefaultEnvironment); err == nil {
		e.pool.Tidy(env)
	}
	return nil
}

// Settings are an engine's limits, with the defaults filled in.
type Settings struct {
	limits.Server
	Backend string
	Bounds  Bounds
	Quotas  admission.Quotas
}

// Settings returns the limits in force.
func (e *Engine) Settings() Settings {
	c := &e.config
	return Settings{c.Server, c.Backend.Name(), c.Bounds, c.Quotas}
}

// Stats counts what an engine holds.
type Stats struct {
	pool.Stats
	Running, Queued int   // calls
	Sandboxes       int   // loaded in this process
	Evicted, Killed int64 // sandboxes, for memory, ever
}

// Stats returns the counts of this moment.
func (e *Engine) Stats() Stats {
	running, queued := e.gate.Counts()
	evicted, killed := e.memory.Counts()
	return Stats{e.pool.Stats(), running, queued, len(e.sandboxes.Held()), evicted, killed}
}

// Drain refuses new calls, lets those under way finish, and frees each sandbox
// for another replica as it falls idle. When ctx ends, what still runs is
// stopped and fails as unavailable, and Drain returns ctx's error.
func (e *Engine) Drain(ctx context.Context) error {
	e.mu.Lock()
	e.draining = true
	e.mu.Unlock()
	e.pool.StopWarming()
	stopped := context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, x := range e.calls {
			x.cancel(problem.ErrDraining)
		}
	})
	e.sandboxes.Drain(ctx)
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
	e.pool.Close()
	e.sandboxes.Wait()
	return e.config.Backend.Close()
}

// route asks whether this replica may act on what a holder has.
func (e *Engine) route(ctx context.Context, holder string) error {
	if e.config.Route == nil {
		return nil
	}
	if err := e.config.Route(ctx, holder); err != nil {
		return problem.Unavailable(err, "another server holds this, and did not answer")
	}
	return nil
}

// running returns an owner's call, or nil if that has ended. For one on another replica it returns route's error.
func (e *Engine) running(ctx context.Context, who Principal, execution string) (*execution, error) {
	if x := e.callHere(who.Scope(), execution); x != nil {
		return x, nil
	}
	return nil, e.elsewhere(ctx, who.Scope(), execution)
}

// callHere returns nil unless this replica has such a call of the scope's.
func (e *Engine) callHere(scope Scope, execution string) *execution {
	e.mu.Lock()
	defer e.mu.Unlock()
	if x := e.calls[execution]; x != nil && scope.Covers(x.call.Principal.Owner) {
		return x
	}
	return nil
}

// elsewhere returns nil for a call of the scope's that has ended, and route's error for one that is marked as another replica's.
func (e *Engine) elsewhere(ctx context.Context, scope Scope, execution string) error {
	if e.config.Store == nil {
		return noExecution()
	}
	running, err := e.config.Store.Running(ctx, execution)
	if err == nil && scope.Covers(running.Owner) {
		return e.route(ctx, running.Holder) // if its holder is gone, so is the call
	}
	var ended store.Receipt
	if err == nil || errors.Is(err, store.ErrNotFound) {
		ended, err = e.config.Store.ReceiptOf(ctx, execution)
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && !scope.Covers(ended.Owner) {
		return noExecution()
	}
	return problem.Wrap(err)
}

func noExecution() error { return problem.NotFound(nil, "there is no such execution") }
