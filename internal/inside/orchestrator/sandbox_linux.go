package orchestrator

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
)

// idleWatch is how often the watchdog looks at an interpreter between calls.
const idleWatch = 500 * time.Millisecond

// sandbox is a workspace and the guests that work in it, one at a time.
type sandbox struct {
	box  *box
	spec *channel.Open

	mu       sync.Mutex
	err      error // why it cannot be used
	volume   *volume
	guest    *guest       // a one-shot's, or the interpreter of a memory sandbox
	init     *initProcess // idle, from the last script
	watchdog *time.Timer
	spent    bool // a one-shot that has had its call
}

func (s *sandbox) oneShot() bool   { return s.spec.State == channel.State_STATE_NONE }
func (s *sandbox) cells() bool     { return s.spec.State == channel.State_STATE_MEMORY }
func (s *sandbox) zygote() *zygote { return s.box.zygote(s.spec.Preloaded) }

// serve does one request. The work sends the answer unless it fails.
func (s *sandbox) serve(r *request, work func(*sandbox, *request) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && s.volume == nil {
		s.err = s.open()
	}
	err := s.err
	if err == nil {
		err = work(s, r)
	}
	r.cancel() // lets go of the reader, if it still has parts for this request
	if err != nil {
		r.fail(err)
	}
	if s.spent {
		s.tearDown()
	}
}

func (s *sandbox) open() (err error) {
	if s.spec.Limits == nil {
		return errors.New("the sandbox was given no limits")
	}
	switch {
	case !s.box.hasMount:
		s.volume, err = s.box.shared.claim(s.spec)
	case !s.oneShot():
		s.volume, err = s.box.newKeptVolume(s.spec)
	default:
		if s.guest, err = s.zygote().oneShot(s.spec.Limits); err == nil {
			s.volume, s.guest.volume = s.guest.volume, nil
			err = s.box.track(s.volume, s.spec, func(string) (int, error) { return unix.FcntlInt(uintptr(s.volume.mount), unix.F_DUPFD_CLOEXEC, 0) })
		}
	}
	return err
}

func (s *sandbox) write(r *request, write *channel.Write) error {
	s.volume.resize(s.spec.Limits) // the last call may have asked for less
	var failed error
	if err := cmp.Or(s.volume.Write(r.changes(write.Changes, &failed)), failed); err != nil {
		return err
	}
	r.done()
	return nil
}

func (s *sandbox) save(r *request, save *channel.Save) error {
	if save.Last {
		s.dropGuest()
	}
	s.scan(r)
	r.done()
	return nil
}

// scan tells the server what has changed in the sandbox's files.
func (s *sandbox) scan(r *request) {
	var inspect tree.Inspect
	if s.cells() && s.guest != nil && !s.guest.init.dead {
		inspect = s.guest.init.inspect
	}
	s.volume.Scan(inspect, r.sendChange)
}

func (s *sandbox) exec(r *request, exec *channel.Exec) error {
	s.spent = s.oneShot()
	if exec.Limits == nil || exec.Size > channel.MaxCall || exec.Size < uint64(len(exec.Call)) {
		return errors.New("the call has no limits or a bad size")
	}
	payload := bytes.NewBuffer(binary.LittleEndian.AppendUint64(make([]byte, 0, 8+exec.Size+bytes.MinRead), exec.Size))
	if _, err := io.Copy(payload, r.body(exec.Call, exec.Size)); err != nil && r.ctx.Err() == nil {
		return err
	}
	if err := s.readyGuest(exec); err != nil {
		return err
	}
	c := &call{request: r, sandbox: s, guest: s.guest, limits: exec.Limits, gentle: exec.Gentle && s.cells(), unsent: payload.Bytes()}
	ended, err := c.run()
	if err != nil {
		s.dropGuest()
		return err
	}
	c.noteFullness(s.volume.fullness())
	s.scan(r)
	r.send(&channel.SandboxOut{Body: &channel.SandboxOut_Ended{Ended: ended}})

	// The caller has its answer, so the rest costs it nothing.
	switch {
	case s.guest.init.dead:
		s.dropGuest()
	case !s.cells():
		s.guest.closePipes()
		s.init, s.guest = s.guest.init, nil
	case s.box.group == nil && s.watchdog == nil:
		s.watchdog = time.AfterFunc(idleWatch, s.watchIdle)
	}
	return nil
}

// readyGuest leaves a guest in s.guest that is waiting for the call.
func (s *sandbox) readyGuest(exec *channel.Exec) (err error) {
	if s.cells() && s.guest != nil && s.guest.disturbed() {
		s.dropGuest()
	}
	if s.cells() && s.guest == nil && exec.KeepState {
		return errStateLost
	}
	s.volume.resize(exec.Limits)
	if s.guest == nil || s.oneShot() {
		if err := s.volume.BeforeGuest(); err != nil {
			return err
		}
	}
	if s.guest != nil {
		return nil
	}
	if s.box.shared != nil {
		if err := s.box.shared.renewScratch(exec.Limits.WorkspaceBytes); err != nil {
			return fmt.Errorf("renewing scratch space: %w", err)
		}
	}
	if v := s.box.gVisor; v != nil {
		if s.guest = v.take(s, exec.Limits); s.guest != nil {
			return nil
		}
	}
	z := s.zygote()
	switch {
	case s.cells():
		s.guest, err = z.spawn(z.takeIdle(), spawning{cells: true, limits: s.spec.Limits, volume: s.volume})
	case s.oneShot():
		s.guest, err = z.oneShot(exec.Limits)
	default:
		s.guest, err = z.spawn(s.init, spawning{limits: exec.Limits, volume: s.volume})
		s.init = nil
	}
	return err
}

// watchIdle stands in for a memory cgroup while no call is watching.
func (s *sandbox) watchIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit := s.spec.Limits.MemoryBytes; s.guest != nil && s.guest.init.sample(limit).memory > limit {
		s.dropGuest()
	}
	if s.guest == nil {
		s.watchdog = nil
		return
	}
	s.watchdog.Reset(idleWatch)
}

func (s *sandbox) dropGuest() {
	if s.guest != nil {
		s.guest.discard()
		s.guest = nil
	}
}

func (s *sandbox) close() {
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
	s.volume.close()
	if s.box.shared != nil {
		defer s.box.shared.claimed.Unlock()
	}
	if s.init != nil && !s.oneShot() {
		s.init.end()
		s.init = nil
	}
	switch {
	case s.box.gVisor != nil:
		s.box.gVisor.recycle(s.zygote(), s.init)
	case s.init != nil:
		s.init.files, s.init.inodes = 0, 0
		s.init.zygote.keepIdle(s.init)
	}
	s.volume, s.init = nil, nil
	if s.oneShot() {
		s.zygote().refill()
	}
}
