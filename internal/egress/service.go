package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

type linkKey struct{}

// serve gives a service the requests on a connection, and charges the tenant for each.
func (l *link) serve(service Service) {
	l.serveHTTP(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		free := l.gateway.config.Memory.Reserve(l.gateway.tenant, service.RequestBytes)
		if free == nil {
			http.Error(w, "sealbox: too many requests at once", http.StatusServiceUnavailable)
			return
		}
		defer free()
		service.Handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), linkKey{}, l)))
	}))
}

// ServiceFailed notes in the guest's result that a service could not answer its request. The cause is logged.
func ServiceFailed(r *http.Request, cause error) {
	if l, served := r.Context().Value(linkKey{}).(*link); served {
		l.fail(receipt.ReasonUnreachable, cause)
	}
}

// Spend takes what a service has read for a request from its sandbox's allowance of bytes.
func Spend(ctx context.Context, bytes int64) {
	if l, served := ctx.Value(linkKey{}).(*link); served {
		l.gateway.mu.Lock()
		defer l.gateway.mu.Unlock()
		l.gateway.left -= bytes
	}
}

// Transport makes a service's own requests. The host and port of source are the operator's
// choice, wherever they lead. Any other is checked as a guest's would be.
func (c *Config) Transport(source *url.URL) http.RoundTripper {
	plain := func() *http.Transport {
		return &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: c.RootCAs}, TLSHandshakeTimeout: dialTime, ResponseHeaderTimeout: 2 * time.Minute,
			MaxResponseHeaderBytes: maxOpening, MaxIdleConns: 32, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
		}
	}
	t := &serviceTransport{source: targetOf(source), own: plain(), checked: plain()}
	address, resolved := c.Resolve[t.source]
	if !resolved {
		t.own.Proxy = func(r *http.Request) (*url.URL, error) { return c.Proxy(r.URL) }
	}
	t.own.DialContext = func(ctx context.Context, _, asked string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTime)
		defer cancel()
		return c.Dial(ctx, cmp.Or(address, asked))
	}
	t.checked.DialContext = func(ctx context.Context, _, asked string) (net.Conn, error) {
		to := targetOf(&url.URL{Host: asked})
		if _, isName := hostName(to.Host); !isName {
			return nil, ErrForbidden // a proxy would take an address unchecked
		}
		server, err := c.dial(ctx, to, false, func() error { return nil })
		if err != nil {
			return nil, err
		}
		return server.Conn, nil
	}
	return t
}

type serviceTransport struct {
	source       Target
	own, checked *http.Transport
}

func (t *serviceTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if targetOf(r.URL) == t.source {
		return t.own.RoundTrip(r)
	}
	return t.checked.RoundTrip(r)
}

// targetOf has the port 0 for one that is out of range.
func targetOf(address *url.URL) Target {
	port, err := strconv.ParseUint(cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme]), 10, 16)
	if err != nil {
		port = 0
	}
	name, _ := hostName(address.Hostname())
	return Target{cmp.Or(name, address.Hostname()), uint16(port)}
}
