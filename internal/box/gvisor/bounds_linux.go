package gvisor

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/cgroup"
)

// What a box may use beyond its guest's limits. The orchestrator's watchdog and
// RLIMIT_NPROC should act first, since the host can only kill the whole box.
const (
	spareMemory     = 128 << 20
	spareThreads    = 1024
	threadsPerGuest = 4 // on the host, for each process or thread inside
)

// bounds keeps a box's host cgroup in step with its calls. It is the box's
// stream too, to learn how much the server has put in.
type bounds struct {
	io.ReadWriteCloser
	group *cgroup.Group
	sent  atomic.Int64

	mu   sync.Mutex
	idle int64 // the memory that the box needed before any guest ran
}

func (b *bounds) Write(p []byte) (int, error) {
	b.sent.Add(int64(len(p)))
	return b.ReadWriteCloser.Write(p)
}

func (b *bounds) limit(limits box.Limits) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.idle == 0 {
		if b.idle, err = b.group.Used(); err != nil {
			return err
		}
	}
	// Uploads are not the guest's memory. Rounding spares most calls a write.
	const step = 16 << 20
	uploads := min(b.sent.Load()/step*step, limits.WorkspaceBytes)
	err = b.group.SetLimits(b.idle+uploads+limits.MemoryBytes+spareMemory, spareThreads+threadsPerGuest*limits.Processes)
	if errors.Is(err, cgroup.ErrInUse) {
		return nil // the earlier limit stands, and the watchdog has the new one
	}
	return err
}

func (b *bounds) outOfMemory() bool {
	kills, _ := b.group.OOMKills()
	return kills > 0
}
