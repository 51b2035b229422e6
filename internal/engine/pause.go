package engine

import (
	"context"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// Pause saves a sandbox and freezes it, once its running call has ended. With
// filesOnly it ends the processes instead, and drops the variables.
func (e *Engine) Pause(ctx context.Context, who Principal, id string, filesOnly bool) (sandbox.Info, error) {
	return inTurn(ctx, e, who, id, func(ctx context.Context, s *sandbox.Sandbox, _ client.State) (sandbox.Info, error) {
		if err := s.Pause(ctx, filesOnly); err != nil {
			return sandbox.Info{}, err
		}
		return s.Info()
	})
}

// Resume ends a pause, if there is one. So does a call.
func (e *Engine) Resume(ctx context.Context, who Principal, id string) (sandbox.Info, error) {
	// One that is running need not wait for its call.
	if info, err := e.Sandbox(ctx, who, id); err != nil || info.Status == client.Running {
		return info, err
	}
	return inTurn(ctx, e, who, id, func(ctx context.Context, s *sandbox.Sandbox, _ client.State) (sandbox.Info, error) {
		if err := s.Resume(ctx); err != nil {
			return sandbox.Info{}, err
		}
		return s.Info()
	})
}

// inTurn queues work on a sandbox as a call is queued, since saving variables runs the guest.
func inTurn[T any](ctx context.Context, e *Engine, who Principal, id string, work func(context.Context, *sandbox.Sandbox, client.State) (T, error)) (value T, err error) {
	s, state, err := e.open(ctx, who, id)
	if err != nil {
		return value, problem.Explain(err)
	}
	defer s.Done()
	x := e.newExecution(&Call{Principal: who})
	x.sandbox = s
	err = x.queued(ctx, nil, func(ctx context.Context) (err error) {
		value, err = work(ctx, s, state)
		return err
	})
	return value, problem.Wrap(err)
}
