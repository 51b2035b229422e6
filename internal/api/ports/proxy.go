// Package ports passes HTTP and WebSockets to a sandbox's ports, for the doors.
// headers.go has what may cross, and links.go the links for browsers.
// docs/ports.md has the rules as a caller meets them.
package ports

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// checkTokenEvery bounds how long an open connection outlives its token.
const checkTokenEvery = time.Second

// A Target is where a request goes, once its door has let it in.
type Target struct {
	api.Address
	Caller api.Caller
	// Prefix is the part of the path that named the port, on the API's own origin.
	// It is empty on the port's own host name, where the guest has more say.
	Prefix string
	// Host is what the guest is told was asked for. By default that is localhost, which every server accepts.
	Host string
}

// quiet drops what the proxy says of guests and clients that break off.
var quiet = log.New(io.Discard, "", 0)

// Forward passes a request to a port, on a connection of its own. If it returns an error it has written nothing.
func Forward(service *api.Service, w http.ResponseWriter, r *http.Request, to Target) (err error) {
	if api.Redact(r.URL.RequestURI()) != r.URL.RequestURI() {
		return api.Problemf(client.CodeInvalidRequest, "the URL has a token in it, which is never passed into a sandbox")
	}
	if to.Prefix != "" && r.Header.Get("Service-Worker") != "" {
		return api.Problemf(client.CodeInvalidRequest, "a sandbox cannot serve a service worker on the API's origin: use a preview link")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	body := newUpload(w, r)
	defer func() { body.finish(err == nil) }()
	connection, err := service.Engine.Connect(ctx, to.Caller.Principal, to.Sandbox, to.Port)
	if err != nil {
		return err
	}
	go endWithToken(ctx, service.Auth, to.Caller.TokenID, cancel)

	x := &exchange{Target: to, asked: r}
	proxy := httputil.ReverseProxy{
		Transport: &transport{ctx, connection}, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(p *httputil.ProxyRequest) {
			if x.rewrite(p.Out); p.Out.Body != nil {
				p.Out.Body = body
			}
		},
		ModifyResponse: func(reply *http.Response) error {
			if err := x.checkStatus(reply); err != nil {
				return err
			}
			x.confine(reply.Header)
			w.Header().Del("X-Content-Type-Options") // confine has decided on it
			if !body.ended.Load() && r.ProtoMajor == 1 {
				w.Header().Set("Connection", "close")
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) {
			err = engine.Unreachable(to.Port, fmt.Sprintf("it gave no valid HTTP reply (%.200s)", cause))
			if x.switched {
				err = nil // the connection is no longer HTTP's
			}
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	if err != nil && r.Context().Err() != nil {
		return r.Context().Err()
	}
	return err
}

// endWithToken calls end if the token is revoked before ctx ends.
func endWithToken(ctx context.Context, auth *api.Auth, tokenID string, end func()) {
	for ticks := time.Tick(checkTokenEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if auth.Revoked(ctx, tokenID) {
			end()
		}
	}
}

// An exchange is one request to a port, and its reply.
type exchange struct {
	Target
	asked    *http.Request
	inside   *url.URL // as the guest is asked
	upgrades bool     // the request is for a WebSocket
	switched bool     // and the guest has agreed
}

// rewrite turns a copy of the request into the guest's.
func (x *exchange) rewrite(out *http.Request) {
	from := x.asked.URL
	path := "/" + strings.TrimPrefix(strings.TrimPrefix(from.EscapedPath(), x.Prefix), "/")
	x.inside = &url.URL{Scheme: "http", Host: "localhost:" + strconv.Itoa(int(x.Port)), RawPath: path, RawQuery: from.RawQuery}
	x.inside.Path, _ = url.PathUnescape(path) // it was escaped by the same package
	out.URL, out.Host, out.Trailer = x.inside, x.Host, nil

	// Any other protocol could carry requests past a proxy in front of the server.
	x.upgrades = strings.EqualFold(out.Header.Get("Upgrade"), "websocket") && out.Method == http.MethodGet && out.Body == nil
	if !x.upgrades {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	x.withhold(out.Header)
}

func (x *exchange) checkStatus(reply *http.Response) error {
	switch status := reply.StatusCode; {
	case status == http.StatusSwitchingProtocols:
		if _, open := reply.Body.(io.Writer); !open || !x.upgrades || !strings.EqualFold(reply.Header.Get("Upgrade"), "websocket") {
			return errors.New("a switch of protocols that was not asked for")
		}
		// This one reply is written as it stands, so nothing of the guest's wording is kept.
		*reply = http.Response{StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Header: reply.Header, Body: reply.Body}
		x.switched = true
	case status < http.StatusOK || status > 599:
		return fmt.Errorf("the status %d", status)
	}
	return nil
}
