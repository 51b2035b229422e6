package engine_test

import (
	"context"
	"io"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// watched is a real backend whose boxes a test can count and kill.
type watched struct {
	box.Backend
	shape *box.Shape
	wrap  func(io.ReadWriteCloser) io.ReadWriteCloser

	mu      sync.Mutex
	streams []*stream
}

// A stream counts the bytes that pass to and from a box.
type stream struct {
	io.ReadWriteCloser
	backend *watched
	moved   int
}

func (s *stream) count(n int, err error) (int, error) {
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	s.moved += n
	return n, err
}

func (s *stream) Read(p []byte) (int, error)  { return s.count(s.ReadWriteCloser.Read(p)) }
func (s *stream) Write(p []byte) (int, error) { return s.count(s.ReadWriteCloser.Write(p)) }

func (w *watched) Shape() box.Shape {
	if w.shape != nil {
		return *w.shape
	}
	return w.Backend.Shape()
}

func (w *watched) Start(ctx context.Context, env *environment.Environment) (*box.Conn, error) {
	conn, err := w.Backend.Start(ctx, env)
	if err != nil {
		return nil, err
	}
	if w.wrap != nil {
		conn.Stream = w.wrap(conn.Stream)
	}
	s := &stream{ReadWriteCloser: conn.Stream, backend: w}
	w.mu.Lock()
	defer w.mu.Unlock()
	conn.Stream, w.streams = s, append(w.streams, s)
	return conn, nil
}

// kill destroys the nth box that was started, behind the engine's back.
func (w *watched) kill(n int) {
	w.mu.Lock()
	s := w.streams[n]
	w.mu.Unlock()
	_ = s.Close()
}

func (w *watched) moved() (total int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.streams {
		total += s.moved
	}
	return total
}

// faulty is a real store whose writes a test can fail.
type faulty struct {
	*store.Store
	mu    sync.Mutex
	fault error
	pause func(*store.Commit)
}

// stall has each commit wait for a function first.
func (f *faulty) stall(pause func(*store.Commit)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pause = pause
}

func (f *faulty) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = err
}

func (f *faulty) Commit(ctx context.Context, c *store.Commit) error {
	f.mu.Lock()
	fault, pause := f.fault, f.pause
	f.mu.Unlock()
	if pause != nil {
		pause(c)
	}
	if fault != nil {
		return fault
	}
	return f.Store.Commit(ctx, c)
}
