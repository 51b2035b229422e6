package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/internal/api/mcp"
	"github.com/sealbox-dev/sealbox/internal/mcpstdio"
)

type mcpFlags struct {
	engine    engineFlags
	server    serverFlags
	workspace string
}

func mcpCommand() *cobra.Command {
	var f mcpFlags
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve the Model Context Protocol on stdin and stdout",
		Long: `Serve the Model Context Protocol on stdin and stdout, for an MCP client to start.

The model gets a sandbox that keeps its variables and files until the client leaves.`,
		Example: `  sealbox mcp --workspace ~/analysis
  sealbox mcp --server https://sealbox.example.com --key server.pem`,
		Args: checked(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error { return f.serve(cmd.Context()) },
	}
	f.engine.add(cmd)
	f.server.add(cmd)
	cmd.Flags().StringVar(&f.workspace, "workspace", "", "a `DIR` whose files the code is given, and where its own are saved")
	return cmd
}

func (f *mcpFlags) serve(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that the sandbox is ended when the client has gone
	serve := func(service mcp.Service) error {
		return mcpstdio.Serve(ctx, service, mcp.Options{Version: version(), Environment: f.engine.env, Workspace: f.workspace}, os.Stdin, os.Stdout)
	}
	if f.server.url == "" {
		return f.local(ctx, serve)
	}
	c, err := f.server.client()
	if err == nil {
		err = serve(mcpstdio.Remote(c))
		err = withHint(err, remoteHint(err))
	}
	return err
}
