package orchestrator

import (
	"cmp"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
)

// How often the watchdog looks at an interpreter between calls: a busy one, any, and a quiet one that a cgroup holds.
const (
	busyWatch  = 100 * time.Millisecond
	idleWatch  = 500 * time.Millisecond
	quietWatch = 2 * time.Second
)

// sandbox is a workspace and the guests that work in it, one at a time.
type sandbox struct {
	box  *box
	id   uint64
	spec *channel.Spec
	budgeted
	network atomic.Pointer[initProcess] // the last init of a memory sandbox, for connections, which take no lock

	mu       sync.Mutex
	err      error // why it cannot be used
	volume   *volume
	guest    *guest       // a one-shot's, or the interpreter of a memory sandbox
	init     *initProcess // idle, from the last script
	watchdog *time.Timer
	watchDue time.Time // zero while it is not set

	frozen bool
	// The interpreter's processor time when it was frozen or last did what it was asked to, and when it was last looked at or counted.
	busyCPU, seenCPU, countedCPU time.Duration

	processes      atomic.Int32 // that were started, and still run
	processSockets sync.WaitGroup
}

func (s *sandbox) oneShot() bool   { return s.spec.State == channel.State_STATE_NONE }
func (s *sandbox) cells() bool     { return s.spec.State == channel.State_STATE_MEMORY }
func (s *sandbox) zygote() *zygote { return s.box.zygote(s.spec.Preloaded) }

// serve does one request. The work sends the answer unless it fails.
func (s *sandbox) serve(r request, work func(request) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && s.volume == nil {
		s.err = s.box.platform.open(s)
	}
	err := s.err
	if err == nil {
		err = work(r)
	}
	if err != nil {
		r.fail(err)
	}
	if s.oneShot() && r.Request.GetExec() != nil {
		s.tearDown()
	}
}

func (s *sandbox) write(r request) error {
	s.volume.resize(s.spec.Limits) // the last call may have asked for less
	var failed error
	if err := cmp.Or(s.volume.Write(r.changes(&failed)), failed); err != nil {
		return err
	}
	s.noteMemory(s.resident.Load(), s.volume.fullness())
	r.done()
	return nil
}

func (s *sandbox) save(r request) error {
	if r.Request.GetSave().Last {
		s.dropGuest()
	}
	s.scan(r)
	r.done()
	return nil
}

// scan tells the server what has changed in the sandbox's files.
func (s *sandbox) scan(r request) {
	var inspect tree.Inspect
	if s.cells() && s.guest != nil && !s.guest.init.dead {
		inspect = s.guest.init.inspect
	}
	s.volume.Scan(inspect, r.sendChange)
}

func (s *sandbox) exec(r request) error {
	exec := r.Request.GetExec()
	if exec.Limits == nil || exec.Size > channel.MaxCall {
		return errors.New("the call has no limits or a bad size")
	}
	payload := binary.LittleEndian.AppendUint64(make([]byte, 0, 8+exec.Size), exec.Size)
	if err := r.ReceiveContent(int64(exec.Size), func(data []byte) { payload = append(payload, data...) }); err != nil && !r.Cancelled() {
		return err
	}
	if err := s.readyGuest(exec.Limits, exec.KeepState); err != nil {
		return err
	}
	c := &call{request: r, sandbox: s, guest: s.guest, limits: exec.Limits, unsent: payload, dialogueBytes: exec.DialogueBytes}
	ended, err := c.run()
	if err != nil {
		s.dropGuest()
		return err
	}
	full := s.volume.fullness()
	c.noteFullness(full)
	s.noteMemory(c.resident, full)
	s.background.Store(0)
	s.countedCPU = -1
	s.scan(r)
	r.ended(ended)

	// The caller has its answer, so the rest costs it nothing.
	switch {
	case s.guest.init.dead:
		s.dropGuest()
	case !s.cells():
		s.guest.closePipes()
		s.init, s.guest = s.guest.init, nil
	default:
		s.watchBetweenCalls()
	}
	return nil
}

