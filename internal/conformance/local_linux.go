package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/sqlite"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Local is an engine of the suite's own, whose ledger is thrown away.
type Local struct {
	engine  *engine.Engine
	ledger  *store.Store
	trusted []receipt.Key
}

// StartLocal keeps its data in dir. It closes config.Backend, even if it fails.
func StartLocal(ctx context.Context, config engine.Config, trusted []receipt.Key, dir string) (*Local, error) {
	ledger, err := sqlite.Open(ctx, filepath.Join(dir, "ledger.db"), sqlite.Options{})
	if err != nil {
		return nil, errors.Join(err, config.Backend.Close())
	}
	// A policy would refuse the guests, and is not one of the walls.
	config.Store, config.BlobDir, config.Policy, config.Pool.Warm = ledger, filepath.Join(dir, "blobs"), nil, -1
	// A slow or busy machine must not leave a check undecided. Those of time set their own.
	config.Defaults.TimeoutSeconds = 300
	started, err := engine.New(config)
	if err != nil {
		return nil, errors.Join(err, ledger.Close(), config.Backend.Close())
	}
	return &Local{started, ledger, trusted}, nil
}

func owner() engine.Principal { return engine.Principal{Owner: store.Owner{Tenant: "conformance"}} }

// Do runs a request, and verifies its result as a client would.
func (l *Local) Do(ctx context.Context, request client.Request, call client.Call) (*client.Execution, error) {
	result, err := l.engine.Execute(ctx, engine.Call{Principal: owner(), Sandbox: call.Sandbox, Request: request})
	if err != nil {
		return nil, err
	}
	saved, err := json.Marshal(result)
	if err != nil {
		return nil, err
	}
	result, signed, err := receipt.OpenResult(saved, l.trusted)
	return &client.Execution{Result: result, Verified: signed, JSON: saved}, err
}

// CreateSandbox makes a kept sandbox.
func (l *Local) CreateSandbox(ctx context.Context, request client.SandboxRequest) (*client.Sandbox, error) {
	made, err := l.engine.CreateSandbox(ctx, owner(), engine.NewSandbox{Request: request})
	return &made.Sandbox, err
}

// DeleteSandbox ends one.
func (l *Local) DeleteSandbox(ctx context.Context, id string) error {
	return l.engine.DeleteSandbox(ctx, owner(), id)
}

// Close destroys every box.
func (l *Local) Close() error { return errors.Join(l.engine.Close(), l.ledger.Close()) }

// Bait gives a target on this host things of the host's to look for: a file and
// a socket in dir, a port on loopback and an abstract socket. Any user may use
// them, so only a wall keeps a guest away. stop closes the listeners.
func (t *Target) Bait(dir string) (stop func(), err error) {
	var listeners []net.Listener
	stop = func() {
		for _, listener := range listeners {
			_ = listener.Close()
		}
	}
	file, socket := filepath.Join(dir, "bait.txt"), filepath.Join(dir, "bait")
	for _, at := range [][2]string{{"tcp", "127.0.0.1:0"}, {"unix", "@" + socket}, {"unix", socket}} {
		listener, err := net.Listen(at[0], at[1])
		if err != nil {
			stop()
			return nil, err
		}
		listeners = append(listeners, listener)
		t.Listeners = append(t.Listeners, [2]string{at[0], listener.Addr().String()})
	}
	t.HostPaths = append(t.HostPaths, file)
	if err := errors.Join(os.WriteFile(file, []byte("the host's"), 0o644), os.Chmod(socket, 0o777), os.Chmod(dir, 0o755)); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}
