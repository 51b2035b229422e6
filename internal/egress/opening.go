package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
)

// maxOpening bounds a TLS hello, and the head of a request.
const maxOpening = 64 << 10

type protocol int

const (
	opaque protocol = iota
	plainHTTP
	overTLS
)

// An opening is what the first bytes of a connection say.
type opening struct {
	protocol
	name string // from SNI or Host, as the guest wrote it; may be empty
	read []byte // all that was read
}

// readOpening reads no more than it must. With web, what is not TLS must be HTTP.
// Otherwise it waits for more only while the bytes begin as one of the two does.
func readOpening(from io.Reader, web bool) (o opening, err error) {
	var read bytes.Buffer
	first := bufio.NewReader(io.TeeReader(io.LimitReader(from, maxOpening), &read))
	o.protocol = protocolOf(first)
	switch {
	case o.protocol == overTLS:
		o.name, err = serverName(first)
	case o.protocol == plainHTTP || web:
		var request *http.Request
		if request, err = http.ReadRequest(first); err == nil {
			o.protocol, o.name = plainHTTP, withoutPort(request.Host)
		}
	}
	o.read = read.Bytes()
	return o, err
}

const tlsRecord = "\x16\x03"

var methods = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "CONNECT ", "TRACE "}

func protocolOf(first *bufio.Reader) protocol {
	for want := 1; ; want = first.Buffered() + 1 {
		_, err := first.Peek(want)
		held, _ := first.Peek(first.Buffered())
		text := strings.TrimLeft(string(held), "\r\n") // servers pass over these
		line, _, whole := strings.Cut(text, "\n")
		begins := func(start string) bool { return strings.HasPrefix(line, start) || strings.HasPrefix(start, line) }
		mayBeHTTP := !whole && slices.ContainsFunc(methods, begins)
		switch {
		case bytes.HasPrefix(held, []byte(tlsRecord)):
			return overTLS
		case strings.Contains(line, " HTTP/1."), mayBeHTTP && errors.Is(err, bufio.ErrBufferFull):
			return plainHTTP
		case err != nil, !mayBeHTTP && text != tlsRecord[:1]:
			return opaque
		}
	}
}

var errHelloRead = errors.New("the hello was read")

// serverName has crypto/tls parse a hello, and stops it there.
func serverName(hello io.Reader) (name string, err error) {
	err = tls.Server(readOnly{from: hello}, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		name = info.ServerName
		return nil, errHelloRead
	}}).Handshake()
	if errors.Is(err, errHelloRead) {
		return name, nil
	}
	return "", err
}

// readOnly is as much of a connection as the start of a handshake uses.
type readOnly struct {
	net.Conn
	from io.Reader
}

func (r readOnly) Read(p []byte) (int, error) { return r.from.Read(p) }
func (readOnly) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }

func withoutPort(hostHeader string) string {
	host, port, found := strings.Cut(hostHeader, ":")
	if found && strings.Trim(port, "0123456789") != "" {
		return hostHeader // which is no name
	}
	return host
}

// resumed is a connection whose first bytes have been read once already.
type resumed struct {
	net.Conn
	unread []byte
}

func (r *resumed) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		return r.Conn.Read(p)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *resumed) CloseWrite() error { return closeWrite(r.Conn) }
