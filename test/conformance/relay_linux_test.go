package conformance_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

// A relay is a backend that stands in the middle of each box's channel. It
// knows the key, and can change what either end is told.
type relay struct {
	box.Backend
	conn    func(*box.Conn)
	in      func(m *channel.SandboxIn, key []byte) (pass bool)
	out     func(*channel.SandboxOut)
	keysMu  sync.Mutex
	allKeys [][]byte
}

func (r *relay) Start(ctx context.Context, env *environment.Environment) (*box.Conn, error) {
	conn, err := r.Backend.Start(ctx, env)
	if err != nil {
		return nil, err
	}
	if r.conn != nil {
		r.conn(conn)
	}
	theirs, ours := net.Pipe()
	go r.carry(ours, conn.Stream)
	conn.Stream = closesBoth{theirs, conn.Stream}
	return conn, nil
}

type closesBoth struct {
	net.Conn
	box io.Closer
}

func (c closesBoth) Close() error {
	_ = c.Conn.Close()
	return c.box.Close()
}

func (r *relay) carry(server, inside io.ReadWriteCloser) {
	defer server.Close()
	var opening bytes.Buffer
	toBox, err := channel.Dial(struct {
		io.Reader
		io.Writer
	}{inside, &firstBytes{inside, &opening}})
	if err != nil {
		return
	}
	key := opening.Bytes()[channel.OpeningSize-32:]
	r.keysMu.Lock()
	r.allKeys = append(r.allKeys, key)
	r.keysMu.Unlock()
	toServer, err := channel.Accept(server, server)
	if err != nil {
		return
	}
	go func() {
		for m := new(channel.SandboxIn); toServer.Receive(m) == nil; m = new(channel.SandboxIn) {
			if r.in == nil || r.in(m, key) {
				_ = toBox.Send(m) // the other direction sees the box end
			}
		}
	}()
	for m := new(channel.SandboxOut); toBox.Receive(m) == nil; m = new(channel.SandboxOut) {
		if r.out != nil {
			r.out(m)
		}
		_ = toServer.Send(m)
	}
}

// firstBytes keeps a copy of the first write, which is a channel's opening.
type firstBytes struct {
	io.Writer
	copy *bytes.Buffer
}

func (f *firstBytes) Write(p []byte) (int, error) {
	if f.copy.Len() == 0 {
		f.copy.Write(p)
	}
	return f.Writer.Write(p)
}

func (r *relay) channelKeys() [][]byte {
	r.keysMu.Lock()
	defer r.keysMu.Unlock()
	return append([][]byte(nil), r.allKeys...)
}
