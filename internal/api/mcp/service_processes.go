package mcp

import (
	"cmp"
	"context"
	"io"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

func (l *local) KeepsProcesses(ctx context.Context, id string) (bool, error) {
	owner := l.owner(ctx)
	found, err := l.engine.Sandbox(ctx, owner, id)
	return found.State == client.StateMemory && cmp.Or(owner.Keeps, client.StateMemory) == client.StateMemory, l.shown(ctx, err)
}

func (l *local) RunProcess(ctx context.Context, id string, req client.ProcessRequest, stdout, stderr io.Writer) (*client.Process, error) {
	owner := l.owner(ctx)
	found, err := l.engine.Sandbox(ctx, owner, id)
	if err != nil {
		return nil, l.explain(ctx, err)
	}
	req.Followed = true
	req.TimeoutSeconds = cmp.Or(req.TimeoutSeconds, found.Limits.TimeoutSeconds, l.engine.Settings().Defaults.TimeoutSeconds)
	p, err := l.engine.Start(ctx, owner, id, req, nil)
	if err != nil {
		return nil, l.explain(ctx, err)
	}
	to := map[string]io.Writer{client.EventStdout: stdout, client.EventStderr: stderr}
	end, err := l.engine.Follow(ctx, p, 0, func() {}, func(stream string, data []byte) { _, _ = to[stream].Write(data) })
	if err != nil {
		_ = l.engine.Tell(context.WithoutCancel(ctx), owner, id, p, sandbox.Order{Signal: syscall.SIGKILL}) // or else it times out
	}
	return &end, l.shown(ctx, err)
}

func (l *local) StartProcess(ctx context.Context, id string, req client.ProcessRequest) (string, error) {
	p, err := l.engine.Start(ctx, l.owner(ctx), id, req, nil)
	if err != nil {
		return "", l.explain(ctx, err)
	}
	return p.ID, nil
}

func (l *local) Processes(ctx context.Context, id string) ([]client.Process, error) {
	all, err := l.engine.Processes(ctx, l.owner(ctx), id)
	list := make([]client.Process, len(all))
	for i := 0; err == nil && i < len(all); i++ {
		list[i], err = all[i].Info(ctx)
	}
	return list, l.shown(ctx, err)
}

func (l *local) withProcess(ctx context.Context, id, process string, use func(*sandbox.Process) error) error {
	p, err := l.engine.Process(ctx, l.owner(ctx), id, process)
	if err == nil {
		err = use(p)
	}
	return l.shown(ctx, err)
}

func (l *local) AwaitProcess(ctx context.Context, id, process string, wait time.Duration) (*client.Process, error) {
	var info client.Process
	err := l.withProcess(ctx, id, process, func(p *sandbox.Process) (err error) {
		patience, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		p.Wait(patience)
		info, err = p.Info(ctx)
		return err
	})
	return &info, err
}

func (l *local) ReadOutput(ctx context.Context, id, process string, q client.LogQuery, to io.Writer) (next int64, err error) {
	if q.Offset == client.FirstHeld {
		q.Offset = sandbox.FromFirstHeld
	}
	err = l.withProcess(ctx, id, process, func(p *sandbox.Process) error {
		output, err := l.engine.Output(ctx, p, sandbox.OutputQuery(q))
		if err != nil {
			return err
		}
		defer output.Close()
		n, err := io.Copy(to, output)
		next = output.Offset + n
		return err
	})
	return next, err
}

func (l *local) StopProcess(ctx context.Context, id, process string, force bool) error {
	order := sandbox.Order{Signal: syscall.SIGTERM}
	if force {
		order.Signal = syscall.SIGKILL
	}
	return l.withProcess(ctx, id, process, func(p *sandbox.Process) error { return l.engine.Tell(ctx, l.owner(ctx), id, p, order) })
}
