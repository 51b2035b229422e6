// Package pool starts, shares and reclaims boxes. Its one lock guards who has room in which.
package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
)

const (
	boxStartTimeout = 3 * time.Minute // a Pod may have to pull its image
	// A box that holds many sandboxes serves its tenant for long. Its
	// replacement among the warm can wait, and leave the processors to that tenant.
	refillDelay = 15 * time.Second
	maxBackoff  = 30 * time.Second
)

// Sizes say how many boxes are kept, and for how long. Zero is the default.
type Sizes struct {
	// Warm is the count of unused boxes kept ready for the default environment:
	// 1, or 2 where each sandbox needs a box. A negative count is none.
	Warm     int
	MaxBoxes int           // 256
	MaxIdle  int           // used boxes with no sandbox in them: 16
	Idle     time.Duration // after which a box, or a box's copy of a files sandbox, is reclaimed: 5 min
}

// Complete fills in the defaults.
func (s *Sizes) Complete(boxForEach bool) error {
	warm := 1
	if boxForEach {
		warm = 2
	}
	s.Warm, s.MaxBoxes = max(cmp.Or(s.Warm, warm), 0), cmp.Or(s.MaxBoxes, 256)
	s.MaxIdle, s.Idle = cmp.Or(s.MaxIdle, 16), cmp.Or(s.Idle, 5*time.Minute)
	if min(s.MaxBoxes, s.MaxIdle) < 0 || s.Idle < 0 {
		return errors.New("a pool's size is negative")
	}
	return nil
}

// Config sets a pool up.
type Config struct {
	Sizes
	Backend box.Backend
	Options box.Options // of each box, but for its environment
	// Reclaim frees the room of one idle sandbox of a tenant, or with "" of any, and reports whether there was one.
	Reclaim func(tenant string) bool
	Log     *slog.Logger

	// The processors that one tenant's boxes can use, and all boxes; 0 for no bound.
	TenantCPUs, CPUs float64
	// Short, if set, reports whether memory is too scarce for a box that nobody has asked for.
	Short func() bool
}

// Prober owns the server's own test calls. No caller can, as it has no tenant.
var Prober store.Owner

// A Pool holds the boxes. An unused one can go to anyone. A used one serves
// only its first tenant, or its first owner where the backend says so.
type Pool struct {
	config Config
	shape  box.Shape
	ctx    context.Context
	stop   func()
	work   sync.WaitGroup // starts and closes
	halves chan struct{}  // has an item for each caller of Pair
	leases sync.Map       // of each *Lease that has not ended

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
	owner       store.Owner
	environment string
}

// pooled is a box that has started, or is starting.
type pooled struct {
	env   *environment.Environment
	ready chan struct{}
	box   *box.Box // set before ready is closed, unless err is
	err   error
	held  atomic.Int64 // the memory of its sandboxes, when last measured

	// The pool's lock guards the rest.
	key       poolKey
	holds     int
	lasting   int // those of the holds that are for variables
	idleSince time.Time
	weight    float64 // among its tenant's boxes, as last set
	retired   bool    // it takes no more sandboxes, and is closed after its last
}

// A hold is the room for one sandbox in a box.
type hold struct {
	host    *pooled
	lasting bool // it is for variables, so it cannot be taken back
}

var (
	errNoBoxYet = errors.New("every box is in use")
	errNoBox    = errors.New("no box will fall free")
	errShare    = fmt.Errorf("%w for this tenant", errNoBox)
)

// New returns a pool with no boxes.
func New(config Config) *Pool {
	p := &Pool{config: config, shape: config.Backend.Shape(), used: map[poolKey][]*pooled{}}
	p.halves = make(chan struct{}, max(config.MaxBoxes/8, 1))
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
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
func (p *Pool) acquire(ctx context.Context, owner store.Owner, env *environment.Environment, lasting bool) (hold, error) {
	if !p.shape.OneOwner {
		owner.Subject = ""
	}
	held, err := p.reserve(poolKey{owner, env.Name}, env, lasting)
	if err != nil {
		return hold{}, err
	}
	b := held.host
	if !isClosed(b.ready) {
		select {
		case <-b.ready:
		case <-ctx.Done():
			p.release(held, false)
			return hold{}, context.Cause(ctx)
		}
	}
	if b.err != nil {
		p.release(held, true)
		if errors.Is(b.err, box.ErrViolation) {
			return hold{}, b.err
		}
		return hold{}, problem.Unavailable(b.err, "a box could not be started")
	}
	return held, nil
}

func (p *Pool) reserve(key poolKey, env *environment.Environment, lasting bool) (hold, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return hold{}, problem.ErrDraining
	}
	b := p.withRoom(key, env)
	if lasting && (b == nil || b.lasting == 0) {
		// One tenant's variables must leave boxes for the others.
		if _, own := p.countLasting(key.owner.Tenant); own >= p.config.MaxBoxes-p.config.MaxBoxes/4 {
			return hold{}, errShare
		}
	}
	if b == nil {
		var err error
		if b, err = p.unused(env); err != nil {
			return hold{}, err
		}
		b.key, p.used[key] = key, append(p.used[key], b)
		if key.owner != Prober || p.shape.SingleUse { // else it comes back
			p.refill()
		}
	}
	if b.holds++; lasting {
		b.lasting++
	}
	return hold{b, lasting}, nil
}

