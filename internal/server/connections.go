package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/memory"
)

// About what the server and the kernel hold, in bytes.
const (
	connectionBytes = 32 << 10 // goroutines and buffers
	requestBytes    = 96 << 10 // those, and a reply on its way
	// Many short headers take far more than their length once they are parsed.
	perHeaderByte = 16
	perHeader     = 128
	// unreadBytes is how much of a body HTTP/2 takes in before the handler asks for it.
	unreadBytes = 1 << 20
	// unreadBodies is how many such a connection can have, as for ports that do not read, before its other bodies wait.
	unreadBodies = 16
)

// A listener counts each new connection against the limit for those with no tenant yet: see lobby.go.
type listener struct {
	*net.TCPListener
	lobby *lobby
}

func (l listener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	for errors.Is(err, syscall.EMFILE) && l.lobby.makeRoom() {
		time.Sleep(time.Millisecond) // for its descriptor to be closed
		tcp, err = l.AcceptTCP()
	}
	if err != nil {
		return nil, err
	}
	c := &connection{TCPConn: tcp, lobby: l.lobby}
	c.visitor.drop = func() { go tcp.Close() }
	l.lobby.enter(&c.visitor, strangers, connectionBytes)
	return c, nil
}

// A connection is in the lobby unless it carries a request that a tenant pays for.
type connection struct {
	*net.TCPConn
	lobby   *lobby
	visitor visitor

	mu     sync.Mutex
	paid   int // requests
	closed bool
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.lobby.grow(&c.visitor, perHeaderByte*int64(n), connectionBytes+perHeaderByte*maxHeaders)
	return n, err
}

func (c *connection) Close() error {
	c.mu.Lock()
	c.closed = true
	c.lobby.leave(&c.visitor)
	c.mu.Unlock()
	return c.TCPConn.Close()
}

// count notes that a tenant's request has begun or ended. Another replica's connection is nil.
func (c *connection) count(tenant string, requests int) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paid += requests; c.paid > 0 || c.closed {
		c.lobby.leave(&c.visitor)
	} else {
		c.lobby.enter(&c.visitor, tenant, connectionBytes)
	}
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, connectionKey{}, conn)
}

// metered gives each request an account. Until its token has opened that, the request is in the lobby.
func (s *Server) metered(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _ := r.Context().Value(connectionKey{}).(*connection)
		ctx, drop, done := droppable(w, r)
		defer done()
		request := &visitor{drop: drop}
		account, headers := s.budget.NewAccount(drop), sizeOfHeaders(r)
		defer account.Close()
		var unread int64
		if r.ProtoMajor > 1 { // one connection carries many requests
			s.lobby.enter(request, strangers, requestBytes+headers)
			defer s.lobby.leave(request)
			if unread = min(r.ContentLength, unreadBytes); unread < 0 {
				unread = unreadBytes
			}
		}

		payer := strangers
		defer func() {
			if payer != strangers {
				conn.count(payer, -1)
			} else {
				conn.count(strangers, 0)
			}
		}()
		ctx = api.WithAdmission(memory.With(ctx, account), func(tenant string) error {
			if payer != strangers {
				return nil
			}
			if err := account.Open(tenant, requestBytes+headers+unread); err != nil {
				return err
			}
			payer = tenant
			s.lobby.leave(request)
			conn.count(tenant, 1)
			return nil
		})
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// droppable returns a request's context, and a function that ends it and whatever
// waits for its client. Call done before the handler returns.
func droppable(w http.ResponseWriter, r *http.Request) (ctx context.Context, drop, done func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var mu sync.Mutex
	over := false
	cut := func() {
		mu.Lock()
		defer mu.Unlock()
		if cancel(); !over {
			control, past := http.NewResponseController(w), time.Unix(1, 0)
			_, _ = control.SetReadDeadline(past), control.SetWriteDeadline(past)
		}
	}
	// drop is called under locks that all requests need, and HTTP/2 can wait to set a deadline.
	return ctx, func() { go cut() }, func() {
		mu.Lock()
		defer mu.Unlock()
		over = true
		cancel()
	}
}

func sizeOfHeaders(r *http.Request) int64 {
	size := 2 * len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += perHeader + len(name) + len(value)
		}
	}
	return int64(size)
}
