// Package server is the service's process: it puts the doors in front of an
// engine and a store, and looks after them from start to drain.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/replica"
	"github.com/sealbox-dev/sealbox/internal/store"
)

const (
	maxHeaders  = 64 << 10
	idleTimeout = 5 * time.Minute // longer than clients and proxies keep a connection, so that they close it
	readyWithin = 5 * time.Second
	// lastReplies is how long finished calls get to deliver their results once the drain's time is up.
	lastReplies = 3 * time.Second
)

// A Server is a running service.
type Server struct {
	// URL reaches the server from its own machine.
	URL   string
	Store *store.Store

	config  Config
	engine  *engine.Engine
	node    *replica.Node // nil if there are no other replicas
	metrics *metrics
	tracing *tracing // nil when off
	servers []*http.Server
	budget  *memory.Budget
	lobby   *lobby

	unused  sync.Map // connections that have yet to bring a request
	leaving atomic.Bool
	failed  chan error
	closers []func() error
}

// Start returns a server that is listening, and has run an execution of its
// own. Whatever happens, the configuration's backend is now the server's to close.
func Start(ctx context.Context, config Config) (*Server, error) {
	s := &Server{config: config, metrics: newMetrics(), failed: make(chan error, 3)}
	for _, step := range []func(context.Context) error{s.budgetMemory, s.openStore, s.joinReplicas, s.startTracing, s.startEngine, s.listen, s.enlist, s.selfTest} {
		if err := step(ctx); err != nil {
			_ = s.Close() // the first error is the cause
			return nil, err
		}
	}
	s.pruneReceipts()
	e := &config.Engine
	config.Log.Info("started", "version", config.Version, "backend", e.Backend.Name(), "python", e.Environment.Python, "environment", e.Environment.Digest)
	return s, nil
}

func (s *Server) atClose(f func() error) { s.closers = append(s.closers, f) }

// Close stops at once whatever Drain has not.
func (s *Server) Close() (err error) {
	if s.engine == nil {
		err = s.config.Engine.Backend.Close()
	}
	for _, f := range slices.Backward(s.closers) {
		err = errors.Join(err, f())
	}
	return err
}

func (s *Server) openStore(ctx context.Context) (err error) {
	c := &s.config
	if s.Store, err = c.Database.Open(ctx); err != nil {
		return err
	}
	s.atClose(s.Store.Close)
	if err := Unlock(ctx, s.Store, c.DatabaseKey); err != nil {
		return err
	}
	// The database works without this, and a full disk must not keep anyone from making room.
	if err := s.Store.Upgrade(ctx, func() { c.Log.Info("rewriting the database for this release, once") }); err != nil {
		c.Log.Error("the database was not rewritten, so it may hold sandboxes' env in the clear and does not shrink; the next start tries again", "error", err)
	}
	return nil
}

func (s *Server) startTracing(ctx context.Context) (err error) {
	if s.tracing, err = newTracing(ctx, s.config.OTLPEndpoint, s.config.Log); s.tracing != nil {
		s.atClose(s.tracing.close)
	}
	return err
}

func (s *Server) startEngine(context.Context) (err error) {
	config := s.config.Engine
	config.Store, config.Observe, config.Egress.Memory = s.Store, s.observeCall, s.budget
	if s.engine, err = engine.New(config); err == nil {
		s.atClose(s.engine.Close)
		s.metrics.watch(s.engine)
	}
	return err
}

func (s *Server) observeCall(ctx context.Context, seen engine.Observation) {
	if replica.Forwarded(ctx) {
		return
	}
	s.metrics.execution(&seen)
	visit := api.VisitOf(ctx)
	visit.Execution.Store(&seen)
	if s.tracing != nil {
		s.tracing.call(ctx, &seen)
	}
}

func (s *Server) listen(context.Context) error {
	c := &s.config
	secure, err := newTLS(c, c.Log)
	if err != nil {
		return err
	}
	service := &api.Service{Engine: s.engine, Auth: api.NewAuth(s.Store), Keys: c.Keys, Version: c.Version, Log: c.Log, Previews: c.PreviewDomain}
	if err := s.serveOperator(service); err != nil {
		c.Log.Warn("`sealbox ps` and the like cannot reach this server without a token", "error", err)
	}
	routes := append(Doors(service), s.probes()...)
	if c.MetricsListen == "" {
		routes = append(routes, s.metrics.route())
	} else {
		at, err := s.serve(c.MetricsListen, &http.Server{Handler: newRouter(append(profiles(), s.metrics.route()))})
		if err != nil {
			return err
		}
		c.Log.Info("serving metrics", "url", "http://"+at.String()+"/metrics")
	}

	var handler http.Handler = &observer{withPreviews(service, newRouter(routes)), c.ClientTimeout, c.Log, s.metrics, s.tracing}
	if s.node != nil {
		replica.Answering(s.node, s.engine.Answer)
		go func(local http.Handler) { s.fail(s.node.Serve(s.metered(local))) }(handler)
		handler = s.node.Wrap(handler)
	}
	at, err := s.serve(c.Listen, &http.Server{
		Handler: s.metered(paceUpgrades(discardLateBody(handler, c.ClientTimeout), readerPatience*c.ClientTimeout)), TLSConfig: secure,
		HTTP2: &http.HTTP2Config{MaxReadFrameSize: 64 << 10, MaxReceiveBufferPerStream: unreadBytes, MaxReceiveBufferPerConnection: unreadBodies * unreadBytes},
	})
	if err != nil {
		return err
	}
	scheme, host := "https", at.IP.String()
	if secure == nil {
		scheme = "http"
		if !at.IP.IsLoopback() {
			c.Log.Warn("listening beyond loopback without TLS, so tokens and code travel in the clear", "address", at.String())
		}
	}
	if at.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	s.URL = scheme + "://" + net.JoinHostPort(host, strconv.Itoa(at.Port))
	return nil
}

