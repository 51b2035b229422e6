package mcpstdio

import (
	"context"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/mcp"
)

// networked gives every one-shot and new sandbox of a service one way out.
type networked struct {
	mcp.Service
	network client.Network
}

func (n networked) Run(ctx context.Context, sandbox string, req client.Request) (*client.Result, error) {
	if sandbox == "" {
		req.Network = n.network
	}
	return n.Service.Run(ctx, sandbox, req)
}

func (n networked) CreateSandbox(ctx context.Context, req client.SandboxRequest) (*client.Sandbox, error) {
	if req.Network = n.network; req.Snapshot != "" && n.network.Allow == nil {
		req.Network.Allow = []string{} // or it would have the snapshot's
	}
	return n.Service.CreateSandbox(ctx, req)
}
