package mcp

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/memory"
)

// httpRequest is the HTTP request that a tool is working for.
type httpRequest struct {
	ctx     context.Context
	caller  api.Caller
	content string // of a large write_file, in place of its empty argument
}

type requestKey struct{}

// Outside a request, requestOf returns an empty caller, whom the engine refuses.
func requestOf(ctx context.Context) httpRequest {
	if v, ok := ctx.Value(requestKey{}).(*httpRequest); ok {
		return *v
	}
	return httpRequest{ctx: ctx}
}

// Routes returns the door's one route. It has no sessions, so any replica can answer.
func Routes(s *api.Service) []api.Route {
	protocol := sync.OnceValue(func() http.Handler {
		t := &tools{
			service: &local{
				engine:  s.Engine,
				caller:  func(ctx context.Context) api.Caller { return requestOf(ctx).caller },
				explain: func(ctx context.Context, err error) error { return api.ProblemOf(ctx, err) },
			},
			options: Options{Version: s.Version},
			// The SDK's own context outlives a client that has gone.
			scope: func(ctx context.Context) context.Context { return requestOf(ctx).ctx },
		}
		server := t.server()
		server.AddReceivingMiddleware(chargingReplies)
		return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{
			Stateless: true, JSONResponse: true, MaxRequestBodyBytes: s.MaxBody(),
			DisableLocalhostProtection: true, // it would refuse a reverse proxy too; see isFromForeignPage
		})
	})
	return []api.Route{{Pattern: "/mcp", Handler: func(w http.ResponseWriter, r *http.Request) {
		if isFromForeignPage(r) {
			http.Error(w, "a web page of another origin cannot use this server", http.StatusForbidden)
			return
		}
		caller, err := s.Auth.Bearer(r)
		if err == nil {
			err = api.ReadJSON(r, s.MaxBody(), func(body []byte) error {
				v := &httpRequest{caller: caller}
				body, v.content = withoutContent(body)
				if err := memory.Of(r.Context()).Take(r.Context(), memory.Body, sizeInSDK(body)+int64(len(v.content))); err != nil {
					return err
				}
				v.ctx = context.WithValue(r.Context(), requestKey{}, v)
				inner := r.WithContext(v.ctx)
				inner.Body = io.NopCloser(bytes.NewReader(body))
				protocol().ServeHTTP(w, inner)
				return nil
			})
		}
		if err != nil {
			api.WriteProblem(w, r, err)
		}
	}}}
}

// isFromForeignPage also catches a page whose name has been rebound to loopback.
func isFromForeignPage(r *http.Request) bool {
	if r.Header.Get("Origin") == "" {
		return false
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	if err != nil || origin.Host != r.Host {
		return true
	}
	listener, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return listener != nil && listener.IP.IsLoopback() && origin.Hostname() != "localhost" && !net.ParseIP(origin.Hostname()).IsLoopback()
}