// withRoom returns a used box that can take a sandbox, or nil.
func (p *Pool) withRoom(key poolKey, env *environment.Environment) *pooled {
	var stale []*pooled
	defer func() { p.retire(stale...) }()
	for _, b := range p.used[key] {
		if b.dead() || b.env.Digest != env.Digest {
			stale = append(stale, b)
		} else if !b.retired && b.holds < p.shape.Capacity && !p.crowded(b) {
			return b
		}
	}
	return nil
}

// crowded reports whether a box is more than half full. The rest is for its sandboxes to grow into.
func (p *Pool) crowded(b *pooled) bool {
	return p.shape.Memory > 0 && b.holds > 0 && b.held.Load() > p.shape.Memory/2
}

// unused returns a warm box or starts one, for which an idle one may have to go.
func (p *Pool) unused(env *environment.Environment) (*pooled, error) {
	if b := p.takeWarm(env); b != nil {
		return b, nil
	}
	if p.count >= p.config.MaxBoxes {
		if spare := slices.Concat(p.warm, p.idle()); len(spare) > 0 {
			p.retire(spare[len(spare)-1])
		}
	}
	if p.count < p.config.MaxBoxes {
		return p.start(env), nil
	}
	if all, _ := p.countLasting(""); all < p.count {
		return nil, errNoBoxYet
	}
	return nil, errNoBox
}

// countLasting counts the boxes that variables keep: all, and a tenant's own.
func (p *Pool) countLasting(tenant string) (all, own int) {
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
func (p *Pool) takeWarm(env *environment.Environment) *pooled {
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
func (p *Pool) release(held hold, inDoubt bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b := held.host
	if b.holds--; held.lasting {
		b.lasting--
	}
	b.idleSince = time.Now()
	switch {
	case inDoubt || b.retired || p.shape.SingleUse || b.dead():
		p.retire(b)
	case b.key.owner == Prober && b.holds == 0 && p.warmEnv != nil && b.env.Digest == p.warmEnv.Digest:
		// It has run only the engine's own probe, so it is as good as unused.
		p.forget(b)
		p.warm = slices.Insert(p.warm, 0, b)
	}
}

func (p *Pool) start(env *environment.Environment) *pooled {
	b := &pooled{env: env, weight: 1, ready: make(chan struct{})}
	options := p.config.Options
	options.Environment, options.Libraries = env, preloadFor(env, options.Libraries)
	p.count++
	p.started++
	p.work.Go(func() {
		defer close(b.ready)
		ctx, cancel := context.WithTimeout(p.ctx, boxStartTimeout)
		defer cancel()
		if b.box, b.err = box.Start(ctx, p.config.Backend, options); b.err == nil {
			if b.err = b.box.ShareCPU(p.cpuShare(1)); b.err != nil {
				_ = b.box.Close()
			}
		}
	})
	return b
}

func (p *Pool) forget(b *pooled) {
	same := func(other *pooled) bool { return other == b }
	p.warm = slices.DeleteFunc(p.warm, same)
	if p.used[b.key] = slices.DeleteFunc(p.used[b.key], same); len(p.used[b.key]) == 0 {
		delete(p.used, b.key)
	}
}

// retire closes each box in the background, once it has no sandboxes.
func (p *Pool) retire(boxes ...*pooled) {
	for _, b := range boxes {
		b.retired = true
		if b.holds > 0 || !slices.Contains(p.used[b.key], b) && !slices.Contains(p.warm, b) {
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
func (p *Pool) idle() (idle []*pooled) {
	for _, boxes := range p.used {
		for _, b := range boxes {
			if b.holds == 0 {
				idle = append(idle, b)
			}
		}
	}
	slices.SortFunc(idle, func(a, b *pooled) int { return b.idleSince.Compare(a.idleSince) })
	return idle
}

func (p *Pool) retireIdle(keep int) {
	for i, b := range p.idle() {
		if i >= keep || b.dead() || time.Since(b.idleSince) >= p.config.Idle {
			p.retire(b)
		}
	}
}

// Tidy reclaims idle boxes, and replaces warm ones that are dead or are not of env.
func (p *Pool) Tidy(env *environment.Environment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.draining && p.config.Warm > 0 {
		p.warmEnv = env
	}
	p.retireIdle(p.config.MaxIdle)
	p.shareCPUs()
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
	p.retire(slices.Clone(p.warm[min(len(p.warm), p.config.Warm):])...)
	p.refill()
}

func (p *Pool) refill() {
	if p.config.Short != nil && p.config.Short() {
		return
	}
	for p.warmEnv != nil && len(p.warm) < p.config.Warm && p.count < p.config.MaxBoxes && !time.Now().Before(p.refillAt) {
		p.warm = append(p.warm, p.start(p.warmEnv))
	}
}

// StopWarming starts no more boxes ahead of need.
func (p *Pool) StopWarming() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.draining, p.warmEnv = true, nil
}

// Stats counts boxes.
type Stats struct {
	Boxes, WarmBoxes int   // the first includes the second
	BoxesStarted     int64 // ever
	BoxesLost        int64 // that died or did not start, ever
}

// Stats returns the counts of this moment.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Stats{Boxes: p.count, WarmBoxes: len(p.warm), BoxesStarted: p.started, BoxesLost: p.lost}
}

// Close destroys every box, leased or not.
func (p *Pool) Close() {
	p.stop()
	p.mu.Lock()
	p.closed = true
	all := slices.Clone(p.warm)
	for _, boxes := range p.used {
		all = append(all, boxes...)
	}
	for _, b := range all {
		b.holds = 0
	}
	p.retire(all...)
	p.mu.Unlock()
	p.work.Wait()
}
