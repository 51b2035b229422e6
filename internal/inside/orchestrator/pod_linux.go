package orchestrator

import (
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// pod is the platform without namespaces, as in a plain Pod. A guest is told apart by its uid alone.
type pod struct {
	*sharedPlaces
	oomKills atomic.Int64
}

func (*pod) start() error { return nil }

func (d *pod) open(s *sandbox) error { return d.claim(s, d.renewEach) }

func (d *pod) beforeGuest(_ *sandbox, limits *channel.Limits) (*guest, error) {
	return nil, d.renewScratch(limits.WorkspaceBytes)
}

// release has no init to keep: one is used again only in a PID namespace.
func (d *pod) release(*zygote, *initProcess) { d.claimed.Unlock() }

// offer keeps no guest, which would be within reach of the one that runs before it.
func (*pod) offer(g *guest) { g.discard() }

func (d *pod) pipe() (read, write int, err error) { return pipeGivenTo(d.box.guestUID) }

// processes looks with the guest's uid, as a Pod lacks the CAP_SYS_PTRACE to read its memory maps.
func (d *pod) processes(_ *initProcess, look func([]string)) {
	become := func(id int) {
		_, _ = unix.Setfsgid(id), unix.Setfsuid(id)
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // the change resets it to the host's setting
	}
	folders := processesOf("/proc", d.box.guestUID)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become(d.box.guestUID)
	defer become(0)
	look(folders)
}

func (d *pod) sample(p *initProcess, memoryLimit uint64) (used usage) {
	files := sharedPages{bytes: d.unbounded()}
	d.processes(p, func(folders []string) {
		// Init's own times include those of all that it has reaped.
		used = measure(append(folders, fmt.Sprint("/proc/", p.process.Pid)), files, memoryLimit)
	})
	return used
}

func (d *pod) cpu(p *initProcess) time.Duration { return d.sample(p, math.MaxUint64).cpu }

// killedForMemory is for cgroup v1. On v2 the limit ends the whole Pod, which the backend sees.
func (d *pod) killedForMemory() bool {
	kills := max(field("/sys/fs/cgroup/memory/memory.oom_control", "\noom_kill "), 0)
	return kills > d.oomKills.Swap(kills)
}

func (d *pod) clear() bool {
	d.signalAll(nil, unix.SIGKILL)
	return d.box.guestUID == 0 || len(processesOf("/proc", d.box.guestUID)) == 0
}
