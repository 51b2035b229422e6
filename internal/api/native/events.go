package native

import (
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/api"
)

const (
	eventMediaType = "text/event-stream"
	// keepAlive is well within the minute for which proxies commonly let a reply be silent.
	keepAlive = 15 * time.Second
)

// An eventStream sends server-sent events. Each one's data is a line of JSON,
// so nothing that a guest prints can start an event.
//
// A failed write is not reported: net/http then ends the request's context.
type eventStream struct {
	w http.ResponseWriter

	mu      sync.Mutex
	silence *time.Timer // nil until the first event
	closed  bool
}

func (s *eventStream) opened() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.silence != nil
}

func (s *eventStream) send(name string, data any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.silence == nil {
		s.w.Header().Set("Content-Type", eventMediaType)
		s.w.Header().Set("Cache-Control", "no-store")
		s.w.Header().Set("X-Accel-Buffering", "no") // for nginx
		s.silence = time.AfterFunc(keepAlive, s.comment)
	}
	_, _ = io.WriteString(s.w, "event: "+name+"\ndata: ")
	api.WriteLine(s.w, data)
	s.finish("\n")
}

func (s *eventStream) comment() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.finish(":\n\n")
	}
}

func (s *eventStream) finish(ending string) {
	_, _ = io.WriteString(s.w, ending)
	_ = http.NewResponseController(s.w).Flush()
	s.silence.Reset(keepAlive)
}

func (s *eventStream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.silence != nil {
		s.silence.Stop()
	}
}
