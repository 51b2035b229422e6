package admission

import (
	"cmp"
	"errors"
	"runtime"
)

// Quotas bound what runs and waits. Zero is the default, and a negative queue is none.
type Quotas struct {
	// Slots is how many calls run at once when they keep the processors busy:
	// four for each. While they do not, more are let in, up to Running.
	Slots           int
	Running         int // 128, or 32 where each needs a box
	Queue           int // 1024
	TenantRunning   int // 96, or 24 where each needs a box
	TenantQueue     int // 512
	TenantSandboxes int // 4096
}

// Complete fills in the defaults.
func (q *Quotas) Complete(boxForEach bool) error {
	running := 128
	if boxForEach {
		running = 32
	}
	q.Slots = cmp.Or(q.Slots, 4*runtime.GOMAXPROCS(0))
	q.TenantRunning = cmp.Or(q.TenantRunning, max(q.Running, running, q.Slots)*3/4)
	q.Running = cmp.Or(q.Running, max(running, q.Slots))
	q.TenantQueue = max(cmp.Or(q.TenantQueue, max(q.Queue, 1024)/2), 0)
	q.Queue = max(cmp.Or(q.Queue, 1024), 0)
	q.TenantSandboxes = cmp.Or(q.TenantSandboxes, 4096)
	if min(q.Slots, q.Running, q.TenantRunning, q.TenantSandboxes) < 0 {
		return errors.New("a quota is negative")
	}
	return nil
}
