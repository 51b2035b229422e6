package cli

import (
	"context"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/mcp"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/store"
)

func (f *mcpFlags) local(ctx context.Context, functions client.Functions, serve func(mcp.Service) error) error {
	return f.engine.withOwnEngine(ctx, "mcp", func(config *engine.Config) { config.Egress, config.Sources = f.network.egress, f.network.sources }, func(own ownEngine) error {
		return serve(mcp.Local(own.Engine, engine.Principal{Owner: store.Owner{Tenant: localTenant, Subject: f.server.subject}}, functions))
	})
}
