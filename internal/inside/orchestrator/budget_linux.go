package orchestrator

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// This file serves the server's budget for the whole machine. None of it waits for a sandbox's running request.

// budgeted is the part of a sandbox that needs no lock.
type budgeted struct {
	memory, background atomic.Uint64 // as in channel.Footprint
	heldUntil          atomic.Int64  // Unix nanoseconds
	doomed             atomic.Bool
}

func (b *box) measure(r request) {
	answer := new(channel.Footprints)
	for _, open := range b.open.Range {
		s := open.(*sandbox)
		answer.All = append(answer.All, &channel.Footprint{Sandbox: s.id, MemoryBytes: s.memory.Load(), BackgroundNs: s.background.Load()})
	}
	_ = r.Answer(&channel.Frame{Body: &channel.Frame_Footprints{Footprints: answer}})
}

// noteMemory adds the sandbox's files to what its processes hold.
func (s *sandbox) noteMemory(processes uint64, files fullness) {
	s.memory.Store(processes + files.bytes + files.inodes*inodeSize)
}

func (b *box) restrain(r request, order *channel.Restrain) {
	defer r.done()
	open, found := b.open.Load(r.Request.Sandbox)
	if !found {
		return
	}
	s := open.(*sandbox)
	if s.heldUntil.Store(time.Now().UnixNano() + int64(order.HoldNs)); !order.Kill {
		return
	}
	// A running call sees this first. Without one, the lock is free.
	s.doomed.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.doomed.Swap(false) && s.cells() {
		s.dropGuest()
	}
}

// obey stops a call's processes and its clock for as long as the server holds it.
func (c *call) obey() {
	p, now := c.guest.init, time.Now()
	held := c.phase == running && now.UnixNano() < c.sandbox.heldUntil.Load() && !c.request.Cancelled()
	if !c.heldAt.IsZero() {
		c.deadline = c.deadline.Add(now.Sub(c.heldAt))
	}
	switch {
	case held:
		p.platform().signalAll(p, unix.SIGSTOP)
		c.heldAt = now
	case !c.heldAt.IsZero():
		c.release()
	}
}

func (c *call) release() {
	if p := c.guest.init; !c.heldAt.IsZero() && !p.dead {
		p.platform().signalAll(p, unix.SIGCONT)
	}
	c.heldAt = time.Time{}
}