func (s *Server) serve(address string, server *http.Server) (*net.TCPAddr, error) {
	if address == "" {
		return nil, errors.New("the address to listen on is empty: give one such as 127.0.0.1:8080")
	}
	tcp, err := (&net.ListenConfig{Control: holdLittleUnsent}).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w", address, err)
	}
	listener := listener{tcp.(*net.TCPListener), s.lobby}
	server.ConnContext = withConnection
	server.ReadHeaderTimeout, server.IdleTimeout, server.MaxHeaderBytes = s.config.ClientTimeout, idleTimeout, maxHeaders
	server.ErrorLog = slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug) // such as strangers' failed handshakes
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.unused.Store(conn, nil)
		} else {
			s.unused.Delete(conn)
		}
	}
	server.RegisterOnShutdown(func() { // which would otherwise wait five seconds for them
		for conn := range s.unused.Range {
			conn.(net.Conn).Close()
		}
	})
	s.servers = append(s.servers, server)
	s.atClose(server.Close)
	go func() {
		if server.TLSConfig != nil {
			s.fail(server.ServeTLS(listener, "", ""))
		} else {
			s.fail(server.Serve(listener))
		}
	}()
	return listener.Addr().(*net.TCPAddr), nil
}

func (s *Server) fail(err error) {
	if err != nil && !errors.Is(err, http.ErrServerClosed) {
		s.failed <- err
	}
}

// Failed yields the error of a port that can no longer be served.
func (s *Server) Failed() <-chan error { return s.failed }

func (s *Server) probes() []api.Route {
	passed := func(w http.ResponseWriter, _ *http.Request) {
		api.WriteJSON(w, http.StatusOK, map[string]string{"status": "ok"})
	}
	return []api.Route{
		{Method: http.MethodGet, Pattern: "/healthz", Handler: passed},
		{Method: http.MethodGet, Pattern: "/readyz", Handler: func(w http.ResponseWriter, r *http.Request) {
			if err := s.ready(r.Context()); err != nil {
				api.WriteProblem(w, r, err)
				return
			}
			passed(w, r)
		}},
	}
}

func (s *Server) ready(ctx context.Context) error {
	if s.leaving.Load() {
		return problem.Of(problem.ErrDraining)
	}
	ctx, cancel := context.WithTimeout(ctx, readyWithin)
	defer cancel()
	return s.engine.Ready(ctx)
}

// selfTest stops a server whose boxes cannot work, with the cause. A full disk
// does not: callers can still read their files, and delete them.
func (s *Server) selfTest(ctx context.Context) error {
	err := s.engine.Ready(ctx)
	if errors.Is(err, problem.ErrDiskFull) {
		s.config.Log.Error("the disk is full: calls fail until there is room", "error", err)
		return nil
	}
	if failure, ok := errors.AsType[*problem.Error](err); ok {
		return fmt.Errorf("a test execution failed: %w", cmp.Or[error](failure.Cause, failure))
	}
	return err
}

// CheckPreload warns of modules to preload that the default environment lacks,
// which a zygote passes over in silence. Another environment may have them.
func (s *Server) CheckPreload(ctx context.Context) {
	const code = `import importlib.util, sys
print(*[name for name in sys.argv[1:] if not importlib.util.find_spec(name.partition(".")[0] or "?")], end="")`
	// A package of the same name settles it, and spares a box.
	modules := slices.DeleteFunc(slices.Clone(s.config.Engine.Preload), func(module string) bool {
		return slices.ContainsFunc(s.config.Engine.Environment.Packages, func(p environment.Package) bool { return p.Name == module })
	})
	if len(modules) == 0 {
		return
	}
	result, err := s.engine.Execute(ctx, engine.Call{Principal: engine.Principal{Owner: store.Owner{Tenant: "sealbox"}}, Request: client.Request{Code: code, Args: modules}})
	if err == nil && result.Stdout != "" {
		s.config.Log.Warn("the environment lacks modules that were to be preloaded", "modules", result.Stdout)
	}
}

// pruneReceipts deletes receipts as they pass the retention.
func (s *Server) pruneReceipts() {
	retention, log := s.config.Retention, s.config.Log
	if retention == 0 {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	var pruning sync.WaitGroup
	pruning.Go(func() {
		for ctx.Err() == nil {
			if _, err := s.Store.PruneReceipts(ctx, time.Now().Add(-retention)); err != nil && ctx.Err() == nil {
				log.Warn("old receipts could not be deleted", "error", err)
			}
			select {
			case <-time.After(min(max(retention/10, time.Second), time.Hour)):
			case <-ctx.Done():
			}
		}
	})
	s.atClose(func() error { stop(); pruning.Wait(); return nil })
}

// Drain lets the calls and transfers under way finish, for as long as the
// settings and ctx allow. Until the calls have, the port stays open, so that
// they can be cancelled and new ones get a clear refusal.
func (s *Server) Drain(ctx context.Context) {
	c := &s.config
	s.leaving.Store(true)
	c.Log.Info("draining", "running", s.engine.Stats().Running, "timeout", c.DrainTimeout.String())
	select {
	case <-time.After(c.DrainDelay):
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(ctx, c.DrainTimeout)
	defer cancel()
	if s.engine.Drain(ctx) != nil {
		c.Log.Warn("the drain was cut short, and the calls still running were stopped")
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), lastReplies)
		defer cancel()
	}
	for _, server := range s.servers {
		_ = server.Shutdown(ctx) // Close cuts what is left
	}
}
