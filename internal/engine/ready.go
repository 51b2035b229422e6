package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/receipt"
)

// How long one execution vouches for the engine. A probe uses up a box that
// serves one sandbox, so there it is rare.
const (
	vouches          = 5 * time.Second
	vouchesSingleUse = 5 * time.Minute
)

// health is what recent executions have shown.
type health struct {
	lastPass atomic.Int64 // Unix nanoseconds; 0 after a failure

	mu      sync.Mutex
	probing *probe
}

type probe struct {
	done chan struct{}
	err  error
}

func (h *health) passed() { h.lastPass.Store(time.Now().UnixNano()) }
func (h *health) doubt()  { h.lastPass.Store(0) }

// Ready reports whether a call would work now. Unless one just has, it runs
// one of its own, outside the queue, which goes on if ctx ends first.
func (e *Engine) Ready(ctx context.Context) error {
	e.mu.Lock()
	draining := e.draining
	e.mu.Unlock()
	if draining {
		return problem.Explain(problem.ErrDraining)
	}
	h, period := &e.health, vouches
	if e.config.Backend.Shape().SingleUse {
		period = vouchesSingleUse
	}
	if time.Since(time.Unix(0, h.lastPass.Load())) < period {
		return problem.Wrap(e.probeStore(ctx, false))
	}
	h.mu.Lock()
	p := h.probing
	if p == nil {
		p = &probe{done: make(chan struct{})}
		h.probing = p
		go func() {
			if p.err = e.probe(e.ctx); p.err == nil {
				h.passed()
			}
			h.mu.Lock()
			defer h.mu.Unlock()
			h.probing = nil
			close(p.done)
		}()
	}
	h.mu.Unlock()
	select {
	case <-p.done:
		return problem.Wrap(p.err)
	case <-ctx.Done():
		return problem.Unavailable(ctx.Err(), "a test execution has not finished yet")
	}
}

func (e *Engine) probe(ctx context.Context) error {
	if err := e.probeStore(ctx, true); err != nil {
		return err
	}
	if _, err := e.config.Signer.Sign(&receipt.Receipt{Kind: receipt.KindFailure}); err != nil {
		return problem.Unavailable(err, "receipts cannot be signed")
	}
	job := sandbox.Job{Asked: receipt.Requested{Environment: pool.DefaultEnvironment, Limits: e.config.Defaults}} // pool.Prober's
	job.Asked.Limits.TimeoutSeconds, job.Asked.Limits.CPUSeconds = max(job.Asked.Limits.TimeoutSeconds, 30), 0
	run, err := e.sandboxes.OneShot(ctx, &job)
	if err != nil {
		return err
	}
	var out output
	outcome, err := run.Exec(ctx, guest.Call{Code: []byte("6 * 7")}, &out)
	if result, _ := out.result("", outcome, new(sandbox.Outputs)); err == nil {
		if value, _ := result.Value.Text("text/plain"); result.Status != client.StatusOK || value != "42" {
			err = problem.Unavailable(fmt.Errorf("%w: its status is %s", box.ErrFailed, result.Status), "a test execution gave a wrong answer")
		}
	}
	return err
}

// probeStore checks that the store answers, or that it takes a write.
func (e *Engine) probeStore(ctx context.Context, write bool) (err error) {
	switch {
	case e.config.Store == nil:
	case write:
		// A claim that has already expired is replaced by the next, and collected.
		now := time.Now()
		_, _, err = e.config.Store.ClaimAnswer(ctx, store.Answer{Key: e.config.Replica, ExpiresAt: now.Add(-time.Second)}, now)
	default:
		if _, err = e.config.Store.Sandbox(ctx, "ready"); errors.Is(err, store.ErrNotFound) {
			return nil
		}
	}
	return err
}
