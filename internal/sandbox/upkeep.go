package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

const (
	sweepEvery = time.Hour
	// expiryGrace leaves an expired sandbox to its holder, which may have a call to end first.
	expiryGrace = 10 * time.Second
)

// Tidy looks after the sandboxes that are held. Each has a goroutine to itself,
// so that one whose box or commit is stuck holds up no other.
func (r *Registry) Tidy(ctx context.Context) {
	r.unloadSurplus()
	r.processes.prune("")
	var surplus []*Sandbox
	if r.Pool.BoxForEach() {
		spare := r.idleIn(copied, "")
		surplus = spare[:max(len(spare)-r.Sizes.MaxIdle, 0)]
	}
	for _, s := range r.Held() {
		if s.tidying.CompareAndSwap(false, true) {
			r.upkeep.Go(func() {
				defer s.tidying.Store(false)
				if s.tidy(ctx); slices.Contains(surplus, s) {
					s.giveUpCopy()
				}
			})
		}
	}
}

// Wait returns once all that Tidy began has ended.
func (r *Registry) Wait() { r.upkeep.Wait() }

// idleIn lists the sandboxes in a state, of a tenant or with "" of any, the longest idle first.
func (r *Registry) idleIn(wanted state, tenant string) []*Sandbox {
	spare := slices.DeleteFunc(r.Held(), func(s *Sandbox) bool { return !s.is(wanted) || tenant != "" && s.owner.Tenant != tenant })
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.SortFunc(spare, func(a, b *Sandbox) int { return a.lastUsed.Compare(b.lastUsed) })
	return spare
}

// Reclaim gives up one sandbox's copy, and reports whether any could be. A frozen one comes last, as it loses its processes.
func (r *Registry) Reclaim(tenant string) bool {
	return slices.ContainsFunc(slices.Concat(r.idleIn(copied, tenant), r.idleIn(frozen, tenant)), (*Sandbox).giveUpCopy)
}

func (s *Sandbox) tidy(ctx context.Context) {
	r := s.registry
	r.mu.Lock()
	expired, idle := !time.Now().Before(s.expires), s.users == 0 && time.Since(s.lastUsed) >= r.Sizes.Idle
	r.mu.Unlock()
	if expired && s.expire() {
		if err := s.Delete(ctx); err != nil && !errors.Is(err, problem.ErrNoSandbox) && ctx.Err() == nil {
			r.Log.Warn("an expired sandbox could not be deleted", "sandbox", s.ID, "error", err)
		}
		return
	}
	if !s.Turn.Try() {
		if s.cell.Load() != nil {
			_ = s.visit(ctx, func() error { return s.exchangeIfDue(ctx) })
		}
		return
	}
	defer s.Turn.Release()
	s.countBackground(ctx, countedAtOnce)
	s.noticeKill(ctx)
	s.restrainBackground(ctx)
	s.recordContactsIfDue(ctx)
	if err := s.pauseIfDue(ctx); err != nil && ctx.Err() == nil {
		r.Log.Warn("a sandbox could not pause itself", "sandbox", s.ID, "error", err)
	}
	switch {
	case s.checkCopy(ctx) != nil, s.is(frozen):
	case s.is(live):
		_ = s.exchangeIfDue(ctx)
	case idle:
		// All that it has is in the store, from where the next request loads it.
		s.dropCopy(nil)
		r.forget(s, false)
	}
}

// expire begins the sandbox's end, unless an extension has just been stored.
func (s *Sandbox) expire() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !time.Now().Before(s.registry.expiry(s)) {
		s.on(deleted)
	}
	return s.is(ending)
}

// Collect deletes the sandboxes and snapshots that have expired, in the store and on the
// disk. Several servers may do so at once.
func (r *Registry) Collect(ctx context.Context) error {
	const batch = 256
	db, now := r.Ledger.Store, time.Now()
	for more := true; more; {
		expired, err := db.ExpiredSandboxes(ctx, now.Add(-expiryGrace), batch)
		if err != nil {
			return err
		}
		for _, record := range expired {
			switch err := db.DeleteSandbox(ctx, record.ID, record.Epoch); {
			case err == nil:
				_ = r.blobsOf(record.ID).Destroy() // else the sweep does
			case !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrNotFound):
				return err
			}
		}
		more = len(expired) == batch
	}
	if err := cmp.Or(r.collectSnapshots(ctx), workspace.HoldIn(r.BlobDir).Collect()); err != nil || now.Before(r.nextSweep) {
		return err
	}
	r.nextSweep = now.Add(sweepEvery)
	return r.sweep(ctx)
}

// sweep deletes the blobs of sandboxes whose deletion was cut short. A folder
// that the ledger has never heard of is left alone: a server that was pointed
// at the wrong database must not destroy the right one's files.
func (r *Registry) sweep(ctx context.Context) error {
	ids, err := workspace.Blobs(r.BlobDir).Names()
	for i := 0; err == nil && i < len(ids); i++ {
		if _, err = r.Ledger.Store.Sandbox(ctx, ids[i]); errors.Is(err, store.ErrNotFound) {
			var chain []store.Receipt
			if chain, err = r.Ledger.Store.Chain(ctx, ids[i], 0, 1); err == nil && len(chain) > 0 {
				err = r.blobsOf(ids[i]).Destroy()
			}
		}
	}
	return err
}
