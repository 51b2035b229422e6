package orchestrator

import (
	"sync"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
)

// A loan lets a process start, and files be written or saved, while a call holds
// its sandbox's lock. Each has its own mutex, so a long upload does not keep the
// call from checking its limits.
type loan struct {
	guest sync.Mutex // for starting a process; the call holds it except while it waits for its descriptors
	files sync.Mutex // for a write or a save; the call holds it until it begins

	// The call changes these only while it holds both mutexes.
	inspect     tree.Inspect
	limits      *channel.Limits // the call's own
	begun, over bool
}

// newLoan returns a loan that makes requests wait until the call begins.
func newLoan() *loan {
	l := new(loan)
	l.guest.Lock()
	l.files.Lock()
	return l
}

func (l *loan) begin(inspect tree.Inspect, limits *channel.Limits) {
	l.inspect, l.limits, l.begun = inspect, limits, true
	l.files.Unlock()
}

// end waits for any write or save that is under way. Later requests fail with errCallEnded.
func (l *loan) end() {
	if l.over {
		return
	}
	if l.begun {
		l.files.Lock()
	}
	l.over = true
	l.files.Unlock()
	l.guest.Unlock()
}

// dispatch starts a goroutine for a request that arrives while the call runs.
func (l *loan) dispatch(s *sandbox, r request) error {
	switch {
	case l == nil || !s.cells():
	case r.Request.GetStart() != nil:
		go l.serve(&l.guest, r, s.fork)
		return nil
	case r.Request.GetWrite() != nil:
		go l.serve(&l.files, r, func(r request) error { return s.writeWithin(r, l.limits) })
		return nil
	case r.Request.GetSave() != nil:
		go l.serve(&l.files, r, func(r request) error { return s.scan(r, l.inspect) })
		return nil
	}
	return channel.Violation("a request cannot run beside a call")
}

func (l *loan) serve(part *sync.Mutex, r request, work func(request) error) {
	part.Lock()
	defer part.Unlock()
	err := errCallEnded
	if !l.over {
		err = work(r)
	}
	if err != nil {
		r.fail(err)
	}
}
