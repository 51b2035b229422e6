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
	// An empty list that is sent keeps a snapshot's way out from being taken over.
	req.Network = client.Network{Allow: append([]string{}, n.network.Allow...), Secrets: n.network.Secrets}
	return n.Service.CreateSandbox(ctx, req)
}
