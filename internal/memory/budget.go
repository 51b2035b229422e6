// Package memory keeps what requests hold in the server's own memory within a budget.
//
// Each request has an account, which is charged before memory is allocated and
// emptied when the reply has been sent or dropped. A tenant may hold only so much
// in proportion to what is still free, so some is always left for the next one.
//
// Requests grow bit by bit, and could all end up waiting for each other. So one
// at a time may overdraw: it leaves the budget, and goes on without waiting.
// That is also how a request that is larger than its tenant's share gets through.
package memory

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// The errors of an account that cannot be charged.
var (
	ErrBusy     = errors.New("the server is short of memory for this tenant's requests and replies: try again, with fewer at once")
	ErrTooLarge = errors.New("the request or its reply needs more memory than this server has for one: ask for less at a time")
)

const (
	// patience is how long one request may wait for memory, in all.
	patience = 45 * time.Second
	// clientGrace is how long an overdrawn request may spend on its client while another tenant waits.
	clientGrace = 10 * time.Second
	// credit comes with each account, so that a small request never waits.
	credit = 32 << 10
)

// A Use is what memory is for. Its value is the most that a tenant may then hold,
// in halves of what stays free. So bodies cannot crowd out the results that let
// calls end, and neither can crowd out a request to cancel them.
type Use int64

// The uses.
const (
	Body    Use = 1
	Result  Use = 2
	request Use = 4
)

// A Budget is safe for concurrent use, as are its accounts.
type Budget struct {
	size, largest int64

	mu        sync.Mutex
	held      int64 // by all but the overdrawn account
	peak      int64
	tenants   map[string]int64
	overdrawn *Account
	waiting   []*charge
}

// New returns a budget of size bytes, beside which one request may have up to largest.
func New(size, largest int64) *Budget {
	return &Budget{size: size, largest: largest, tenants: map[string]int64{}}
}

// Held returns the bytes in all accounts, and the most that there have been since the last call.
func (b *Budget) Held() (now, peak int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now = b.total()
	peak, b.peak = max(b.peak, now), now
	return now, peak
}

func (b *Budget) total() int64 {
	if b.overdrawn == nil {
		return b.held
	}
	return b.held + b.overdrawn.held
}

// A charge is one that has yet to be made.
type charge struct {
	account *Account
	use     Use
	bytes   int64
	made    chan struct{}
}

func (b *Budget) fits(tenant string, use Use, bytes int64) bool {
	return 2*(b.tenants[tenant]+bytes) <= int64(use)*(b.size-b.held-bytes)
}

// add changes what an account holds.
func (b *Budget) add(a *Account, bytes int64) {
	if a.held += bytes; a != b.overdrawn {
		b.count(a.tenant, bytes)
	}
	b.peak = max(b.peak, b.total())
}

func (b *Budget) count(tenant string, bytes int64) {
	b.held += bytes
	if b.tenants[tenant] += bytes; b.tenants[tenant] == 0 {
		delete(b.tenants, tenant)
	}
}

func (b *Budget) try(c *charge) bool {
	if c.account != b.overdrawn && !b.fits(c.account.tenant, c.use, c.bytes) {
		return false
	}
	b.add(c.account, c.bytes)
	return true
}

func (b *Budget) overdraw(a *Account) {
	b.count(a.tenant, -a.held)
	b.overdrawn, a.since = a, time.Now()
}

// grant makes the waiting charges that it can, in their order.
func (b *Budget) grant() {
	b.waiting = slices.DeleteFunc(b.waiting, func(c *charge) bool {
		over := c.account.closed || b.try(c)
		if over {
			close(c.made)
		}
		return over
	})
	if b.overdrawn != nil || len(b.waiting) == 0 {
		return
	}
	// The tenant that holds least goes first, and its results before its bodies.
	next := b.waiting[0]
	for _, c := range b.waiting {
		if more := b.tenants[c.account.tenant] - b.tenants[next.account.tenant]; more < 0 || more == 0 && c.use > next.use {
			next = c
		}
	}
	b.overdraw(next.account)
	b.grant()
}

// await waits for a charge to be made, and holds the lock only before and after.
func (b *Budget) await(ctx context.Context, c *charge) error {
	a := c.account
	c.made = make(chan struct{})
	b.waiting = append(b.waiting, c)
	for slices.Contains(b.waiting, c) {
		if ctx.Err() != nil || a.waited >= patience {
			b.waiting = slices.DeleteFunc(b.waiting, func(other *charge) bool { return other == c })
			return ErrBusy
		}
		if o := b.overdrawn; o != nil && o.tenant != a.tenant && o.working == 0 && time.Since(o.since) >= clientGrace {
			o.drop()
		}
		began := time.Now()
		b.mu.Unlock()
		select {
		case <-c.made:
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
		b.mu.Lock()
		a.waited += time.Since(began)
	}
	if a.closed {
		return ErrBusy
	}
	return nil
}
