//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

// serveZeros sends as many bytes as a GET's path says, and answers a PUT with the count of those that it got.
var serveZeros = job{code: `import http.server, threading
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        left, block = int(self.path[1:]), bytes(1 << 20)
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % left)
        while left: left -= self.wfile.write(memoryview(block)[:left])
    def do_PUT(self):
        got = 0
        while size := int(self.rfile.readline(), 16): got += len(self.rfile.read(size + 2)) - 2
        self.rfile.readline()
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n%d" % got)
threading.Thread(target=http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever).start()`}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func (s *server) fetchZeros(sandbox string, size int64) (*http.Response, error) {
	return s.Fetch(s.ctx, sandbox, 8000, http.MethodGet, strconv.FormatInt(size, 10), nil, nil)
}

func (s *server) fromPort(sandbox string, size int64) task {
	return func() error {
		reply, err := s.fetchZeros(sandbox, size)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if got, err := io.Copy(io.Discard, reply.Body); err != nil || got != size {
			return errors.Join(err, fmt.Errorf("%d bytes came from the port, not %d", got, size))
		}
		return nil
	}
}

func (s *server) toPort(sandbox string, size int64) task {
	return func() error {
		reply, err := s.Fetch(s.ctx, sandbox, 8000, http.MethodPut, "/", nil, io.LimitReader(zeros{}, size))
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if got, err := io.ReadAll(reply.Body); err != nil || string(got) != strconv.FormatInt(size, 10) {
			return errors.Join(err, fmt.Errorf("%.40s bytes reached the port, not %d", got, size))
		}
		return nil
	}
}

// ports measures a gigabyte each way, and small requests beside a reader that has stalled.
func (b *bench) ports() error {
	for _, way := range []struct {
		work string
		move func(*server, string, int64) task
	}{{"1 GB from a port", (*server).fromPort}, {"1 GB to a port", (*server).toPort}} {
		err := b.tenfold(way.work, "a tenth", 1, func(s *server, times int) (task, error) {
			sandbox, err := s.notebook(serveZeros)
			return way.move(s, sandbox, int64(times)*100e6), err
		})
		if err != nil {
			return err
		}
	}
	return b.settled(func(s *server) error {
		sandbox, err := s.notebook(serveZeros)
		if err != nil {
			return err
		}
		small := s.fromPort(sandbox, 100).times(300)
		samples, err := alternate(small, func() (sample, error) {
			stalled, err := s.fetchZeros(sandbox, 1e9)
			if err != nil {
				return nil, err
			}
			defer stalled.Body.Close()
			time.Sleep(200 * time.Millisecond) // for every buffer on its way to fill
			return small()
		})
		if err == nil {
			against("a request to a port, beside a stalled reader of it", samples[1], "alone", samples[0])
		}
		return err
	})
}
