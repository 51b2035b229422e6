package server

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/native"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/pinned"
)

// The operator's commands reach a server on their own machine through an abstract
// socket. That is no file, so it works on a full or shared disk and leaves nothing
// behind. Each end proves that it can read the home's database key.

// operatorSlots is how many replicas of one home can listen on a machine.
const operatorSlots = 16

// ErrNoServer says that no server of a home answers on this machine.
var ErrNoServer = errors.New("no server of this home is running on this machine")

type operatorSocket struct {
	name   string
	secure *tls.Config
}

func findOperatorSocket(home, keyFile string) (operatorSocket, error) {
	secret, err := keys.ReadDatabaseKey(keyFile)
	if err != nil {
		return operatorSocket{}, err
	}
	if secret == nil {
		return operatorSocket{}, ErrNoServer // a server makes the key as it starts
	}
	// A restored copy has the same key, in another folder.
	if home, err = filepath.EvalSymlinks(home); err != nil {
		return operatorSocket{}, err
	}
	seed, err := hkdf.Key(sha256.New, secret, nil, "sealbox operator 1 "+home, ed25519.SeedSize)
	if err != nil {
		return operatorSocket{}, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	public := key.Public().(ed25519.PublicKey)
	secure, err := pinned.Config(key, public)
	return operatorSocket{fmt.Sprintf("@sealbox-%x", public[:16]), secure}, err
}

func (o operatorSocket) address(slot int) string { return fmt.Sprintf("%s-%d", o.name, slot) }

func (s *Server) serveOperator(service *api.Service) error {
	c := &s.config
	socket, err := findOperatorSocket(c.Home, c.DatabaseKey)
	if err != nil {
		return err
	}
	listener, err := net.Listen("unix", socket.address(0))
	for slot := 1; slot < operatorSlots && errors.Is(err, syscall.EADDRINUSE); slot++ {
		listener, err = net.Listen("unix", socket.address(slot))
	}
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           &observer{newRouter(native.OperatorRoutes(service)), c.ClientTimeout, c.Log, s.metrics, nil},
		ReadHeaderTimeout: c.ClientTimeout, IdleTimeout: c.ClientTimeout, ErrorLog: slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug),
	}
	s.atClose(server.Close)
	go func() { s.fail(server.Serve(tls.NewListener(listener, socket.secure))) }()
	return nil
}

// OperatorClient returns a client whose https requests, whatever their host, go to
// a home's server on this machine, as its operator's. They fail with ErrNoServer if there is none.
func OperatorClient(home, keyFile string) *http.Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		socket, err := findOperatorSocket(home, keyFile)
		if err != nil {
			return nil, err
		}
		dialer, failure := tls.Dialer{NetDialer: &net.Dialer{Timeout: 10 * time.Second}, Config: socket.secure}, ErrNoServer
		for slot := range operatorSlots {
			conn, err := dialer.DialContext(ctx, "unix", socket.address(slot))
			if err == nil {
				return conn, nil
			}
			if !errors.Is(err, syscall.ECONNREFUSED) {
				failure = fmt.Errorf("the server of %s does not answer: %w", home, err)
			}
		}
		return nil, failure
	}
	return &http.Client{Transport: &http.Transport{DialTLSContext: dial, DisableKeepAlives: true}}
}
