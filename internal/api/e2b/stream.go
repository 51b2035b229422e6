package e2b

import (
	"io"
	"net/http"
	"sync"
	"time"
)

const keepaliveEvery = 5 * time.Second

// A stream is a reply in parts. Its status is sent with the first part, or with
// the first keepalive, so that an early failure can still be an HTTP error.
type stream struct {
	w         http.ResponseWriter
	mediaType string

	mu           sync.Mutex
	begun, ended bool
	idle         *time.Timer
}

// keepAlive sends a part whenever the stream has been quiet for a while.
func (s *stream) keepAlive(part []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = time.AfterFunc(keepaliveEvery, func() { s.send(part) })
}

func (s *stream) send(part []byte) {
	s.sendWith(func(w io.Writer) { _, _ = w.Write(part) })
}

// sendWith ignores a client that has gone, as that ends the request's context.
func (s *stream) sendWith(write func(io.Writer)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return
	}
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", s.mediaType)
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	write(s.w)
	_ = http.NewResponseController(s.w).Flush()
	if s.idle != nil {
		s.idle.Reset(keepaliveEvery)
	}
}

// end hands the reply back to its handler.
func (s *stream) end() (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.idle != nil {
		s.idle.Stop()
	}
	return s.begun
}
