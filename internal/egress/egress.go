// Package egress is the way out of a sandbox. It answers a guest's DNS queries
// itself, with addresses on the guest's own loopback, and carries connections
// to those to the hosts that they stand for. docs/network.md has the rules as a caller meets them.
//
// Read rules, gateway (what one sandbox may reach), contacts (what it has reached),
// dns and carry (what a guest sends), and then dial (where the server connects).
package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/sealbox-dev/sealbox/internal/memory"
)

// Config is the operator's. With the zero value there is no way out.
type Config struct {
	Allow   Rules             // the most that may be asked for
	Resolve map[Target]string // the operator's own ADDRESS:PORT for some names, which is not checked
	// Services serve the rules that start with @. Such a rule without one leads nowhere.
	Services map[string]Service

	MaxTransfer int64          // bytes both ways, from the start of one call to that of the next: 10 GiB
	Idle        time.Duration  // after which a silent connection is closed: 10 minutes
	Memory      *memory.Budget // is charged for connections; may be nil
	Log         *slog.Logger

	// Without these two there are no secrets.
	Authority func() (*Authority, error)
	Secret    func(ctx context.Context, tenant, name string) (secret Secret, found bool, err error)

	// Tests replace the rest.
	Proxy   func(*url.URL) (*url.URL, error)
	Lookup  func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address string) (net.Conn, error)
	Own     func() ([]net.Addr, error) // the machine's addresses
	RootCAs *x509.CertPool
}

// A Service is served by a handler of ours, in the place of a host that is dialled.
type Service struct {
	// Host is its name in a sandbox, where it speaks plain HTTP on port 80.
	Host    string
	Handler http.Handler
	// RequestBytes is the most that the handler holds for a request.
	RequestBytes int64
	// Variables are set for the calls and processes that may use it, beneath their own.
	Variables map[string]string
}

// Complete fills in the defaults.
func (c *Config) Complete() {
	c.MaxTransfer, c.Idle = cmp.Or(c.MaxTransfer, 10<<30), cmp.Or(c.Idle, 10*time.Minute)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	if c.Proxy == nil {
		c.Proxy = httpproxy.FromEnvironment().ProxyFunc()
	}
	if c.Lookup == nil {
		c.Lookup = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host+".") // the dot keeps search domains out
		}
	}
	if c.Dial == nil {
		c.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	if c.Own == nil {
		c.Own = net.InterfaceAddrs
	}
}
