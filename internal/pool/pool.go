package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

const (
	boxStartTimeout = 3 * time.Minute // a Pod may have to pull its image
	// A box that holds many sandboxes serves its tenant for long. Its
	// replacement among the warm can wait, and leave the processors to that tenant.
	refillDelay = 15 * time.Second
	maxBackoff  = 30 * time.Second
)

// A pool holds the boxes. An unused one can go to anyone. A used one serves
// only its first tenant, or its first owner where the backend says so.
type pool struct {
	config *Config
	shape  box.Shape
	ctx    context.Context
	work   sync.WaitGroup // starts and closes

	mu       sync.Mutex
	used     map[poolKey][]*pooled
	warm     []*pooled
	warmEnv  *environment.Environment // nil when none are wanted
	refillAt time.Time
	backoff  time.Duration
	draining bool
	closed   bool

	count         int
	started, lost int64
}

type poolKey struct {
	owner       Owner
	environment string
}

// pooled is a box that has started, or is starting.
type pooled struct {
	env   *environment.Environment
	ready chan struct{}
	box   *box.Box // set before ready is closed, unless err is
	err   error

	// The pool's lock guards the rest.
	key       poolKey
	leases    int
	lasting   int // those of the leases that are for variables
	idleSince time.Time
	retired   bool // it takes no more sandboxes, and is closed after its last
}

// A lease is the room for one sandbox in a box.
type lease struct {
	host    *pooled
	lasting bool // it is for variables, so it cannot be taken back
}

var (
	errNoBoxYet = errors.New("every box is in use")
	errNoBox    = errors.New("no box will fall free")
)

func newPool(ctx context.Context, config *Config) *pool {
	return &pool{config: config, shape: config.Backend.Shape(), ctx: ctx, used: map[poolKey][]*pooled{}}
}

// dead reports whether the box failed to start or has ended.
func (b *pooled) dead() bool {
	return isClosed(b.ready) && (b.err != nil || b.box.Err() != nil)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// acquire returns room in a box that is ready. Release it after closing the sandbox.
func (p *pool) acquire(ctx context.Context, owner Owner, env *environment.Environment, lasting bool) (lease, error) {
	if !p.shape.OneOwner {
		owner.Subject = ""
	}
	held, err := p.reserve(poolKey{owner, env.Name}, env, lasting)
	if err != nil {
		return lease{}, err
	}
	b := held.host
	if !isClosed(b.ready) {
		select {
		case <-b.ready:
		case <-ctx.Done():
			p.release(held, false)
			return lease{}, context.Cause(ctx)
		}
	}
	if b.err != nil {
		p.release(held, true)
		if errors.Is(b.err, box.ErrViolation) {
			return lease{}, b.err
		}
		return lease{}, unavailable(b.err, "a box could not be started")
	}
	return held, nil
}

func (p *pool) reserve(key poolKey, env *environment.Environment, lasting bool) (lease, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return lease{}, ErrDraining
	}
	b := p.withRoom(key, env)
	if lasting && (b == nil || b.lasting == 0) {
		// One tenant's variables must leave boxes for the others.
		if _, own := p.countLasting(key.owner.Tenant); own >= p.config.Pool.MaxBoxes-p.config.Pool.MaxBoxes/4 {
			return lease{}, errNoBox
		}
	}
	if b == nil {
		var err error
		if b, err = p.unused(env); err != nil {
			return lease{}, err
		}
		b.key, p.used[key] = key, append(p.used[key], b)
		if key.owner != prober || p.shape.SingleUse { // else it comes back
			p.refill()
		}
	}
	if b.leases++; lasting {
		b.lasting++
	}
	return lease{b, lasting}, nil
}

// withRoom returns a used box that can take a sandbox, or nil.
func (p *pool) withRoom(key poolKey, env *environment.Environment) *pooled {
	var stale []*pooled
	defer func() { p.retire(stale...) }()
	for _, b := range p.used[key] {
		if b.dead() || b.env.Digest != env.Digest {
			stale = append(stale, b)
		} else if !b.retired && b.leases < p.shape.Capacity {
			return b
		}
	}
	return nil
}

// unused returns a warm box or starts one, for which an idle one may have to go.
func (p *pool) unused(env *environment.Environment) (*pooled, error) {
	if b := p.takeWarm(env); b != nil {
		return b, nil
	}
	if p.count >= p.config.Pool.MaxBoxes {
		if spare := slices.Concat(p.warm, p.idle()); len(spare) > 0 {
			p.retire(spare[len(spare)-1])
		}
	}
	if p.count < p.config.Pool.MaxBoxes {
		return p.start(env), nil
	}
	if all, _ := p.countLasting(""); all < p.count {
		return nil, errNoBoxYet
	}
	return nil, errNoBox
}

// countLasting counts the boxes that variables keep: all, and a tenant's own.
func (p *pool) countLasting(tenant string) (all, own int) {
	for key, boxes := range p.used {
		for _, b := range boxes {
			if b.lasting > 0 {
				if all++; key.owner.Tenant == tenant {
					own++
				}
			}
		}
	}
	return all, own
}

