package channel

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
)

// A Session carries streams over an End. Each stream is one request: a side
// opens it, both send on it, and the other side's answer ends it. Each has a
// window of its own, so the session's reader never waits for a stream's.
type Session struct {
	end   *End
	side  Side
	heard atomic.Bool

	mu      sync.Mutex
	phase   phase
	streams map[uint64]*Stream
	open    [2]int    // how many of those each side opened
	lastID  [2]uint64 // likewise by side
	err     error
}

// NewSession returns a session that receives nothing until Run is called.
func NewSession(end *End, side Side) *Session {
	return &Session{end: end, side: side, streams: map[uint64]*Stream{}, lastID: [2]uint64{Server: 1}}
}

// Open starts a stream without waiting for the peer. The request leaves with the next flush.
func (s *Session) Open(request *Request) (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream, err := s.admit(s.side, s.lastID[s.side]+2, request)
	if err != nil {
		return nil, err
	}
	if _, err := s.end.queue(&Frame{Stream: stream.ID, Body: &Frame_Open{request}}); err != nil {
		s.forget(stream)
		return nil, err
	}
	return stream, nil
}

// admit holds a new stream to the rules. The caller has the lock.
func (s *Session) admit(opener Side, id uint64, request *Request) (*Stream, error) {
	allowed, known := rules[reflect.TypeOf(request.GetKind())]
	switch {
	case s.err != nil:
		return nil, s.err
	case !known || allowed != rule{opener, s.phase}:
		return nil, Violation(fmt.Sprintf("the request %T is not permitted", request.GetKind()))
	case Side(id%2) != opener || id <= s.lastID[opener]:
		return nil, Violation("a stream has a bad number")
	case s.open[opener] >= allowances[opener].streams:
		return nil, Violation("too many streams are open")
	}
	if s.phase == fresh {
		s.phase = settingUp
	}
	stream := &Stream{ID: id, Request: request, session: s}
	stream.changed.L = &stream.mu
	s.streams[id], s.lastID[opener] = stream, id
	s.open[opener]++
	return stream, nil
}

// forget removes a stream that has its answer. The caller has the lock.
func (s *Session) forget(stream *Stream) {
	delete(s.streams, stream.ID)
	s.open[stream.ID%2]--
	s.phase = serving
}

// Run receives frames until the channel fails, and then fails every stream.
// accept is given each stream that the peer opens, in order, and must not wait.
func (s *Session) Run(accept func(*Stream) error) (err error) {
	for err == nil {
		var frame *Frame
		if frame, err = s.end.Receive(); err == nil {
			s.heard.Store(true)
			err = s.route(frame, accept)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
	for _, stream := range s.streams {
		stream.stop(err)
	}
	return err
}

func (s *Session) route(frame *Frame, accept func(*Stream) error) error {
	switch body := frame.Body.(type) {
	case *Frame_Refusal:
		return Violation(fmt.Sprintf("the other end refused a frame: %.200q", body.Refusal))
	case *Frame_Ping:
		if s.side == Box {
			go s.Ping()
		}
		return nil
	case *Frame_Open:
		s.mu.Lock()
		stream, err := s.admit(s.side.peer(), frame.Stream, body.Open)
		s.mu.Unlock()
		if err != nil {
			return err
		}
		return accept(stream)
	}
	ours := Side(frame.Stream%2) == s.side
	s.mu.Lock()
	stream, once := s.streams[frame.Stream], 1 < frame.Stream && frame.Stream <= s.lastID[frame.Stream%2]
	if stream != nil && ours && frame.IsAnswer() {
		s.forget(stream)
	}
	s.mu.Unlock()
	switch {
	case frame.Body == nil, ours && frame.GetCancel() != nil, !ours && frame.IsAnswer():
		return Violation("a frame is out of place")
	case stream != nil:
		return stream.deliver(frame, s.end.lastLength()+frameCost)
	case once && !ours:
		return nil // it crossed this side's answer
	}
	return Violation("a frame belongs to no stream")
}

// Ping asks a box for a sign of life. It waits if the box has stopped reading.
func (s *Session) Ping() { _ = s.end.Send(&Frame{Body: &Frame_Ping{&Empty{}}}) }

// Heard reports whether a frame has come since it was last called.
func (s *Session) Heard() bool { return s.heard.Swap(false) }

// Refuse tells the peer why this side is about to end the channel.
func (s *Session) Refuse(why error) {
	_ = s.end.Send(&Frame{Body: &Frame_Refusal{strings.ToValidUTF8(why.Error(), "?")}})
}

// IsAnswer reports whether the frame ends its stream.
func (f *Frame) IsAnswer() bool {
	switch f.Body.(type) {
	case *Frame_Ready, *Frame_Ended, *Frame_Done, *Frame_Footprints, *Frame_Failed:
		return true
	}
	return false
}
