package grading

import (
	"context"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/guest"
)

const (
	maxRelayed = 1 << 30 // bytes from each side
	maxVerdict = 64 << 10
	// leavingTime is how long a side has to leave by itself, which is quicker than to be stopped.
	leavingTime = 100 * time.Millisecond
)

// A relay passes messages between the tests and the solution, unread. It holds them
// to their turns, and only the clock of the side whose turn it is runs.
type relay struct {
	solution, tests side
	stopped         context.Context
	stop            func()

	mu   sync.Mutex
	turn *side // nil once the grading is over

	said    string // the tests' verdict
	culprit *side  // the one that ended the grading without a verdict
	offence string // how, unless by ending
}

type side struct {
	other *side
	// A side that takes its turns has at most one message, one wait and the end in here.
	outbox chan []byte // nil says that it now waits
	sent   int
	ended  bool
	result client.Result
}

func newRelay() *relay {
	r := &relay{}
	r.solution, r.tests = side{other: &r.tests, outbox: make(chan []byte, 4)}, side{other: &r.solution, outbox: make(chan []byte, 4)}
	r.stopped, r.stop = context.WithCancel(context.Background())
	r.turn = &r.solution
	r.tests.post(nil)
	return r
}

// shot returns a side's one-shot, but for its program.
func (r *relay) shot(s *side, wait time.Duration) engine.Shot {
	return engine.Shot{
		Dialogue: &box.Dialogue{ReportBytes: 2 * maxRelayed, ToolWait: wait, Answer: s.deliver},
		Heard:    func(call guest.ToolCall) bool { return r.hear(s, call.Name, call.Arguments) },
		Garbled:  func() { r.hear(s, "", nil) },
		Done:     func(result *client.Result) { r.done(s, result) },
		Stop:     r.stopped,
	}
}

func (s *side) deliver(ctx context.Context, to *box.Guest) {
	for {
		select {
		case <-ctx.Done():
			return
		case message := <-s.outbox:
			to.SetWaiting(message == nil)
			to.Answer(message)
		}
	}
}

func (s *side) post(message []byte) bool {
	select {
	case s.outbox <- message:
		return true
	default:
		return false
	}
}

// hear takes what a side has sent, and reports whether to listen for more.
func (r *relay) hear(from *side, subject string, content []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	from.sent += len(content) + 64
	switch {
	case r.turn == nil:
	case from == &r.tests && r.turn == from && subject == guest.SubjectVerdict && len(content) <= maxVerdict:
		r.said = string(content)
		r.end(nil, "")
	case subject != guest.SubjectMessage || len(content) == 0 || len(content) > guest.MaxPeerMessage:
		r.end(from, "sent what is no message, or too long a one")
	case r.turn != from:
		r.end(from, "sent a message out of turn")
	case from.sent > maxRelayed:
		r.end(from, "sent over 1 GiB")
	case from.other.ended:
		r.end(from.other, "")
	case !from.post(nil):
		r.end(from, "left messages unread")
	case !from.other.post(guest.PeerMessage(content)):
		r.end(from.other, "left messages unread")
	default:
		r.turn = from.other
	}
	return r.turn != nil
}

func (r *relay) done(s *side, result *client.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.ended = true
	s.result = client.Result{Status: result.Status, ExitCode: result.ExitCode, LimitHit: result.LimitHit, Usage: result.Usage, Stderr: tail(result.Stderr)}
	// A solution that ends between turns fails only if it is asked again, so that its verdict is not a race.
	if r.turn == s || r.turn != nil && s == &r.tests {
		r.end(s, "")
	}
}

// end tells both sides the same, whatever the verdict. It needs mu.
func (r *relay) end(culprit *side, offence string) {
	r.turn, r.culprit, r.offence = nil, culprit, offence
	r.solution.post(guest.PeerMessage(nil))
	r.tests.post(guest.PeerMessage(nil))
	time.AfterFunc(leavingTime, r.stop)
}
