package server

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
)

const (
	// slowestRate is the bytes a second that a request's body must keep up, on average.
	slowestRate = 4 << 10
	// writePiece is how much of a reply a client must take within the patience.
	writePiece = 128 << 10
	// A reader may pause for so many times as long as a writer: TCP hides its progress.
	readerPatience = 6
)

// pacedBody fails a request's body that stalls or trickles. Only time spent
// waiting for the client counts, so a body may be as long, and its handler as
// late, as they like.
type pacedBody struct {
	io.ReadCloser
	control  *http.ResponseController
	patience time.Duration
	lag      time.Duration // how far the client is behind slowestRate
	err      error
	duplex   bool // see reply.EnableFullDuplex
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if b.duplex {
		return b.ReadCloser.Read(p)
	}
	if b.err != nil {
		return 0, b.err
	}
	start := time.Now()
	_ = b.control.SetReadDeadline(start.Add(b.patience - b.lag))
	n, err := b.ReadCloser.Read(p)
	if b.err = err; errors.Is(err, os.ErrDeadlineExceeded) {
		b.err = api.Problemf(client.CodeInvalidRequest, "the request's body came too slowly: the server waits %v for more", b.patience)
		return n, b.err
	}
	_ = b.control.SetReadDeadline(time.Time{})
	b.lag = max(0, b.lag+time.Since(start)-time.Duration(n)*(time.Second/slowestRate))
	return n, err
}

// abandon bounds net/http's own wait for the rest of a body that the handler has left.
func (b *pacedBody) abandon() {
	if b != nil && b.err == nil && !b.duplex {
		_ = b.control.SetReadDeadline(time.Now().Add(min(b.patience, time.Second)))
	}
}

// A reply notes what a handler answers, and drops a client that stops reading.
type reply struct {
	http.ResponseWriter
	control  *http.ResponseController
	patience time.Duration
	body     *pacedBody // nil if the request has none

	status int
	bytes  int64
}

// pace puts deadlines on a request, which must be the caller's own copy.
func pace(w http.ResponseWriter, r *http.Request, patience time.Duration) *reply {
	paced := &reply{ResponseWriter: w, control: http.NewResponseController(w), patience: readerPatience * patience}
	if r.ContentLength != 0 {
		paced.body = &pacedBody{ReadCloser: r.Body, control: paced.control, patience: patience}
		r.Body = paced.body
	}
	return paced
}

func (w *reply) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// EnableFullDuplex leaves the pace of the body to the handler, as a body that goes on beside its reply may well be quiet.
func (w *reply) EnableFullDuplex() error {
	if w.body != nil {
		w.body.duplex = true
	}
	return w.control.EnableFullDuplex()
}

// Hijack is for a WebSocket.
func (w *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.status = http.StatusSwitchingProtocols
	return w.control.Hijack()
}

func (w *reply) WriteHeader(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status = status
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *reply) Write(p []byte) (written int, err error) {
	w.status = cmp.Or(w.status, http.StatusOK)
	defer w.disarm()
	for {
		w.arm()
		n, err := w.ResponseWriter.Write(p[written:min(written+writePiece, len(p))])
		written, w.bytes = written+n, w.bytes+int64(n)
		if err != nil || written == len(p) {
			return written, err
		}
	}
}

func (w *reply) Flush() { _ = w.FlushError() }

func (w *reply) FlushError() error {
	w.status = cmp.Or(w.status, http.StatusOK)
	w.arm()
	defer w.disarm()
	return w.control.Flush()
}

// arm bounds whatever net/http does next on the reply's behalf.
func (w *reply) arm() {
	_ = w.control.SetWriteDeadline(time.Now().Add(w.patience))
	if w.bytes == 0 {
		w.body.abandon()
	}
}

// disarm is for HTTP/2, where a deadline that passes ends even an idle stream.
func (w *reply) disarm() { _ = w.control.SetWriteDeadline(time.Time{}) }

// discardLateBody reads on, for a while, after a request was answered before its end.
// Many clients look at no answer until they have sent all, and would see only a
// broken connection. net/http does this itself for a short body.
func discardLateBody(next http.Handler, patience time.Duration) http.Handler {
	const short = 256 << 10
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r)
		if r.ProtoMajor != 1 || r.ContentLength >= 0 && r.ContentLength < short {
			return
		}
		control := http.NewResponseController(w)
		for end, err := time.Now().Add(patience), control.Flush(); err == nil && time.Now().Before(end); {
			_ = control.SetReadDeadline(time.Now().Add(time.Second))
			_, err = io.CopyN(io.Discard, r.Body, 64<<10)
		}
	})
}
