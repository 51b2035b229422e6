package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// lastWords is how long a request goes on once its guest has closed its side, which it may do and still read.
const lastWords = 5 * time.Second

// quiet takes net/http's own messages, which repeat what guests and hosts have sent.
var quiet = log.New(io.Discard, "", 0)

// serveHTTP gives a handler each request on a connection that names the link's target.
func (l *link) serveHTTP(guest net.Conn, handler http.Handler) {
	server := &http.Server{
		MaxHeaderBytes: maxOpening, ErrorLog: quiet, DisableGeneralOptionsHandler: true,
		BaseContext: func(net.Listener) context.Context { return l.ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !l.isNamed(withoutPort(r.Host), l.to) {
				http.Error(w, "sealbox: this connection is to "+l.to.Host+", and the request names another host", http.StatusMisdirectedRequest)
				return
			}
			finished := false
			defer func() {
				if !finished {
					l.end() // so that a part of a reply is not taken for the whole
				}
			}()
			handler.ServeHTTP(w, r)
			finished = true
		}),
	}
	_ = server.Serve(&oneConnection{link: l, next: &served{guest, l}}) // it can only say that the link has ended
}

// served is a connection whose Close is a good end.
type served struct {
	net.Conn
	link *link
}

func (s *served) Close() error {
	if secure, ok := s.Conn.(*tls.Conn); ok {
		_ = secure.CloseWrite()
	}
	_ = s.link.CloseWrite()
	s.link.end()
	return nil
}

// oneConnection is a listener that has no other, and closes when its link ends.
type oneConnection struct {
	link *link
	next net.Conn
}

func (o *oneConnection) Accept() (next net.Conn, err error) {
	if next, o.next = o.next, nil; next == nil {
		<-o.link.ctx.Done()
		return nil, net.ErrClosed
	}
	return next, nil
}

func (o *oneConnection) Close() error   { return nil }
func (o *oneConnection) Addr() net.Addr { return o.link.LocalAddr() }

// forward passes a guest's requests to the link's target, each with that host's secrets. It follows no redirect.
func (l *link) forward(guest net.Conn, server *upstream, secure bool) {
	transport := l.transport(server)
	defer transport.CloseIdleConnections()
	_, operators := l.gateway.config.Resolve[l.to]
	l.serveHTTP(guest, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// TRACE returns a request's headers, and CONNECT leads on to another host.
		if slices.Contains([]string{http.MethodTrace, "TRACK", http.MethodConnect}, strings.ToUpper(r.Method)) {
			http.Error(w, "sealbox: this method is not passed on", http.StatusMethodNotAllowed)
			return
		}
		var secrets []Secret
		if secure || operators {
			var err error
			if secrets, err = l.gateway.secretsFor(l.ctx, l.to); err != nil {
				l.badGateway(w, r, err)
				return
			}
		}
		// After any other upgrade the guest could send requests that nothing here reads.
		if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
			r.Header.Del("Upgrade")
		}
		ctx, cancel := context.WithCancel(l.ctx)
		defer cancel()
		defer context.AfterFunc(r.Context(), func() { time.AfterFunc(lastWords, cancel) })()
		w.Header()["Content-Type"] = nil // or one would be guessed
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy := &httputil.ReverseProxy{
			Transport: transport, FlushInterval: -1, BufferPool: &buffers, ErrorLog: quiet, ErrorHandler: l.badGateway,
			Rewrite: func(p *httputil.ProxyRequest) { l.rewrite(p, secure, secrets) },
		}
		proxy.ServeHTTP(w, r.WithContext(context.WithValue(ctx, http.ServerContextKey, r.Context().Value(http.ServerContextKey))))
	}))
}

// rewrite has the last word on a request's headers: those of one hop have been dropped by now.
func (l *link) rewrite(p *httputil.ProxyRequest, secure bool, secrets []Secret) {
	asked := p.In.URL
	p.Out.URL = &url.URL{Scheme: "http", Host: l.to.String(), Path: asked.Path, RawPath: asked.RawPath, RawQuery: asked.RawQuery, ForceQuery: asked.ForceQuery}
	usualPort := webPorts[0]
	if secure {
		p.Out.URL.Scheme, usualPort = "https", webPorts[1]
	}
	// A proxy would connect to any port that Host names.
	if p.Out.Host = l.to.String(); l.to.Port == usualPort {
		p.Out.Host = l.to.Host
	}
	for _, secret := range secrets {
		p.Out.Header.Set(secret.Header, secret.Value)
	}
}

// transport uses a connection that is open already, and then new ones to the same target.
func (l *link) transport(first *upstream) *http.Transport {
	unused := make(chan *upstream, 1)
	unused <- first
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: l.gateway.config.RootCAs}, TLSHandshakeTimeout: dialTime,
		DisableCompression: true, MaxConnsPerHost: 1, MaxResponseHeaderBytes: 4 * maxOpening, ExpectContinueTimeout: time.Second,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			select {
			case server := <-unused:
				return server, nil
			default:
			}
			server, err := l.connect(first.proxy != nil)
			if err != nil {
				return nil, err
			}
			return server, nil
		},
	}
	if first.proxy != nil {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: first.proxy.Host, User: first.proxy.User}) // dial has seen to any TLS
	}
	return transport
}

// badGateway tells the guest no more than its result will.
func (l *link) badGateway(w http.ResponseWriter, _ *http.Request, err error) {
	contact := receipt.Contact{Host: l.to.Host, Port: int(l.to.Port), Allowed: true, Reason: receipt.ReasonUnreachable}
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		contact.Reason = receipt.ReasonCertificate
	} else {
		err = errNoReply // the cause may quote a reply, and so a secret
	}
	l.fail(contact.Reason, err)
	http.Error(w, "sealbox: "+contact.Trouble(), http.StatusBadGateway)
}

var errNoReply = errors.New("the request got no good reply")
