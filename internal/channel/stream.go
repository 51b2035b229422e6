package channel

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"time"
)

// ErrStopped says that a stream was answered or cancelled, and carries no more.
var ErrStopped = errors.New("the request has ended")

// batchSize is how much is held back, so that a short request costs one write each way.
const batchSize = 64 << 10

// A Stream is one request and all that is sent for it. Any goroutine may send; one receives.
type Stream struct {
	ID      uint64
	Request *Request
	session *Session

	mu        sync.Mutex
	changed   sync.Cond
	inbox     []received
	unread    int // of the peer's window: in the inbox, or read and not yet credited
	read      int // the second part of that
	unacked   int // of this side's window
	cancelled bool
	err       error // why nothing more will arrive
}

type received struct {
	frame *Frame
	cost  int
}

func (s *Stream) ours() bool { return Side(s.ID%2) == s.session.side }

// deliver takes a frame from the session's reader.
func (s *Stream) deliver(frame *Frame, cost int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Broadcast()
	switch body := frame.Body.(type) {
	case *Frame_Cancel:
		s.cancelled = true
	case *Frame_Credit:
		if s.unacked -= int(body.Credit); s.unacked < 0 {
			return Violation("credit for more than was sent")
		}
	default:
		if frame.IsAnswer() {
			s.err = ErrStopped
		} else if s.unread >= s.window(s.session.side.peer()) {
			return Violation("a stream is past its window")
		}
		s.inbox, s.unread = append(s.inbox, received{frame, cost}), s.unread+cost
	}
	return nil
}

func (s *Stream) stop(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = cmp.Or(s.err, err)
	s.changed.Broadcast()
}

// Stop fails this side's Send and Receive on a stream that it is about to answer.
func (s *Stream) Stop() { s.stop(ErrStopped) }

// Receive waits for the next frame. What has arrived is returned before any error.
func (s *Stream) Receive() (*Frame, error) {
	s.mu.Lock()
	for len(s.inbox) == 0 && s.err == nil && (s.ours() || !s.cancelled) {
		s.changed.Wait()
	}
	if len(s.inbox) == 0 {
		defer s.mu.Unlock()
		return nil, cmp.Or(s.err, ErrStopped)
	}
	next := s.inbox[0]
	s.inbox[0], s.inbox = received{}, s.inbox[1:]
	s.read += next.cost
	credit := s.read >= s.window(s.session.side.peer())/4 && s.err == nil
	if credit {
		_, _ = s.queue(&Frame{Body: &Frame_Credit{uint32(s.read)}})
		s.unread, s.read = s.unread-s.read, 0
	}
	s.mu.Unlock()
	if credit {
		s.Flush()
	}
	return next.frame, nil
}

func (s *Stream) queue(frame *Frame) (int, error) {
	frame.Stream = s.ID
	return s.session.end.queue(frame)
}

// sendErr says why this side may send no more. The caller has the lock.
func (s *Stream) sendErr() error {
	if s.err == nil && s.cancelled && s.ours() {
		return ErrStopped
	}
	return s.err
}

func (s *Stream) full() bool {
	return s.unacked >= s.window(s.session.side) && s.sendErr() == nil
}

// awaitRoom reports whether Send can go on, or fail. The caller has the lock.
func (s *Stream) awaitRoom(giveUp func() bool) bool {
	if s.full() {
		s.mu.Unlock()
		s.Flush()
		s.mu.Lock()
	}
	for s.full() && !giveUp() {
		s.changed.Wait()
	}
	return !s.full()
}

// AwaitRoom reports whether the window has room for a frame by the deadline.
func (s *Stream) AwaitRoom(deadline time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.full() {
		return true
	}
	wake := time.AfterFunc(time.Until(deadline), func() { s.stop(nil) })
	defer wake.Stop()
	return s.awaitRoom(func() bool { return !time.Now().Before(deadline) })
}

// Send waits for room in the window, and copies the frame. A small one may be held back until Flush.
func (s *Stream) Send(frame *Frame) error {
	s.mu.Lock()
	s.awaitRoom(func() bool { return false })
	err := s.sendErr()
	if err == nil {
		var length int
		length, err = s.queue(frame)
		s.unacked += length + frameCost
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return s.session.end.flush(batchSize)
}

// Flush writes what was held back. If that fails the channel is ending, and Receive will say why.
func (s *Stream) Flush() { _ = s.session.end.flush(0) }

// Answer ends a stream that the peer opened. It needs no room in the window.
func (s *Stream) Answer(frame *Frame) error {
	s.session.mu.Lock()
	s.session.forget(s)
	s.session.mu.Unlock()
	s.stop(ErrStopped)
	_, err := s.queue(frame)
	return cmp.Or(err, s.session.end.flush(0))
}

// Cancel asks the peer to answer early, and fails any Send from now on.
func (s *Stream) Cancel() {
	s.mu.Lock()
	s.cancelled = true
	_, _ = s.queue(&Frame{Body: &Frame_Cancel{&Empty{}}})
	s.changed.Broadcast()
	s.mu.Unlock()
	s.Flush()
}

// Cancelled reports whether the opener has cancelled the request.
func (s *Stream) Cancelled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cancelled
}

// AwaitCancel waits until the request is cancelled or over, even if frames are unread.
func (s *Stream) AwaitCancel() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.cancelled && s.err == nil {
		s.changed.Wait()
	}
}

// Write sends bytes as data.
func (s *Stream) Write(p []byte) (n int, err error) {
	for n < len(p) {
		data := p[n:min(len(p), n+MaxChunk)]
		if err := s.Send(&Frame{Body: &Frame_Data{data}}); err != nil {
			return n, err
		}
		n += len(data)
	}
	return n, nil
}

var chunks = sync.Pool{New: func() any { return new([MaxChunk]byte) }}

// SendContent sends exactly size bytes of content as data.
func (s *Stream) SendContent(content io.Reader, size int64) error {
	buf := chunks.Get().(*[MaxChunk]byte)
	defer chunks.Put(buf)
	n, err := io.CopyBuffer(s, io.LimitReader(content, size), buf[:])
	if err == nil && n < size {
		return io.ErrUnexpectedEOF
	}
	return err
}

// ReceiveContent passes the next size bytes of data to take, as they come.
func (s *Stream) ReceiveContent(size int64, take func([]byte)) error {
	for size > 0 {
		data, err := s.ReceiveData(size)
		if err != nil {
			return err
		}
		take(data)
		size -= int64(len(data))
	}
	return nil
}

// ReceiveData returns the next frame's data. It is a violation if there is none, or more than most.
func (s *Stream) ReceiveData(most int64) ([]byte, error) {
	frame, err := s.Receive()
	if size := int64(len(frame.GetData())); err == nil && (size == 0 || size > most) {
		return nil, Violation("data is not of the size announced")
	}
	return frame.GetData(), err
}
