package orchestrator

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
	"github.com/sealbox-dev/sealbox/internal/workspace"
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
	loan    *loan                       // of its last call; dispatch alone uses this field

	mu       sync.Mutex
	err      error // why it cannot be used
	volume   *volume
	guest    *guest       // a one-shot's, or the interpreter of a memory sandbox
	init     *initProcess // idle, from the last script
	watchdog *time.Timer
	watchDue time.Time // zero while it is not set

	frozen    atomic.Bool
	signalled atomic.Bool // one of its processes was sent a signal since the last thaw
	// The interpreter's processor time when it was frozen or last did what it was asked to, and when it was last looked at or counted.
	busyCPU, seenCPU, countedCPU time.Duration

	processes      sync.Map     // those that were started and still run, as keys
	running        atomic.Int32 // how many they are
	processSockets sync.WaitGroup
}

func (s *sandbox) oneShot() bool   { return s.spec.State == channel.State_STATE_NONE }
func (s *sandbox) cells() bool     { return s.spec.State == channel.State_STATE_MEMORY }
func (s *sandbox) zygote() *zygote { return s.box.zygote(s.spec.Zygote) }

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
	return s.writeWithin(r, s.spec.Limits)
}

// writeWithin keeps the limits of a call that is running. If those are lower
// than the sandbox's, they are raised by no more than the changes need.
func (s *sandbox) writeWithin(r request, limits *channel.Limits) error {
	var failed error
	err := s.volume.Write(func(yield func(workspace.Change, io.Reader) bool) {
		for change, content := range r.changes(&failed) {
			if s.volume.fit(limits, s.spec.Limits, uint64(change.Footprint()), 1); !yield(change, content) {
				return
			}
		}
	})
	if s.volume.fit(limits, s.spec.Limits, 0, 0); err != nil || failed != nil {
		return cmp.Or(err, failed)
	}
	s.files.Store(s.volume.fullness().memory())
	r.done()
	return nil
}

func (s *sandbox) save(r request) error {
	if r.Request.GetSave().Last {
		s.dropGuest()
	}
	return s.scan(r, s.inspector())
}

// scan answers with what has changed in the sandbox's files.
func (s *sandbox) scan(r request, inspect tree.Inspect) error {
	s.volume.Scan(inspect, r.sendChange)
	r.done()
	return nil
}

// inspector returns nil if no process of the sandbox is alive.
func (s *sandbox) inspector() tree.Inspect {
	if s.cells() && s.guest != nil && !s.guest.init.dead {
		return s.guest.init.inspect
	}
	return nil
}

func (s *sandbox) exec(r request, lent *loan) error {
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
	if s.guest.replaced {
		if s.guest.replaced = false; exec.KeepState {
			return errNewInterpreter
		}
	}
	c := &call{request: r, sandbox: s, guest: s.guest, limits: exec.Limits, loan: lent, unsent: payload, dialogueBytes: exec.DialogueBytes}
	lent.begin(s.inspector(), exec.Limits)
	ended, err := c.run()
	if lent.end(); err != nil {
		s.dropGuest()
		return err
	}
	if c.orphaned {
		if ended.NewInterpreter = s.guest.replace(s.spec.Limits) == nil; !ended.NewInterpreter {
			s.guest.init.kill()
		}
	}
	if !s.cells() {
		s.guest.egress.finish()
	}
	full := s.volume.fullness()
	c.noteFullness(full)
	if s.guest.hasProcesses {
		s.volume.resize(s.spec.Limits) // the call may have asked for less
	}
	s.noteMemory(c.resident, full)
	s.background.Store(0)
	s.countedCPU = -1
	s.volume.Scan(s.inspector(), r.sendChange)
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
	if s.checkInterpreter(); s.cells() && s.guest == nil && keepState {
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
		s.guest, err = z.spawn(z.takeIdle(), spawning{cells: true, user: s.spec.UserHome, limits: s.spec.Limits, volume: s.volume, egress: s.withEgress()})
		if err == nil {
			s.network.Store(s.guest.init)
		}
	case s.oneShot():
		s.guest, err = z.oneShot(limits, s.withEgress())
	default:
		s.guest, err = z.spawn(s.init, spawning{limits: limits, volume: s.volume, egress: s.withEgress()})
		s.init = nil
	}
	return err
}

// checkInterpreter notices one that has died between calls. Processes go on beside a new one.
func (s *sandbox) checkInterpreter() {
	g := s.guest
	if !s.cells() || g == nil || !g.disturbed() {
		return
	}
	if g.replaced = g.hasProcesses && g.replace(s.spec.Limits) == nil; !g.replaced {
		s.dropGuest()
	}
}

// watchBetweenCalls has the watchdog look at the sandbox soon.
func (s *sandbox) watchBetweenCalls() {
	if s.running.Load() > 0 {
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
	if used.memory > limits.MemoryBytes || !p.spareFiles(full, limits) {
		s.dropGuestFor(channel.Stop_STOP_MEMORY)
		return
	}
	if s.frozen.Load() && used.cpu > s.busyCPU+s.allowanceWhileFrozen() {
		s.dropGuest()
		return
	}
	s.limitProcesses(used.cpu)
	s.recount(used.cpu)
	least := idleWatch
	switch {
	case s.running.Load() > 0 && !s.frozen.Load():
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

func (s *sandbox) dropGuestFor(why channel.Stop) {
	if s.guest != nil {
		s.guest.init.killedFor.Store(int32(why))
	}
	s.dropGuest()
}

func (s *sandbox) dropGuest() {
	if s.guest != nil {
		s.guest.discard()
		s.guest, s.busyCPU = nil, 0
		s.frozen.Store(false)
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
