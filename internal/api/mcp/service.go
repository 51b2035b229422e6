package mcp

import (
	"cmp"
	"context"
	"io"
	"iter"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Local is the Service of an engine that belongs to the user, who may see the whole cause of a failure.
// The functions answer a request's tools.
func Local(e *engine.Engine, owner engine.Principal, functions client.Functions) Service {
	return &local{
		functions: functions,
		engine:    e,
		caller:    func(context.Context) api.Caller { return api.Caller{Principal: owner} },
		explain:   func(_ context.Context, err error) error { return err },
	}
}

type local struct {
	engine  *engine.Engine
	caller  func(context.Context) api.Caller
	explain func(context.Context, error) error // returns what the caller may know of an error

	functions client.Functions
}

func (l *local) owner(ctx context.Context) engine.Principal { return l.caller(ctx).Principal }

func (l *local) shown(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return l.explain(ctx, err)
}

func (l *local) Run(ctx context.Context, id string, req client.Request) (*client.Result, error) {
	call := engine.Call{Principal: l.owner(ctx), Request: req}
	if id != "" {
		found, err := l.engine.Sandbox(ctx, call.Principal, id)
		if err != nil {
			return nil, l.explain(ctx, err)
		}
		call = door.NewCall(l.caller(ctx), found, req)
	}
	execute := l.engine.Execute
	if len(req.Tools) > 0 {
		execute = l.executeWithFunctions
	}
	res, err := execute(ctx, call)
	return res, l.shown(ctx, err)
}

func (l *local) Environments(ctx context.Context) ([]client.Environment, error) {
	all, err := l.engine.Environments(ctx)
	return all, l.shown(ctx, err)
}

func (l *local) CreateSandbox(ctx context.Context, req client.SandboxRequest) (*client.Sandbox, error) {
	caller := l.caller(ctx)
	if req.Snapshot == "" {
		req.State = cmp.Or(req.State, caller.Keeps, client.StateMemory)
	}
	made, err := l.engine.CreateSandbox(ctx, caller.Principal, engine.NewSandbox{Request: req})
	return &made.Sandbox, l.shown(ctx, err)
}

func (l *local) SetTTL(ctx context.Context, id string, ttl time.Duration) (*client.Sandbox, error) {
	updated, err := l.engine.UpdateSandbox(ctx, l.owner(ctx), id, engine.SandboxUpdate{TTLSeconds: new(int64(ttl / time.Second))})
	return &updated.Sandbox, l.shown(ctx, err)
}

func (l *local) DeleteSandbox(ctx context.Context, id string) error {
	return l.shown(ctx, l.engine.DeleteSandbox(ctx, l.owner(ctx), id))
}

func (l *local) Sandboxes(ctx context.Context) iter.Seq2[client.Sandbox, error] {
	return all(func(page engine.Page) ([]sandbox.Info, string, error) {
		found, next, err := l.engine.Sandboxes(ctx, l.owner(ctx), engine.SandboxQuery{Page: page})
		return found, next, l.shown(ctx, err)
	}, func(s sandbox.Info) client.Sandbox { return s.Sandbox })
}

func (l *local) Pause(ctx context.Context, id string) (*client.Sandbox, error) {
	paused, err := l.engine.Pause(ctx, l.owner(ctx), id, false)
	return &paused.Sandbox, l.shown(ctx, err)
}

func (l *local) Fork(ctx context.Context, id string, req client.ForkRequest) (forks []client.Sandbox, _ error) {
	made, err := l.engine.Fork(ctx, l.owner(ctx), id, engine.NewForks{Request: req})
	for _, fork := range made {
		forks = append(forks, fork.Sandbox)
	}
	return forks, l.shown(ctx, err)
}

func (l *local) CreateSnapshot(ctx context.Context, id string, req client.SnapshotRequest) (*client.Snapshot, error) {
	made, err := l.engine.CreateSnapshot(ctx, l.owner(ctx), id, engine.NewSnapshot{Request: req})
	return &made.Snapshot, l.shown(ctx, err)
}

func (l *local) DeleteSnapshot(ctx context.Context, id string) error {
	return l.shown(ctx, l.engine.DeleteSnapshot(ctx, l.owner(ctx), id))
}

func (l *local) Snapshots(ctx context.Context) iter.Seq2[client.Snapshot, error] {
	return all(func(page engine.Page) ([]sandbox.SnapshotInfo, string, error) {
		found, next, err := l.engine.Snapshots(ctx, l.owner(ctx), engine.SandboxQuery{Page: page})
		return found, next, l.shown(ctx, err)
	}, func(s sandbox.SnapshotInfo) client.Snapshot { return s.Snapshot })
}

func (l *local) Files(ctx context.Context, id string) iter.Seq2[client.FileInfo, error] {
	return all(func(page engine.Page) ([]workspace.Entry, string, error) {
		found, next, err := l.engine.Files(ctx, l.owner(ctx), id, sandbox.FileQuery{}, page)
		return found, next, l.shown(ctx, err)
	}, door.FileInfo)
}

// all yields the items of every page.
func all[In, Out any](list func(engine.Page) ([]In, string, error), convert func(In) Out) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		for page := (engine.Page{}); ; {
			items, next, err := list(page)
			if err != nil {
				yield(*new(Out), err)
				return
			}
			for _, item := range items {
				if !yield(convert(item), nil) {
					return
				}
			}
			if page.Cursor = next; next == "" {
				return
			}
		}
	}
}

func (l *local) PutFile(ctx context.Context, id, name string, content io.Reader) (*client.FileInfo, error) {
	file, err := l.engine.PutFile(ctx, l.owner(ctx), id, sandbox.Upload{Path: name, Content: content})
	return new(door.FileInfo(file)), l.shown(ctx, err)
}

func (l *local) GetFile(ctx context.Context, id, name string) (io.ReadCloser, error) {
	content, _, err := l.engine.OpenFile(ctx, l.owner(ctx), id, name)
	return content, l.shown(ctx, err)
}

func (l *local) DeleteFile(ctx context.Context, id, name string) error {
	return l.shown(ctx, l.engine.RemoveFile(ctx, l.owner(ctx), id, name))
}
