package egress

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/receipt"
)

const (
	maxConnections = 256 // of one sandbox
	// connectionBytes is what can wait in the server for one: the window, and as much in buffers.
	connectionBytes = 2 * channel.ConnectWindow
)

var errLimit = errors.New("the sandbox has used its allowance of bytes")

// A link is a guest's connection. It counts each byte before it passes that on.
type link struct {
	net.Conn
	gateway *Gateway
	ctx     context.Context
	end     context.CancelFunc
	idle    *time.Timer

	// The gateway's lock guards the rest. Only admit sets the first three.
	admitted bool
	to       Target
	rule     Rule  // what must stay permitted
	reached  bool  // bytes may pass
	early    int64 // bytes that were read before that
}

// attach returns nil if there is no room for another connection. Otherwise call release.
func (g *Gateway) attach(guest net.Conn, to Target) (l *link, release func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var free func()
	if len(g.links) < maxConnections {
		free = g.config.Memory.Reserve(g.tenant, connectionBytes)
	}
	if free == nil {
		g.note(to, false, receipt.ReasonConnections)
		return nil, nil
	}
	l = &link{Conn: guest, gateway: g}
	l.ctx, l.end = context.WithCancel(context.Background())
	l.idle = time.AfterFunc(g.config.Idle, l.end)
	context.AfterFunc(l.ctx, func() { _ = guest.Close() })
	g.links[l] = struct{}{}
	return l, func() {
		l.end()
		l.idle.Stop()
		free()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.links, l)
	}
}

// admit reports whether a rule is permitted, and records the target if it is not.
func (l *link) admit(to Target, rule Rule) bool {
	g := l.gateway
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !g.permitted.Covers(rule):
		g.note(to, false, "")
	case g.left <= 0:
		g.note(to, false, receipt.ReasonTransfer)
	default:
		l.admitted, l.to, l.rule = l.ctx.Err() == nil, to, rule
	}
	return l.admitted
}

// begin records the target as reached. It comes before anything is sent there, and fails if the link has ended.
func (l *link) begin() error {
	l.gateway.mu.Lock()
	defer l.gateway.mu.Unlock()
	early := l.early
	l.reached, l.early = true, 0
	return l.add(early, 0)
}

// fail records why an allowed target gave no answer.
func (l *link) fail(reason string, cause error) {
	g := l.gateway
	g.mu.Lock()
	defer g.mu.Unlock()
	if l.ctx.Err() == nil {
		g.note(l.to, true, reason)
		g.config.Log.Debug("a sandbox could not reach a host", "tenant", g.tenant, "host", l.to.String(), "error", cause)
	}
}

func (l *link) count(sent, received int) error {
	l.idle.Reset(l.gateway.config.Idle)
	l.gateway.mu.Lock()
	defer l.gateway.mu.Unlock()
	return l.add(int64(sent), int64(received))
}

// add needs the gateway's lock.
func (l *link) add(sent, received int64) error {
	g := l.gateway
	switch {
	case l.ctx.Err() != nil:
		return net.ErrClosed
	case !l.reached:
		l.early += sent
		return nil
	case sent+received > g.left:
		g.left = 0
		g.note(l.to, false, receipt.ReasonTransfer)
		l.end()
		return errLimit
	}
	contact := g.note(l.to, true, "")
	g.left, contact.Sent, contact.Received = g.left-sent-received, contact.Sent+sent, contact.Received+received
	return nil
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if n > 0 {
		if err := l.count(n, 0); err != nil {
			return 0, err
		}
	}
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	if err := l.count(0, len(p)); err != nil {
		return 0, err
	}
	return l.Conn.Write(p)
}

// CloseWrite tells the guest that it has had the whole.
func (l *link) CloseWrite() error {
	if l.ctx.Err() != nil {
		return net.ErrClosed
	}
	return closeWrite(l.Conn)
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