// readyGuest leaves a guest in s.guest that is waiting for the call.
func (s *sandbox) readyGuest(limits *channel.Limits, keepState bool) (err error) {
	if s.cells() && s.guest != nil && s.guest.disturbed() {
		s.dropGuest()
	}
	if s.cells() && s.guest == nil && keepState {
		return errStateLost
	}
	s.volume.resize(limits)
	if s.guest == nil || s.oneShot() {
		if err := s.volume.BeforeGuest(); err != nil {
			return err
		}
	}
	if s.guest != nil {
		return nil
	}
	if s.guest, err = s.box.platform.beforeGuest(s, limits); s.guest != nil || err != nil {
		return err
	}
	z := s.zygote()
	switch {
	case s.cells():
		s.guest, err = z.spawn(z.takeIdle(), spawning{cells: true, user: s.spec.UserHome, limits: s.spec.Limits, volume: s.volume})
		if err == nil {
			s.network.Store(s.guest.init)
		}
	case s.oneShot():
		s.guest, err = z.oneShot(limits)
	default:
		s.guest, err = z.spawn(s.init, spawning{limits: limits, volume: s.volume})
		s.init = nil
	}
	return err
}

// watchBetweenCalls has the watchdog look at the sandbox soon.
func (s *sandbox) watchBetweenCalls() {
	if s.processes.Load() > 0 {
		s.watchAfter(watchEvery)
	} else {
		s.watchAfter(idleWatch)
	}
}

func (s *sandbox) watchAfter(pause time.Duration) {
	if due := time.Now().Add(pause); s.watchDue.IsZero() || due.Before(s.watchDue) {
		if s.watchDue = due; s.watchdog == nil {
			s.watchdog = time.AfterFunc(pause, s.watch)
		} else {
			s.watchdog.Reset(pause)
		}
	}
}

// watch holds a sandbox to its memory while no call does, and a frozen one to
// its freeze. It takes a twentieth of a processor at most.
func (s *sandbox) watch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchDue = (time.Time{}); s.guest == nil {
		return
	}
	began, limits, p := time.Now(), s.spec.Limits, s.guest.init
	used, full := p.sample(limits.MemoryBytes), s.volume.fullness()
	if used.memory > limits.MemoryBytes || !p.spareFiles(full, limits) || s.frozen && used.cpu > s.busyCPU+frozenAllowance {
		s.dropGuest()
		return
	}
	s.recount(used.cpu)
	least := idleWatch
	switch {
	case s.processes.Load() > 0 && !s.frozen:
		s.busyCPU, least = used.cpu, watchEvery
	case used.cpu-s.seenCPU > busyWatch/10:
		least = busyWatch // whatever keeps it busy may be taking memory too
	case p.group != nil:
		least = quietWatch
	}
	s.seenCPU = used.cpu
	s.background.Store(uint64(max(used.cpu-s.busyCPU, 0)))
	s.watchAfter(max(min(20*time.Since(began), idleWatch), least))
}

func (s *sandbox) dropGuest() {
	if s.guest != nil {
		s.guest.discard()
		s.guest, s.frozen, s.busyCPU = nil, false, 0
		s.noteMemory(0, s.volume.fullness())
	}
}

func (s *sandbox) close(r request) {
	r.done()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tearDown()
}

var errClosed = errors.New("the sandbox is closed")

func (s *sandbox) tearDown() {
	defer s.box.open.Delete(s.id)
	s.err = errClosed
	s.dropGuest()
	if s.volume == nil {
		return
	}
	s.processSockets.Wait() // or gVisor would take them for a guest's leftovers
	s.volume.close()
	if s.init != nil && !s.oneShot() {
		s.init.end()
		s.init = nil
	}
	s.box.platform.release(s.zygote(), s.init)
	s.volume, s.init = nil, nil
	if s.oneShot() {
		s.zygote().refill()
	}
}
