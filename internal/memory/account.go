package memory

import (
	"context"
	"time"
)

// An Account is what one request holds. A nil one has no bound.
type Account struct {
	budget *Budget
	drop   func()

	// The budget's lock guards the rest.
	tenant       string
	open, closed bool
	base         int64 // what it was opened with
	held, unused int64 // unused is the part of held that has not been asked for
	working      int
	since        time.Time // when it was overdrawn, or last at work
	waited       time.Duration
}

// NewAccount returns one that has yet to be opened. drop cuts its client off, and must not wait.
func (b *Budget) NewAccount(drop func()) *Account { return &Account{budget: b, drop: drop} }

type accountKey struct{}

// With returns a context whose work is charged to an account.
func With(ctx context.Context, a *Account) context.Context {
	return context.WithValue(ctx, accountKey{}, a)
}

// Of returns a context's account, or nil.
func Of(ctx context.Context) *Account {
	a, _ := ctx.Value(accountKey{}).(*Account)
	return a
}

func (a *Account) lock() (unlock func()) {
	a.budget.mu.Lock()
	return a.budget.mu.Unlock
}

// Open charges a tenant with what the request holds just by being there. It never waits, as that would hold the same.
func (a *Account) Open(tenant string, bytes int64) error {
	defer a.lock()()
	a.tenant, a.base = tenant, bytes+credit
	if a.open = a.budget.try(&charge{account: a, use: request, bytes: a.base}); !a.open {
		return ErrBusy
	}
	a.unused = credit
	return nil
}

// Take charges the account, and waits if it must. Its error is ErrBusy or ErrTooLarge.
func (a *Account) Take(ctx context.Context, use Use, bytes int64) error {
	if a == nil || bytes <= 0 {
		return nil
	}
	defer a.lock()()
	b, c := a.budget, &charge{account: a, use: use, bytes: bytes}
	switch {
	case !a.open || a.closed:
		return ErrBusy
	case bytes <= a.unused:
		a.unused -= bytes
		return nil
	case a.held+bytes > b.largest:
		return ErrTooLarge
	case b.try(c):
		return nil
	case b.overdrawn == nil:
		b.overdraw(a)
		b.add(a, bytes)
		b.grant()
		return nil
	}
	return b.await(ctx, c)
}

// TakeNow is Take for a caller that holds something that others need, and so cannot wait.
func (a *Account) TakeNow(use Use, bytes int64) error {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	return a.Take(now, use, bytes)
}

// Release gives back some of what was taken.
func (a *Account) Release(bytes int64) {
	if a == nil {
		return
	}
	defer a.lock()()
	if a.open && !a.closed {
		regained := min(bytes, credit-a.unused)
		a.unused += regained
		a.shrink(min(bytes-regained, a.held-a.base))
	}
}

// ReleaseAll gives back all that was taken.
func (a *Account) ReleaseAll() { a.Release(1 << 62) }

// Close empties the account for good.
func (a *Account) Close() {
	defer a.lock()()
	a.closed = true
	a.shrink(a.held)
}

func (a *Account) shrink(bytes int64) {
	if bytes == 0 {
		return
	}
	b := a.budget
	b.add(a, -bytes)
	if o := b.overdrawn; o != nil && (o.closed || b.fits(o.tenant, Body, o.held)) {
		b.overdrawn = nil
		b.count(o.tenant, o.held)
	}
	b.grant()
}

// Work says that until done is called, it is not the client that the request waits for.
func (a *Account) Work() (done func()) {
	if a == nil {
		return func() {}
	}
	defer a.lock()()
	a.working++
	return func() {
		defer a.lock()()
		a.working, a.since = a.working-1, time.Now()
	}
}

// Waited returns how long the request has waited for memory.
func (a *Account) Waited() time.Duration {
	if a == nil {
		return 0
	}
	defer a.lock()()
	return a.waited
}
