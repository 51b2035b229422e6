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
	resident, files atomic.Uint64 // bytes
	background      atomic.Uint64 // as in channel.Footprint
	cpu, lastCPU    atomic.Int64  // all of its guests' processor time, and the last reading of the present one's
	heldUntil       atomic.Int64  // Unix nanoseconds
	doomed          atomic.Bool
}

func (b *box) measure(r request) {
	answer := new(channel.Footprints)
	for _, open := range b.open.Range {
		s := open.(*sandbox)
		if r.Request.GetMeasure().Fresh && s.mu.TryLock() {
			if s.guest != nil && s.cells() {
				s.recount(s.guest.init.cpu())
			}
			s.mu.Unlock()
		}
		answer.All = append(answer.All, &channel.Footprint{
			Sandbox: s.id, MemoryBytes: s.resident.Load() + s.files.Load(), FilesBytes: s.files.Load(),
			BackgroundNs: s.background.Load(), CpuNs: uint64(s.cpu.Load()),
		})
	}
	_ = r.Answer(&channel.Frame{Body: &channel.Frame_Footprints{Footprints: answer}})
}

func (s *sandbox) noteMemory(resident uint64, files fullness) {
	s.resident.Store(resident)
	s.files.Store(files.memory())
}

// noteCPU adds what has been used since the last reading. A new guest's readings start again from zero.
func (s *sandbox) noteCPU(reading time.Duration) {
	s.cpu.Add(max(int64(reading)-s.lastCPU.Swap(int64(reading)), 0))
}

// recount notes exactly what an idle interpreter holds, unless it has not run since that was last done. It needs mu.
func (s *sandbox) recount(cpu time.Duration) {
	s.noteCPU(cpu)
	if p := s.guest.init; cpu != s.countedCPU {
		s.noteMemory(max(p.sample(0).memory, p.charged()), s.volume.fullness())
		s.countedCPU = cpu
	}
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
		s.dropGuestFor(channel.Stop_STOP_SERVER_MEMORY)
	}
}

// obey stops a call's processes and its clock for as long as the server holds it.
func (c *call) obey() {
	c.sandbox.noteCPU(c.cpuStart + time.Duration(c.ended.CpuNs))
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
