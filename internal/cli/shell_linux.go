package cli

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/native"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/store"
)

const longestLocalShell = 14 * 24 * time.Hour

// withOwnServer serves the API within this process, on no port, so that a shell is the same with a server or without.
func (f *shellFlags) withOwnServer(ctx context.Context, use func(*client.Client) error) error {
	// The machine is the caller's own, so sizes are theirs to choose.
	adjust := func(config *engine.Config) {
		config.Defaults, config.Egress, config.Sources = f.limits.limits(), f.network.egress, f.network.sources
		config.Max.TimeoutSeconds = longestLocalShell.Seconds()
	}
	return f.engine.withOwnEngine(ctx, "shell", adjust, func(own ownEngine) error {
		trusted, err := own.ring.Trusted()
		if err != nil {
			return err
		}
		_, secret, err := own.ledger.CreateToken(ctx, store.Token{Tenant: localTenant})
		if err != nil {
			return err
		}
		routes := http.NewServeMux()
		for _, route := range native.Routes(&api.Service{Engine: own.Engine, Auth: api.NewAuth(own.ledger), Keys: own.ring, Log: slog.New(slog.DiscardHandler)}) {
			routes.Handle(route.Method+" "+route.Pattern, route.Handler)
		}
		pipes := pipeListener{make(chan net.Conn), make(chan struct{})}
		server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
		go server.Serve(pipes) //nolint:errcheck // it ends when it is closed
		defer server.Close()
		c, err := client.New("http://localhost", client.Options{
			Token: secret, Subject: f.server.subject, Keys: trusted, HTTP: &http.Client{Transport: &http.Transport{DialContext: pipes.dial}},
		})
		if err != nil {
			return err
		}
		return use(c)
	})
}

// A pipeListener accepts the connections that its own dial makes.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	select {
	case l.conns <- theirs:
		return ours, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }
