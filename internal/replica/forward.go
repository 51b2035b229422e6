package replica

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"time"

	sealbox "github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/memory"
)

// patience is how long a client may neither send nor take a byte that is due.
const patience = time.Minute

// answerWindow is how much of an answer is taken from its holder ahead of the client.
const answerWindow = 256 << 10

// forward streams a request to its holder, and the answer back.
func (n *Node) forward(t *trip, r *http.Request, to holder) {
	client := &pacedClient{ResponseWriter: t.client, body: r.Body, control: http.NewResponseController(t.client)}
	transport, rest, flushEvery := n.transport, io.Reader(client), time.Duration(0)
	if t.duplex {
		transport, rest, flushEvery = n.unshared, r.Body, -1
		_ = client.control.SetReadDeadline(time.Time{})
	}
	body, whole := t.body.replay(rest)
	// What the local handler made of the body is no longer needed.
	t.body.account.ReleaseAll()
	if !whole || t.body.account.Take(r.Context(), memory.Result, answerWindow+int64(cap(t.body.head))) != nil {
		t.refuse()
		return
	}
	// The local handler may have left one behind, and a call can take an hour.
	_ = client.control.SetWriteDeadline(time.Time{})
	proxy := httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: flushEvery,
		ErrorLog:      slog.NewLogLogger(n.log.Handler(), slog.LevelWarn),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "https", to.address, r.URL.RawQuery
			if p.Out.Body != nil {
				p.Out.Body = io.NopCloser(body)
			}
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				p.Out.Header[name] = r.Header[name]
			}
			for _, name := range []string{headerPing, headerPlain, "Expect"} {
				p.Out.Header.Del(name)
			}
			p.Out.Header.Set(headerHolder, to.String())
			if r.TLS == nil {
				p.Out.Header.Set(headerPlain, "1")
			}
		},
		ModifyResponse: func(response *http.Response) error {
			// A guest's port can give any status.
			if response.StatusCode == http.StatusMisdirectedRequest && response.Header.Get(sealbox.HeaderPort) == "" {
				return errors.New("it has restarted")
			}
			if response.Close && r.ProtoMajor == 1 { // it has left some of the body unread
				client.Header().Set("Connection", "close")
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if r.Context().Err() == nil {
				n.log.Warn("cannot forward to a replica", "address", to.address, "error", err)
				n.peers.forget(to)
			}
			t.refuse()
		},
	}
	proxy.ServeHTTP(client, r)
}

// pacedClient keeps a stalled client from holding a forwarded request for ever.
type pacedClient struct {
	http.ResponseWriter
	body    io.Reader
	control *http.ResponseController
}

func (c *pacedClient) Read(p []byte) (int, error) {
	_ = c.control.SetReadDeadline(time.Now().Add(patience))
	return c.body.Read(p)
}

func (c *pacedClient) Write(p []byte) (int, error) {
	defer c.hurry()()
	return c.ResponseWriter.Write(p)
}

func (c *pacedClient) FlushError() error {
	defer c.hurry()()
	return c.control.Flush()
}

// Unwrap lets the proxy take over the connection, for a WebSocket.
func (c *pacedClient) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// hurry sets a deadline for one write. A stream may be silent between writes.
func (c *pacedClient) hurry() (done func()) {
	_ = c.control.SetWriteDeadline(time.Now().Add(patience))
	return func() { _ = c.control.SetWriteDeadline(time.Time{}) }
}
