package orchestrator

import (
	"bytes"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A sandbox is frozen with SIGSTOP, which every platform has. A guest can
// arrange to be woken from that, by a timer for example. So the watchdog ends a
// frozen sandbox that goes on using a processor.
const (
	frozenAllowance = 50 * time.Millisecond
	// Init's work on a signal counts as the sandbox's, and so does the kernel's on a killed process.
	signalledAllowance = 10 * time.Second
	// A process that waits for a vfork never shows as stopped, so the wait for that is short.
	stopPatience = 250 * time.Millisecond
)

func (s *sandbox) freeze(r request) error {
	if s.checkInterpreter(); !s.cells() || s.guest == nil {
		return errStateLost
	}
	p := s.guest.init
	if s.frozen.Store(r.Request.GetFreeze().Frozen); s.frozen.Load() {
		for late := time.Now().Add(stopPatience); !p.stopped() && time.Now().Before(late); time.Sleep(time.Millisecond) {
			p.platform().signalAll(p, unix.SIGSTOP)
		}
	} else {
		s.signalled.Store(false)
		p.platform().signalAll(p, unix.SIGCONT)
	}
	s.busyCPU = p.cpu()
	s.background.Store(0)
	s.watchBetweenCalls()
	r.done()
	return nil
}

func (s *sandbox) allowanceWhileFrozen() time.Duration {
	if s.signalled.Load() {
		return signalledAllowance
	}
	return frozenAllowance
}

// stopped reports whether none of a sandbox's processes can run.
func (p *initProcess) stopped() (all bool) {
	p.inspect(func(folders []string) {
		all = !slices.ContainsFunc(folders, func(folder string) bool {
			fields := statFields(folder)
			return len(fields) > 0 && !bytes.ContainsAny(fields[0], "TtZX")
		})
	})
	return all
}
