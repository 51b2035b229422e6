package gvisor

import (
	"errors"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/receipt"
)

// What a box may use beyond its guest's limits. The orchestrator's watchdog and
// RLIMIT_NPROC should act first, since the host can only kill the whole box.
const (
	spareMemory     = 128 << 20
	spareThreads    = 1024
	entryMemory     = 2 << 10 // what gVisor and the orchestrator hold for each file
	threadsPerGuest = 16      // on the host, for each process or thread inside
	// mostThreads holds without a cgroup too. The ptrace platform can want a
	// thread for each pair of busy processes.
	mostThreads = 8192
)

// bounds keeps a box's host cgroup in step with its calls.
type bounds struct {
	group *cgroup.Group

	mu    sync.Mutex
	idle  int64 // the memory that the box needed before any guest ran
	files int64
}

func (b *bounds) limit(limits receipt.Limits) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.idle == 0 {
		if b.idle, err = b.group.Used(); err != nil {
			return err
		}
	}
	// A call with a small workspace limit may find the files of one with a larger.
	b.files = max(b.files, limits.WorkspaceMiB<<20+int64(limits.WorkspaceEntries)*entryMemory)
	err = b.group.SetLimits(b.idle+b.files+limits.MemoryMiB<<20+spareMemory, spareThreads+threadsPerGuest*limits.Processes)
	if errors.Is(err, cgroup.ErrInUse) {
		return nil // the earlier limit stands, and the watchdog has the new one
	}
	return err
}

func (b *bounds) outOfMemory() bool {
	kills, _ := b.group.OOMKills()
	return kills > 0
}
