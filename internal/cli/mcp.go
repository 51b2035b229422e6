package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/mcp"
	"github.com/sealbox-dev/sealbox/internal/mcpstdio"
	"github.com/sealbox-dev/sealbox/internal/mcptools"
)

type mcpFlags struct {
	engine    engineFlags
	server    serverFlags
	network   networkFlags
	workspace string
	state     string
	tools     string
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
		Args: checked(cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if state := client.State(f.state); state != client.StateVariables && state != client.StateMemory {
				return fmt.Errorf("--state must be variables or memory, not %q", state)
			}
			return nil
		})),
		RunE: func(cmd *cobra.Command, _ []string) error { return f.serve(cmd.Context()) },
	}
	f.engine.add(cmd)
	f.server.add(cmd)
	f.network.add(cmd)
	cmd.Flags().StringVar(&f.workspace, "workspace", "", "a `DIR` whose files the code is given, and where its own are saved")
	cmd.Flags().StringVar(&f.tools, "tools", "", "a JSON `FILE` with mcpServers, whose tools the code may call as functions")
	choiceVar(cmd.Flags(), &f.state, "state", "memory", "what a sandbox keeps: `memory`, or variables, with a new process for each call")
	return cmd
}

func (f *mcpFlags) serve(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that the sandboxes are ended when the client has gone
	var functions client.Functions
	if f.tools != "" {
		servers, err := mcptools.Connect(ctx, f.tools, version())
		if err != nil {
			return err
		}
		defer servers.Close()
		functions = servers.Functions
	}
	serve := func(service mcp.Service) error {
		options := mcp.Options{Version: version(), Environment: f.engine.env, State: client.State(f.state), Workspace: f.workspace, Network: f.network.asked()}
		options.Functions = functions.Tools()
		return mcpstdio.Serve(ctx, service, options, os.Stdin, os.Stdout)
	}
	if f.server.url == "" {
		return f.local(ctx, functions, serve)
	}
	c, err := f.server.client()
	if err == nil {
		err = serve(mcpstdio.Remote(c, functions))
		err = withHint(err, remoteHint(err))
	}
	return err
}
