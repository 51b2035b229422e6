package orchestrator

import (
	"sync"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
)

// A loan lets requests use a sandbox while a call holds its lock. The two parts
// are lent apart, so that no transfer of files keeps the call from being watched.
type loan struct {
	guest   sync.Mutex // free while the call waits for its descriptors
	files   sync.Mutex // free while the call runs
	inspect tree.Inspect

	begun, over bool // they change only while the call has both parts
}

// newLoan returns one whose borrowers wait until the call begins.
func newLoan() *loan {
	l := new(loan)
	l.guest.Lock()
	l.files.Lock()
	return l
}

func (l *loan) begin(inspect tree.Inspect) {
	l.inspect, l.begun = inspect, true
	l.files.Unlock()
}

// end waits for whoever has the files, and turns all later borrowers away.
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

// dispatch gives a request that comes beside a call its goroutine.
func (l *loan) dispatch(s *sandbox, r request) error {
	switch {
	case l == nil || !s.cells():
	case r.Request.GetStart() != nil:
		go l.serve(&l.guest, r, s.fork)
		return nil
	case r.Request.GetWrite() != nil:
		go l.serve(&l.files, r, s.write)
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
