package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

// A meter charges what a running call gathers to its request's account. While it
// waits, so does a guest that has more to send. If it gives up, the call is stopped
// and fails. A nil one charges nothing.
type meter struct {
	ctx    context.Context
	stop   context.CancelCauseFunc
	before time.Duration // that the request had waited before the call
	taken  atomic.Int64
	err    error
}

func newMeter(ctx context.Context, stop context.CancelCauseFunc) *meter {
	return &meter{ctx: ctx, stop: stop, before: memory.Of(ctx).Waited()}
}

// take reports whether the call may hold so many more bytes.
func (m *meter) take(bytes int64) bool {
	if m == nil {
		return true
	}
	if m.err == nil {
		if m.err = memory.Of(m.ctx).Take(m.ctx, memory.Result, bytes); m.err != nil {
			m.stop(m.err)
		} else {
			m.taken.Add(max(bytes, 0))
		}
	}
	return m.err == nil
}

// verdict returns the error of a call whose outcome is the server's doing, and so is not to be signed as the code's.
func (m *meter) verdict(outcome box.Outcome) error {
	waited := memory.Of(m.ctx).Waited() - m.before
	switch {
	case errors.Is(m.err, memory.ErrTooLarge):
		return problem.TooLarge(m.err, "the code ran, but its result needs more memory than this server has for one: return less output, or fewer files inline")
	case m.err != nil, outcome.Stop == box.StopTimeout && waited > outcome.Wall/10:
		// It is not busy, as that says that nothing ran.
		return problem.Unavailable(memory.ErrBusy, "the code was stopped, as the server is short of memory for this tenant's results: read the replies to other calls, or make fewer at once")
	}
	return nil
}
