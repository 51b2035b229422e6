package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

const (
	dialTime    = 30 * time.Second // to find a host and connect
	addressTime = 10 * time.Second // of that, for the look-up and for each address
)

// ErrForbidden is the error for a host that the way out must not lead to.
var ErrForbidden = errors.New("the name has no public address")

// An upstream is a connection to a host.
type upstream struct {
	net.Conn
	proxy *url.URL    // if set, the connection is to this proxy, which takes plain requests
	keep  func() bool // undoes the tie to its link
}

func (u *upstream) CloseWrite() error { return closeWrite(u.Conn) }

func (u *upstream) Close() error {
	u.keep()
	return u.Conn.Close()
}

// dial connects to a target. plain says that it is for HTTP, which a proxy takes
// without a tunnel. begin is called once the target has passed, before anything is sent.
func (c *Config) dial(ctx context.Context, to Target, plain bool, begin func() error) (*upstream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	addresses, proxy, err := c.route(ctx, to, plain)
	if err == nil {
		err = begin()
	}
	if err != nil {
		return nil, err
	}
	var conn net.Conn
	for _, address := range addresses {
		one, cancel := context.WithTimeout(ctx, addressTime)
		conn, err = c.Dial(one, address)
		if cancel(); err == nil {
			break
		}
	}
	if err != nil || proxy == nil {
		return &upstream{Conn: conn}, err
	}
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), RootCAs: c.RootCAs})
	}
	if plain {
		return &upstream{Conn: conn, proxy: proxy}, nil
	}
	return tunnel(ctx, conn, proxy, to)
}

// route returns the addresses to try, which are the proxy's if there is one. They are
// the very ones that were checked, so a name that changes its answer gains nothing.
func (c *Config) route(ctx context.Context, to Target, plain bool) (addresses []string, proxy *url.URL, err error) {
	if address, own := c.Resolve[to]; own {
		return []string{address}, nil, nil
	}
	if proxy, err = c.Proxy(&url.URL{Scheme: map[bool]string{true: "http", false: "https"}[plain], Host: to.String()}); err != nil {
		return nil, nil, errors.New("the proxy's address is malformed") // it may hold a password
	}
	own, err := c.Own()
	if err != nil {
		return nil, nil, err
	}
	finding, cancel := context.WithTimeout(ctx, addressTime)
	defer cancel()
	found, err := c.Lookup(finding, to.Host)
	for _, address := range found {
		if address = address.Unmap(); isPublic(address) && !isAmong(own, address) {
			addresses = append(addresses, netip.AddrPortFrom(address, to.Port).String())
		}
	}
	switch {
	case proxy == nil && len(addresses) == 0:
		return nil, nil, cmp.Or(err, ErrForbidden)
	case proxy == nil:
		return addresses, nil, nil
	case len(addresses) < len(found): // the proxy may pick any, and may know names that this machine does not
		return nil, nil, ErrForbidden
	}
	usualPort, known := map[string]string{"http": "80", "https": "443"}[proxy.Scheme]
	if !known {
		return nil, nil, fmt.Errorf("the proxy must be http or https, not %s", proxy.Scheme)
	}
	return []string{net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), usualPort))}, proxy, nil
}

// notPublic lists IANA's blocks for special purposes, and Azure's own address. In IPv6 it adds to all outside globalIPv6.
var notPublic = prefixes(
	"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "168.63.129.16/32", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24",
	"192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3",
	"2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20",
)

var globalIPv6 = netip.MustParsePrefix("2000::/3")

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func isPublic(address netip.Addr) bool {
	return (address.Is4() || globalIPv6.Contains(address)) && !slices.ContainsFunc(notPublic, func(block netip.Prefix) bool { return block.Contains(address) })
}

func isAmong(own []net.Addr, address netip.Addr) bool {
	return slices.ContainsFunc(own, func(one net.Addr) bool {
		network, ok := one.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}

// tunnel has a proxy connect to a target. It closes conn if that fails.
func tunnel(ctx context.Context, conn net.Conn, proxy *url.URL, to Target) (_ *upstream, err error) {
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer func() {
		if !keep() || err != nil {
			_ = conn.Close()
			err = cmp.Or(err, ctx.Err())
		}
	}()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(), Header: http.Header{}}
	if user := proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	replies := bufio.NewReader(io.LimitReader(conn, maxOpening))
	reply, err := http.ReadResponse(replies, request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the proxy answered %d", reply.StatusCode)
	}
	early, _ := replies.Peek(replies.Buffered())
	return &upstream{Conn: &resumed{conn, early}}, nil
}
