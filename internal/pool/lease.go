package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A seat is a sandbox's place in a box.
type seat struct {
	lease
	sandbox *box.Sandbox
}

// fullPoolPause is how long a call that found every box in use waits to look again.
const fullPoolPause = 20 * time.Millisecond

func (e *Engine) takeSeat(ctx context.Context, owner Owner, env *environment.Environment, spec box.Spec) (*seat, error) {
	for {
		held, err := e.pool.acquire(ctx, owner, env, spec.State == box.Memory)
		switch {
		case err == nil:
			s := &seat{held, held.host.box.Open(spec)}
			if s.sandbox.Claim(context.WithoutCancel(ctx)) == nil {
				return s, nil
			}
			// Only a used box can fail a claim, so this ends at the first unused one.
			e.leaveSeat(s, box.ErrFailed)
			continue
		case !errors.Is(err, errNoBox) && !errors.Is(err, errNoBoxYet):
			return nil, err
		case slices.ContainsFunc(e.spareSeats(), (*sandbox).vacate):
			continue
		case errors.Is(err, errNoBox):
			return nil, busy("the boxes are taken by memory sandboxes: end some, or let them expire")
		}
		select {
		case <-time.After(fullPoolPause):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// leaveSeat closes a sandbox. A box that has failed at something is replaced.
func (e *Engine) leaveSeat(s *seat, cause error) {
	s.sandbox.Close()
	e.pool.release(s.lease, errors.Is(cause, box.ErrFailed))
}

// spareSeats lists the sandboxes that have a seat and no variables, the longest idle first.
func (e *Engine) spareSeats() []*sandbox {
	spare := slices.DeleteFunc(e.loaded(), func(s *sandbox) bool { return !s.spare.Load() })
	e.mu.Lock()
	defer e.mu.Unlock()
	slices.SortFunc(spare, func(a, b *sandbox) int { return a.lastUsed.Compare(b.lastUsed) })
	return spare
}

// write is never abandoned half-way, which would pass for a failure of the box.
func (s *seat) write(ctx context.Context, changes []workspace.Change, open func(File) (io.ReadCloser, error)) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := s.sandbox.Write(context.WithoutCancel(ctx), changes, open)
	if own, ok := errors.AsType[*Error](err); ok {
		return own // the server's disk has failed, not the box
	}
	return err
}

// errDiedEarly says that a box died before it was sent a call, which can go to another.
var errDiedEarly = errors.New("before the call")

func diedEarly(err error) error {
	if errors.Is(err, box.ErrDead) {
		return fmt.Errorf("%w, %w", errDiedEarly, err)
	}
	return err
}
