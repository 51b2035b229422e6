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
	conn func(*box.Conn)
	in   func(request *channel.Request, key []byte)
	out  func(*channel.Frame)

	tapsMu sync.Mutex
	taps   []*tap
}

func (r *relay) Start(ctx context.Context, env *environment.Environment) (*box.Conn, error) {
	conn, err := r.Backend.Start(ctx, env)
	if err != nil {
		return nil, err
	}
	if r.conn != nil {
		r.conn(conn)
	}
	opened := &tap{ReadWriteCloser: conn.Stream}
	r.tapsMu.Lock()
	defer r.tapsMu.Unlock()
	r.taps, conn.Stream = append(r.taps, opened), opened
	if r.in != nil || r.out != nil {
		theirs, ours := net.Pipe()
		go r.carry(ours, opened)
		conn.Stream = closesBoth{theirs, opened}
	}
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

func (r *relay) carry(server net.Conn, inside *tap) {
	defer server.Close()
	toBox, err := channel.Dial(inside)
	if err != nil {
		return
	}
	toServer, err := channel.Accept(server, server)
	if err != nil {
		return
	}
	go func() {
		for m, err := toServer.Receive(); err == nil; m, err = toServer.Receive() {
			if r.in != nil && m.GetOpen() != nil {
				r.in(m.GetOpen(), inside.key)
			}
			_ = toBox.Send(m) // the other direction sees the box end
		}
	}()
	for m, err := toBox.Receive(); err == nil; m, err = toBox.Receive() {
		if r.out != nil {
			r.out(m)
		}
		_ = toServer.Send(m)
	}
}

// A tap keeps the key, which ends the first write to a channel.
type tap struct {
	io.ReadWriteCloser
	once sync.Once
	key  []byte
}

func (t *tap) Write(p []byte) (int, error) {
	t.once.Do(func() { t.key = bytes.Clone(p[channel.OpeningSize-32 : channel.OpeningSize]) })
	return t.ReadWriteCloser.Write(p)
}

// channelKeys is for when the boxes have answered, and so have their keys.
func (r *relay) channelKeys() (keys [][]byte) {
	r.tapsMu.Lock()
	defer r.tapsMu.Unlock()
	for _, opened := range r.taps {
		keys = append(keys, opened.key)
	}
	return keys
}
