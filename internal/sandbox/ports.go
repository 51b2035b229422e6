package sandbox

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
)

// This file keeps the connections to a sandbox's ports. They do not take its
// turn, as the cell that holds that may be the server.

// The most connections at once. A browser makes up to 250 requests at a time.
const (
	sandboxConnections = 256
	tenantConnections  = 1024
)

const errNoProcesses = box.UnreachableError("nothing listens on it, as the sandbox has no processes")

// ports has a lock of its own, which is held for no wait.
type ports struct {
	mu    sync.Mutex
	lease *pool.Lease
	open  map[*Connection]struct{}
}

// A Connection reaches a port. It closes when its sandbox pauses, or leaves its box.
type Connection struct {
	*box.Connection
	ctx context.Context
	end context.CancelCauseFunc
}

// Read says why, if the server has closed the connection.
func (c *Connection) Read(p []byte) (int, error) {
	n, err := c.Connection.Read(p)
	if errors.Is(err, io.ErrClosedPipe) {
		err = context.Cause(c.ctx)
	}
	return n, err
}

// Close gives up the connection's place too.
func (c *Connection) Close() error {
	c.end(nil)
	return nil
}

// Connect opens a connection to a port, which lasts until ctx ends at the most.
// wake is called first if the sandbox is paused or frozen.
func (s *Sandbox) Connect(ctx context.Context, port uint16, wake func(context.Context) error) (*Connection, error) {
	if err := s.awaken(ctx, wake); err != nil {
		return nil, err
	}
	counts, tenant := &s.registry.connections, s.owner.Tenant
	if !counts.add(tenant, 1, tenantConnections) {
		return nil, problem.Busy("the tenant has %d connections to ports: close some", tenantConnections)
	}
	ctx, end := context.WithCancelCause(ctx)
	c := &Connection{ctx: ctx, end: end}
	lease, err := s.ports.add(c)
	if err == nil {
		c.Connection, err = lease.Connect(ctx, port)
	}
	context.AfterFunc(ctx, func() {
		s.ports.remove(c)
		counts.add(tenant, -1, tenantConnections)
		if c.Connection != nil {
			_ = c.Connection.Close()
		}
	})
	if err != nil {
		end(nil)
		return nil, err
	}
	return c, nil
}

// awaken gives up on wake once anything else has done its work: it may be queued behind a cell that never ends.
func (s *Sandbox) awaken(ctx context.Context, wake func(context.Context) error) error {
	if asleep, err := s.asleep(); !asleep {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	woken := make(chan error, 1)
	go func() { woken <- wake(ctx) }()
	for ticks := time.Tick(20 * time.Millisecond); ; {
		select {
		case err := <-woken:
			return err
		case <-ticks:
		}
		if asleep, err := s.asleep(); !asleep {
			return err
		}
	}
}

func (s *Sandbox) asleep() (bool, error) {
	info, err := s.Info()
	return err == nil && (info.Status == client.Paused || s.is(frozen)), err
}

func (p *ports) add(c *Connection) (*pool.Lease, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.lease == nil || p.lease.Dead():
		return nil, errNoProcesses
	case len(p.open) >= sandboxConnections:
		return nil, problem.Busy("the sandbox has %d connections to its ports: close some", sandboxConnections)
	case p.open == nil:
		p.open = map[*Connection]struct{}{}
	}
	p.open[c] = struct{}{}
	return p.lease, nil
}

func (p *ports) remove(c *Connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, c)
}

func (p *ports) inUse() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.open) > 0
}

// moveTo closes all connections, and sends new ones to another place in a box, or with nil to none.
func (p *ports) moveTo(lease *pool.Lease) {
	p.mu.Lock()
	p.lease = lease
	p.mu.Unlock()
	p.closeAll()
}

func (p *ports) closeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.open {
		c.end(box.UnreachableError("the sandbox was paused or stopped"))
	}
}

// thawForConnections is for those that came while the server was freezing the sandbox. It needs the turn.
func (s *Sandbox) thawForConnections(ctx context.Context) {
	if info, err := s.Info(); err == nil && info.Status != client.Paused {
		s.thaw(ctx)
	}
}
