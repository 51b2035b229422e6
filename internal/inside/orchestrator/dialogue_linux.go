package orchestrator

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// This file is for a call that goes both ways: see channel.Exec.

// converse passes on what the server says during the call, until end is called.
func (c *call) converse() (end func(), err error) {
	call, err := wayToGuest(c.guest.call)
	if err != nil {
		return nil, err
	}
	answers, err := wayToGuest(c.guest.answers)
	if err != nil {
		_ = call.Close()
		return nil, err
	}
	go func() {
		for {
			frame, err := c.request.Receive()
			if err != nil {
				return
			}
			// A write fails if the guest has closed that pipe, or the call is over.
			switch body := frame.Body.(type) {
			case *channel.Frame_RestartClock:
				c.newClock.Store(body.RestartClock)
			case *channel.Frame_ToolWaiting:
				c.toolWait.set(body.ToolWaiting)
			case *channel.Frame_ToolAnswer:
				_, _ = answers.Write(body.ToolAnswer)
			default:
				_, _ = call.Write(frame.GetData())
			}
		}
	}()
	return func() { _, _ = call.Close(), answers.Close() }, nil
}

func wayToGuest(pipe int) (*os.File, error) {
	fd, err := duplicate(pipe)
	if err != nil {
		return nil, fmt.Errorf("opening the way to the guest: %w", err)
	}
	return pollable(fd, "guest")
}

// A toolWait keeps the time in which a call waits for tools off its clock. Processor
// time that the guest uses meanwhile stays on, so a pending call buys no computing.
type toolWait struct {
	limit time.Duration // zero if the call has no tools, or its code has ended

	mu     sync.Mutex
	since  time.Time     // zero unless it waits
	unseen time.Duration // waited since the last look

	lookedAt     time.Time
	cpu          time.Duration // at the last look
	waited, busy time.Duration // in all, and the processor time within that
}

func (w *toolWait) set(waiting bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if !w.since.IsZero() {
		w.unseen += now.Sub(w.since)
	}
	if w.since = (time.Time{}); waiting {
		w.since = now
	}
}

// look returns how far the call's deadline moves, given all the processor time that it has used.
func (w *toolWait) look(cpu time.Duration) time.Duration {
	if w.limit == 0 {
		return 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now, before := time.Now(), w.idle()
	if !w.since.IsZero() {
		w.unseen, w.since = w.unseen+now.Sub(w.since), now
	}
	if w.unseen > 0 {
		running := max(now.Sub(w.lookedAt)-w.unseen, 0)
		w.waited, w.busy = w.waited+w.unseen, w.busy+max(cpu-w.cpu-running, 0)
	}
	w.lookedAt, w.cpu, w.unseen = now, cpu, 0
	return w.idle() - before
}

func (w *toolWait) idle() time.Duration { return max(w.waited-w.busy, 0) }

func (w *toolWait) overdue() bool { return w.limit > 0 && w.waited >= w.limit }
