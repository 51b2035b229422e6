package pool

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A Lease is an open sandbox in one of the pool's boxes.
type Lease struct {
	*box.Sandbox
	hold
	Tenant string
	Holder any // as given to Pool.Lease
	// Counted is how much of its processor time is in its owner's totals, in nanoseconds.
	Counted atomic.Int64
	pool    *Pool
}

// fullPoolPause is how long a call that found every box in use waits to look again.
const fullPoolPause = 20 * time.Millisecond

// Lease opens a sandbox, and waits for a box to have room if one will.
func (p *Pool) Lease(ctx context.Context, owner store.Owner, env *environment.Environment, spec box.Spec, holder any) (*Lease, error) {
	for {
		held, err := p.acquire(ctx, owner, env, spec.State == receipt.StateMemory)
		switch {
		case err == nil:
			l := &Lease{Sandbox: held.host.box.Open(spec), hold: held, Tenant: owner.Tenant, Holder: holder, pool: p}
			p.leases.Store(l, nil)
			if l.Claim(context.WithoutCancel(ctx)) == nil {
				return l, nil
			}
			// Only a used box can fail a claim, so this ends at the first unused one.
			l.End(box.ErrFailed)
			continue
		case !errors.Is(err, errNoBox) && !errors.Is(err, errNoBoxYet):
			return nil, err
		case errors.Is(err, errShare) && p.config.Reclaim(owner.Tenant), !errors.Is(err, errShare) && p.config.Reclaim(""):
			continue
		case errors.Is(err, errNoBox):
			return nil, problem.Busy("the boxes are taken by memory sandboxes: pause or end some, or let them expire")
		}
		select {
		case <-time.After(fullPoolPause):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// End closes the sandbox. A box that has failed at something is replaced.
func (l *Lease) End(cause error) {
	l.Close()
	l.pool.leases.Delete(l)
	l.pool.release(l.hold, errors.Is(cause, box.ErrFailed))
}

// Dead reports whether the box has ended.
func (l *Lease) Dead() bool { return l.host.dead() }

// BoxForEach reports whether a box holds one sandbox at a time.
func (p *Pool) BoxForEach() bool { return p.shape.Capacity == 1 }

// Backend names the box's backend, and the protections that hold there.
func (l *Lease) Backend() (name string, protections []string) {
	return l.pool.config.Backend.Name(), l.host.box.Protections()
}

// Environment returns the digest of the environment as the box has it.
func (l *Lease) Environment() string { return l.host.env.Digest }
