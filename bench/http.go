//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
)

// connections is a keep-alive HTTP/1.1 client that works on its caller's
// goroutine. http.Client's own goroutines would take processor time from the
// server that is being measured.
type connections struct {
	address string
	idle    chan *connection
}

type connection struct {
	net.Conn
	replies *bufio.Reader
}

func (c *connections) post(path, token string, body []byte) []byte {
	const head = "POST %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
	return append(fmt.Appendf(nil, head, path, c.address, token, len(body)), body...)
}

// send returns the whole body of the reply, which must be a success.
func (c *connections) send(request []byte) (body []byte, err error) {
	var conn *connection
	select {
	case conn = <-c.idle:
	default:
		dialed, err := net.Dial("tcp", c.address)
		if err != nil {
			return nil, err
		}
		conn = &connection{dialed, bufio.NewReader(dialed)}
	}
	if body, err = conn.exchange(request); err != nil {
		_ = conn.Close()
		return nil, err
	}
	c.idle <- conn
	return body, nil
}

func (c *connection) exchange(request []byte) ([]byte, error) {
	if _, err := c.Write(request); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body := make([]byte, max(response.ContentLength, 0))
	_, err = io.ReadFull(response.Body, body)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return body, err
}
