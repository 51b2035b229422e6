package cli

import (
	"context"
	"errors"
	"io"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
)

func (f *runFlags) local(ctx context.Context, req client.Request, to outputs) (*client.Execution, error) {
	h, err := home.Open()
	if err != nil {
		return nil, err
	}
	config, _, err := f.engine.config(ctx, h)
	if err != nil {
		return nil, err
	}
	// The machine is the caller's own, so sizes are theirs to choose.
	config.Defaults, config.Egress, config.Sources = req.Limits, f.network.egress, f.network.sources
	config.Defaults.TimeoutSeconds = 0
	if size := inputSize(&req); size > inlineLimit {
		config.Bounds.InlineBytes = size
	}
	e, err := engine.New(config)
	if err != nil {
		return nil, errors.Join(err, config.Backend.Close())
	}
	defer e.Close()

	req.Environment, req.InlineFiles = f.engine.env, &f.json
	call := engine.Call{Principal: engine.Principal{Owner: store.Owner{Tenant: localTenant, Subject: f.server.subject}}, Request: req}
	if to.folder != nil {
		call.SaveFile = func(path string, _ bool) (io.WriteCloser, error) { return to.folder.stage(path) }
	}
	if !f.json {
		call.Events = func(event engine.Event) {
			switch event.Type {
			case client.EventStdout:
				_, _ = to.stdout.Write(event.Data) // a stream keeps its own error
			case client.EventStderr:
				_, _ = to.stderr.Write(event.Data)
			}
		}
	}
	res, err := e.Execute(ctx, call)
	if failure, ok := errors.AsType[*problem.Error](err); ok && failure.Problem.Code == client.CodeUnavailable && failure.Cause != nil {
		err = failure.Cause // the caller is the operator too
	}
	return &client.Execution{Result: res}, err
}

const inlineLimit = 100 * mib

func inputSize(req *client.Request) int64 {
	size := len(req.StdinBase64)
	for _, file := range req.Files {
		size += len(file.ContentBase64)
	}
	return int64(size)
}
