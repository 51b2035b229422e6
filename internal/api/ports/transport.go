package ports

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

const (
	maxReplyHeaders = 32 << 10
	// halfOpenFor is how long a guest may keep a WebSocket whose client has closed its side.
	halfOpenFor = time.Minute
)

// A transport sends one request on a connection that is already open.
type transport struct {
	ctx        context.Context
	connection *sandbox.Connection
}

// RoundTrip gives the final reply alone. Informational replies and trailers would carry headers past the checks.
func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	conn := &guestConn{guest: t.connection, asked: make(chan struct{}), uploads: request.Body != nil}
	once := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxReplyHeaders,
	}
	// The proxy hears of informational replies through the context that this replaces.
	reply, err := once.RoundTrip(request.WithContext(t.ctx))
	if err != nil {
		return nil, err
	}
	// Trailers are added to the original, at the end of its body.
	bare := *reply
	bare.Trailer = nil
	return &bare, nil
}

// guestConn is a connection as http.Transport needs it.
type guestConn struct {
	net.Conn // nil: the transport asks for no address and sets no deadline
	guest    *sandbox.Connection
	uploads  bool
	asked    chan struct{}
	asking   sync.Once
}

func (c *guestConn) begin() { c.asking.Do(func() { close(c.asked) }) }

// Read waits for the request, as the transport would log and drop what a guest says before that.
func (c *guestConn) Read(p []byte) (int, error) {
	<-c.asked
	return c.guest.Read(p)
}

// Write drops an upload that the guest has stopped taking, so that its early reply is still read.
func (c *guestConn) Write(p []byte) (int, error) {
	c.begin()
	if n, err := c.guest.Write(p); !c.uploads {
		return n, err
	}
	return len(p), nil
}

func (c *guestConn) CloseWrite() error {
	time.AfterFunc(halfOpenFor, func() { _ = c.Close() })
	return c.guest.CloseWrite()
}

func (c *guestConn) Close() error {
	c.begin()
	return c.guest.Close()
}

// An upload is a request's body, which may be as slow as its client and the guest like, and go on beside the reply.
type upload struct {
	source  io.Reader
	control *http.ResponseController
	ended   atomic.Bool

	reading sync.Mutex
	over    bool
}

func newUpload(w http.ResponseWriter, r *http.Request) *upload {
	u := &upload{source: r.Body, control: http.NewResponseController(w)}
	u.ended.Store(r.ContentLength == 0)
	_ = u.control.EnableFullDuplex() // every writer of the server's can
	return u
}

func (u *upload) Read(p []byte) (int, error) {
	u.reading.Lock()
	defer u.reading.Unlock()
	if u.over {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := u.source.Read(p)
	if errors.Is(err, io.EOF) {
		u.ended.Store(true)
	}
	return n, err
}

// Close leaves the source to the server.
func (u *upload) Close() error { return nil }

// finish ends a read that is under way, as none may outlast its handler.
func (u *upload) finish(replied bool) {
	if u.ended.Load() {
		return
	}
	if replied {
		_ = u.control.Flush()
	}
	_ = u.control.SetReadDeadline(time.Now().Add(time.Second))
	u.reading.Lock()
	defer u.reading.Unlock()
	u.over = true
}
