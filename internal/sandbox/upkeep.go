package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

const (
	collectEvery = 5 * time.Second
	sweepEvery   = time.Hour
	// expiryGrace leaves an expired sandbox to its holder, which may have a call to end first.
	expiryGrace = 10 * time.Second
)

// every calls f at once and then at each period, until ctx ends.
func every(ctx context.Context, period time.Duration, f func(context.Context)) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		f(ctx)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// tidy looks after what this process holds.
func (e *Engine) tidy(ctx context.Context) {
	for _, s := range e.loaded() {
		s.tidy(ctx)
	}
	if e.pool.shape.Capacity == 1 { // each of these keeps a whole box
		spare := e.spareSeats()
		for _, s := range spare[:max(len(spare)-e.config.Pool.MaxIdle, 0)] {
			s.vacate()
		}
	}
	if env, err := e.catalog.lookup(ctx, DefaultEnvironment); err == nil {
		e.pool.tidy(env)
	}
}

func (s *sandbox) tidy(ctx context.Context) {
	e := s.engine
	e.mu.Lock()
	expired, idle := !time.Now().Before(s.expires), s.users == 0 && time.Since(s.lastUsed) >= e.config.Pool.Idle
	e.mu.Unlock()
	if expired {
		if err := s.destroy(ctx); err != nil && !errors.Is(err, ErrNoSandbox) && ctx.Err() == nil {
			e.config.Log.Warn("an expired sandbox could not be deleted", "sandbox", s.id, "error", err)
		}
		return
	}
	if !s.turn.try() {
		return
	}
	defer s.turn.release()
	if s.checkSeat(ctx) != nil {
		return
	}
	if s.live() && time.Since(s.savedAt) >= min(saveEvery, e.config.Pool.Idle) {
		s.savedAt = time.Now()
		e.background.Go(func() { s.saveWhenFree(ctx) })
	}
	if !idle || s.live() {
		return
	}
	// All that it has is in the store, from where the next request loads it.
	s.unseat(nil)
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.users == 0 && e.sandboxes[s.id] == s {
		delete(e.sandboxes, s.id)
	}
}

// collect deletes what has expired in the store and on the disk. Several
// replicas may do so at once.
func (e *Engine) collect(ctx context.Context) {
	now := time.Now()
	err := e.collectSandboxes(ctx, now)
	if now.After(e.nextExpire) {
		e.nextExpire = now.Add(time.Minute)
		err = cmp.Or(err, e.config.Store.Expire(ctx, now), e.collectAnswers(now))
	}
	if err == nil && now.After(e.nextSweep) {
		e.nextSweep = now.Add(sweepEvery)
		err = e.sweep(ctx)
	}
	if err != nil && ctx.Err() == nil {
		e.config.Log.Warn("expired data could not be deleted", "error", err)
	}
}

func (e *Engine) collectSandboxes(ctx context.Context, now time.Time) error {
	const batch = 256
	for {
		expired, err := e.config.Store.ExpiredSandboxes(ctx, now.Add(-expiryGrace), batch)
		if err != nil {
			return err
		}
		for _, record := range expired {
			switch err := e.config.Store.DeleteSandbox(ctx, record.ID, record.Epoch); {
			case err == nil:
				_ = e.blobsOf(record.ID).Destroy() // else the sweep does
			case !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrNotFound):
				return err
			}
		}
		if len(expired) < batch {
			return nil
		}
	}
}

// sweep deletes the blobs of sandboxes whose deletion was cut short. A folder
// that the ledger has never heard of is left alone: a server that was pointed
// at the wrong database must not destroy the right one's files.
func (e *Engine) sweep(ctx context.Context) error {
	ids, err := workspace.Blobs(e.workspacesDir()).Names()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if _, err := e.config.Store.Sandbox(ctx, id); !errors.Is(err, store.ErrNotFound) {
			if err != nil {
				return err
			}
			continue
		}
		chain, err := e.config.Store.Chain(ctx, id, 0, 1)
		if err == nil && len(chain) > 0 {
			err = e.blobsOf(id).Destroy()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
