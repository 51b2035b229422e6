package server

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"time"
)

// paceUpgrades keeps a client from holding a WebSocket that it does not read, or whose other side
// has closed. Otherwise that would outlast its link and its sandbox. A quiet one is left alone.
func paceUpgrades(next http.Handler, patience time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header["Upgrade"] != nil {
			w = upgrader{w, patience}
		}
		next.ServeHTTP(w, r)
	})
}

type upgrader struct {
	http.ResponseWriter
	patience time.Duration
}

func (u upgrader) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (u upgrader) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(u.ResponseWriter).Hijack()
	return upgraded{conn, u.patience}, buffered, err
}

type upgraded struct {
	net.Conn
	patience time.Duration
}

func (c upgraded) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.patience))
	return c.Conn.Write(p)
}

func (c upgraded) CloseWrite() error {
	half, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	_ = c.SetDeadline(time.Now().Add(c.patience))
	return half.CloseWrite()
}
