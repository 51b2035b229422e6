// Package mcpstdio is `sealbox mcp`: the MCP door's tools on stdin and stdout,
// with sandboxes that last as long as the client, and a folder of the user's
// that is kept in step with them.
package mcpstdio

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/mcp"
)

// Serve speaks MCP on a pair of streams until the client leaves or ctx ends.
func Serve(ctx context.Context, service mcp.Service, options mcp.Options, in io.Reader, out io.Writer) error {
	service = networked{service, options.Network}
	sessions, err := openSessions(service, options)
	if err != nil {
		return err
	}
	defer sessions.close()
	server, err := mcp.NewServer(ctx, service, options, sessions)
	if err != nil {
		return err
	}
	stdio := newLines(in, out)
	err = server.Run(ctx, &sdk.IOTransport{Reader: stdio, Writer: stdio, MaxLineLength: -1}) // the engine refuses what is too large
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Remote is the Service of a server elsewhere. Its client verifies each result.
// The functions answer a request's tools.
func Remote(c *client.Client, functions client.Functions) mcp.Service {
	return remote{c, new(sync.Map), functions}
}

type remote struct {
	*client.Client
	started *sync.Map // background commands, whose handles know what their receipts must name

	functions client.Functions
}

func (r remote) Run(ctx context.Context, id string, req client.Request) (*client.Result, error) {
	call := client.Call{Sandbox: id}
	if len(req.Tools) > 0 {
		call.Tools = r.functions
	}
	run, err := r.Do(ctx, req, call)
	if err != nil {
		return nil, err
	}
	return run.Result, nil
}

func (r remote) CreateSandbox(ctx context.Context, req client.SandboxRequest) (*client.Sandbox, error) {
	if req.Snapshot == "" {
		req.State = cmp.Or(req.State, client.StateMemory)
	}
	return r.Client.CreateSandbox(ctx, req)
}
