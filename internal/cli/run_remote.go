package cli

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

// How long a server has, after Ctrl-C, to answer with the cancelled call's result.
const cancelGrace = 5 * time.Second

func (f *runFlags) remote(ctx context.Context, req client.Request, to outputs) (*client.Execution, error) {
	c, err := f.server.client()
	if err != nil {
		return nil, err
	}
	req.Environment = f.engine.env

	connection, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	queued := context.AfterFunc(ctx, hangUp)
	started := func(id string) {
		if queued() {
			context.AfterFunc(ctx, func() {
				time.AfterFunc(cancelGrace, hangUp)
				_ = c.Cancel(connection, id) // hanging up cancels it too
			})
		}
	}
	run, err := c.Do(connection, req, client.Call{Sandbox: f.sandbox, Started: started, Stdout: to.stdout, Stderr: to.stderr})
	return run, withHint(err, remoteHint(err))
}

func remoteHint(err error) string {
	if p, ok := errors.AsType[*client.Problem](err); ok && p.Code == client.CodeUnauthenticated {
		return "set SEALBOX_TOKEN to the output of `sealbox token create --tenant NAME` on the server"
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return "check that `sealbox serve` is running at that address"
	}
	if errors.Is(err, receipt.ErrUntrustedKey) {
		return "pass --key FILE, with the output of `sealbox key public --all` on the server"
	}
	return ""
}
