package mcpstdio

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/sealbox-dev/sealbox/client"
)

// usualTimeout is that of a call on a server with default settings, in seconds.
const usualTimeout = 30

func (r remote) KeepsProcesses(ctx context.Context, id string) (bool, error) {
	found, err := r.Sandbox(ctx, id)
	return err == nil && found.State == client.StateMemory, err
}

func (r remote) RunProcess(ctx context.Context, id string, req client.ProcessRequest, stdout, stderr io.Writer) (*client.Process, error) {
	if req.TimeoutSeconds == 0 {
		found, err := r.Sandbox(ctx, id)
		if err != nil {
			return nil, err
		}
		req.TimeoutSeconds = cmp.Or(found.Limits.TimeoutSeconds, usualTimeout)
	}
	result, err := r.Exec(ctx, id, req, client.ExecOptions{Stdout: stdout, Stderr: stderr})
	if err != nil {
		return nil, err
	}
	return &result.Process, nil
}

func (r remote) StartProcess(ctx context.Context, id string, req client.ProcessRequest) (string, error) {
	started, err := r.Start(ctx, id, req)
	if err != nil {
		return "", err
	}
	r.started.Store([2]string{id, started.ID}, started)
	return started.ID, nil
}

func (r remote) process(sandbox, id string) *client.Command {
	if started, ok := r.started.Load([2]string{sandbox, id}); ok {
		return started.(*client.Command)
	}
	return r.Attach(sandbox, id)
}

func (r remote) AwaitProcess(ctx context.Context, sandbox, id string, wait time.Duration) (*client.Process, error) {
	state, err := r.process(sandbox, id).State(ctx, wait)
	if err != nil {
		return nil, err
	}
	return &state.Process, nil
}

func (r remote) ReadOutput(ctx context.Context, sandbox, id string, q client.LogQuery, to io.Writer) (int64, error) {
	return r.process(sandbox, id).Logs(ctx, q, to)
}

func (r remote) StopProcess(ctx context.Context, sandbox, id string, force bool) error {
	if force {
		return r.process(sandbox, id).Kill(ctx)
	}
	return r.process(sandbox, id).Signal(ctx, "TERM")
}