// takeWarm prefers a box that is ready to one that is starting.
func (p *pool) takeWarm(env *environment.Environment) *pooled {
	fits := func(b *pooled) bool { return b.env.Name == env.Name && b.env.Digest == env.Digest && !b.dead() }
	i := slices.IndexFunc(p.warm, func(b *pooled) bool { return fits(b) && isClosed(b.ready) })
	if i < 0 {
		i = slices.IndexFunc(p.warm, fits)
	}
	if i < 0 {
		return nil
	}
	b := p.warm[i]
	p.warm = slices.Delete(p.warm, i, i+1)
	if p.shape.Capacity > 1 {
		p.refillAt = time.Now().Add(refillDelay)
	}
	return b
}

// release gives a lease back. A box in doubt takes no more sandboxes.
func (p *pool) release(held lease, inDoubt bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b := held.host
	if b.leases--; held.lasting {
		b.lasting--
	}
	b.idleSince = time.Now()
	switch {
	case inDoubt || b.retired || p.shape.SingleUse || b.dead():
		p.retire(b)
	case b.key.owner == prober && b.leases == 0 && p.warmEnv != nil && b.env.Digest == p.warmEnv.Digest:
		// It has run only the engine's own probe, so it is as good as unused.
		p.forget(b)
		p.warm = slices.Insert(p.warm, 0, b)
	}
}

func (p *pool) start(env *environment.Environment) *pooled {
	b := &pooled{env: env, ready: make(chan struct{})}
	options := box.Options{
		Environment: env, Preload: preloadFor(env, p.config.Preload), CacheDir: p.config.CacheDir,
		Limits: boxLimits(p.config.Defaults),
	}
	if p.config.Store != nil {
		options.Warm = min(p.shape.Capacity, 4)
	}
	p.count++
	p.started++
	p.work.Go(func() {
		defer close(b.ready)
		ctx, cancel := context.WithTimeout(p.ctx, boxStartTimeout)
		defer cancel()
		b.box, b.err = box.Start(ctx, p.config.Backend, options)
	})
	return b
}

func (p *pool) forget(b *pooled) {
	same := func(other *pooled) bool { return other == b }
	p.warm = slices.DeleteFunc(p.warm, same)
	if p.used[b.key] = slices.DeleteFunc(p.used[b.key], same); len(p.used[b.key]) == 0 {
		delete(p.used, b.key)
	}
}

// retire closes each box in the background, once it has no sandboxes.
func (p *pool) retire(boxes ...*pooled) {
	for _, b := range boxes {
		b.retired = true
		if b.leases > 0 || !slices.Contains(p.used[b.key], b) && !slices.Contains(p.warm, b) {
			continue
		}
		p.forget(b)
		p.count--
		if b.dead() && p.ctx.Err() == nil {
			p.lost++
			cause := b.err
			if cause == nil {
				cause = b.box.Err()
			}
			p.config.Log.Warn("a box was lost", "tenant", b.key.owner.Tenant, "environment", b.env.Name, "error", cause)
		}
		p.work.Go(func() {
			if <-b.ready; b.err == nil {
				_ = b.box.Close() // there is no one to tell, and nothing more to try
			}
		})
	}
}

// idle returns the used boxes that hold no sandbox, the longest idle last.
func (p *pool) idle() (idle []*pooled) {
	for _, boxes := range p.used {
		for _, b := range boxes {
			if b.leases == 0 {
				idle = append(idle, b)
			}
		}
	}
	slices.SortFunc(idle, func(a, b *pooled) int { return b.idleSince.Compare(a.idleSince) })
	return idle
}

func (p *pool) retireIdle(keep int) {
	for i, b := range p.idle() {
		if i >= keep || b.dead() || time.Since(b.idleSince) >= p.config.Pool.Idle {
			p.retire(b)
		}
	}
}

// tidy reclaims idle boxes, and replaces warm ones that are dead or are not of env.
func (p *pool) tidy(env *environment.Environment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.draining && p.config.Pool.Warm > 0 {
		p.warmEnv = env
	}
	p.retireIdle(p.config.Pool.MaxIdle)
	for _, b := range slices.Clone(p.warm) {
		switch {
		case b.dead():
			p.backoff = min(max(2*p.backoff, time.Second/2), maxBackoff)
			p.refillAt = time.Now().Add(p.backoff)
			p.retire(b)
		case b.env.Digest != env.Digest:
			p.retire(b)
		case isClosed(b.ready):
			p.backoff = 0
		}
	}
	p.retire(slices.Clone(p.warm[min(len(p.warm), p.config.Pool.Warm):])...)
	p.refill()
}

func (p *pool) refill() {
	for p.warmEnv != nil && len(p.warm) < p.config.Pool.Warm && p.count < p.config.Pool.MaxBoxes && !time.Now().Before(p.refillAt) {
		p.warm = append(p.warm, p.start(p.warmEnv))
	}
}

func (p *pool) stopWarming() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.draining, p.warmEnv = true, nil
}

func (p *pool) stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Stats{Boxes: p.count, WarmBoxes: len(p.warm), BoxesStarted: p.started, BoxesLost: p.lost}
}

// close destroys every box, leased or not.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	all := slices.Clone(p.warm)
	for _, boxes := range p.used {
		all = append(all, boxes...)
	}
	for _, b := range all {
		b.leases = 0
	}
	p.retire(all...)
	p.mu.Unlock()
	p.work.Wait()
}
