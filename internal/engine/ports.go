package engine

import (
	"context"
	"errors"
	"net/http"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// connectionBytes is what can wait in the server for a client who does not read: the window, and as much in buffers and headers.
const connectionBytes = 2 * channel.ConnectWindow

// Connect opens a connection to a port on a sandbox's loopback, which lasts until
// ctx ends at the most. It waits for no cell. It resumes a paused sandbox, as a call would.
func (e *Engine) Connect(ctx context.Context, who Principal, id string, port uint16) (*sandbox.Connection, error) {
	s, state, err := e.open(ctx, who, id)
	if err != nil {
		return nil, problem.Explain(err)
	}
	defer s.Done()
	if err := e.CheckPorts(state); err != nil {
		return nil, err
	}
	if err := memory.Of(ctx).Take(ctx, memory.Body, connectionBytes); err != nil {
		return nil, problem.Explain(err)
	}
	s.Narrow(e.Allowed(who))
	connection, err := s.Connect(ctx, port, func(ctx context.Context) error {
		_, err := inTurn(ctx, e, who, id, func(ctx context.Context, s *sandbox.Sandbox, _ client.State) (any, error) {
			return nil, s.Resume(ctx)
		})
		return err
	})
	if why, ok := errors.AsType[box.UnreachableError](err); ok {
		return nil, Unreachable(port, why.Error())
	}
	return connection, problem.Wrap(err)
}

// Unreachable returns the error for a port that gave no reply.
func Unreachable(port uint16, why string) error {
	return problem.New(http.StatusBadGateway, client.CodePortUnreachable, nil, "the sandbox's port %d cannot be reached: %s", port, why)
}

// CheckPorts says why a sandbox that keeps this state has no ports, if it has none.
func (e *Engine) CheckPorts(state client.State) error {
	switch {
	case state != client.StateMemory:
		return problem.Invalid("ports need a sandbox in the state memory, and this one's state is %s", state)
	case e.config.Backend.Shape().NoNetwork:
		return problem.Invalid("ports need a network namespace for each sandbox, which a Pod with one sandbox cannot make: set sandboxesPerPod above 1")
	}
	return nil
}

// Find is Peek for a door whose credential names no owner. The door must prove its caller before it tells anything.
func (e *Engine) Find(ctx context.Context, id string) (sandbox.Info, error) {
	record, err := e.sandboxes.Stored(ctx, id)
	if err != nil {
		return sandbox.Info{}, problem.Explain(err)
	}
	return e.Peek(ctx, Principal{Owner: record.Owner}, id)
}
