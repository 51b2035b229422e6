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

// idleWatch is how often the watchdog looks at an interpreter between calls.
const idleWatch = 500 * time.Millisecond

// sandbox is a workspace and the guests that work in it, one at a time.
type sandbox struct {
	box  *box
	spec *channel.Spec

	mu       sync.Mutex
	err      error // why it cannot be used
	volume   *volume
	guest    *guest       // a one-shot's, or the interpreter of a memory sandbox
	init     *initProcess // idle, from the last script
	watchdog *time.Timer

	frozen    bool
	frozenCPU time.Duration // what it had used by then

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
	c.noteFullness(s.volume.fullness())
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
		s.guest, err = z.spawn(z.takeIdle(), spawning{cells: true, limits: s.spec.Limits, volume: s.volume})
	case s.oneShot():
		s.guest, err = z.oneShot(limits)
	default:
		s.guest, err = z.spawn(s.init, spawning{limits: limits, volume: s.volume})
		s.init = nil
	}
	return err
}

// watchBetweenCalls starts the watchdog, if there is anything for it to do.
func (s *sandbox) watchBetweenCalls() {
	switch {
	case s.frozen:
		s.watchAfter(frozenWatch)
	case s.processes.Load() > 0:
		s.watchAfter(watchEvery)
	case s.box.group == nil:
		s.watchAfter(idleWatch)
	}
}

func (s *sandbox) watchAfter(pause time.Duration) {
	if s.watchdog == nil {
		s.watchdog = time.AfterFunc(pause, s.watch)
	}
}

// watch holds a sandbox to its memory while no call does, and a frozen one to its freeze.
// It takes a twentieth of a processor at most.
func (s *sandbox) watch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchdog = nil; s.guest == nil {
		return
	}
	began, limits := time.Now(), s.spec.Limits
	switch p := s.guest.init; {
	case s.frozen && p.cpu() > s.frozenCPU+frozenAllowance:
		s.dropGuest()
	case s.frozen:
		s.watchBetweenCalls()
	case p.sample(limits.MemoryBytes).memory > limits.MemoryBytes, !p.spareFiles(s.volume.fullness(), limits):
		s.dropGuest()
	case s.processes.Load() > 0:
		s.watchAfter(min(max(20*time.Since(began), watchEvery), idleWatch))
	default:
		s.watchBetweenCalls()
	}
}

func (s *sandbox) dropGuest() {
	if s.guest != nil {
		s.guest.discard()
		s.guest, s.frozen = nil, false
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
