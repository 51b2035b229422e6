package kubernetes

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"
)

const (
	// awaitServer is how long a Pod waits to be dialled.
	awaitServer   = time.Minute
	maxHandshakes = 16
)

// acceptOnce returns the first connection that passes the handshake, and closes
// the listener. A stranger's attempt does not use the Pod up.
func acceptOnce(ctx context.Context, listener net.Listener, secure *tls.Config) (net.Conn, error) {
	defer listener.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	authenticated := make(chan net.Conn)
	slots := make(chan struct{}, maxHandshakes)
	shake := func(conn *tls.Conn) {
		defer func() { <-slots }()
		handshake, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		if conn.HandshakeContext(handshake) == nil {
			select {
			case authenticated <- conn:
				return
			case <-ctx.Done():
			}
		}
		conn.Close()
	}
	go func() {
		for {
			slots <- struct{}{}
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go shake(tls.Server(conn, secure))
		}
	}()
	select {
	case conn := <-authenticated:
		return conn, nil
	case <-ctx.Done():
		return nil, errors.New("no server came for this box")
	}
}
