// Package mcp offers sandboxes to a model, as tools of the Model Context
// Protocol: over HTTP as a door of the service, and to package mcpstdio.
package mcp

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
)

// The keys of a tool result's _meta.
const (
	MetaReceipt = "dev.sealbox/receipt" // the envelope
	MetaResult  = "dev.sealbox/result"  // the native result, unless it is large
)

// Service is where the tools' work is done, for one owner: an engine in this
// process, or a server elsewhere. Its errors are fit to show to a model.
type Service interface {
	Processes

	// Run runs a request in a sandbox, or in a one-shot if that is empty.
	Run(ctx context.Context, sandbox string, req client.Request) (*client.Result, error)
	Environments(ctx context.Context) ([]client.Environment, error)

	// CreateSandbox keeps variables unless the request, its snapshot or the token says otherwise.
	CreateSandbox(ctx context.Context, req client.SandboxRequest) (*client.Sandbox, error)
	SetTTL(ctx context.Context, id string, ttl time.Duration) (*client.Sandbox, error)
	DeleteSandbox(ctx context.Context, id string) error
	Sandboxes(ctx context.Context) iter.Seq2[client.Sandbox, error]

	Pause(ctx context.Context, id string) (*client.Sandbox, error)
	Fork(ctx context.Context, id string, req client.ForkRequest) ([]client.Sandbox, error)
	CreateSnapshot(ctx context.Context, sandbox string, req client.SnapshotRequest) (*client.Snapshot, error)
	DeleteSnapshot(ctx context.Context, id string) error
	Snapshots(ctx context.Context) iter.Seq2[client.Snapshot, error]

	Files(ctx context.Context, sandbox string) iter.Seq2[client.FileInfo, error]
	PutFile(ctx context.Context, sandbox, name string, content io.Reader) (*client.FileInfo, error)
	GetFile(ctx context.Context, sandbox, name string) (io.ReadCloser, error)
	DeleteFile(ctx context.Context, sandbox, name string) error
}

// Sessions are a lone client's: one for the tools that name no sandbox, and one
// for each conversation that asks for its own.
type Sessions interface {
	// Find returns the session that a tool's sandbox_id means, or nil.
	Find(id string) Session
	// RunInNew begins a session with a call.
	RunInNew(context.Context, client.Request) (Outcome, error)
}

// A Session is a sandbox that lasts as long as its client. The notes that it
// returns are for the model.
type Session interface {
	// Use runs work on the sandbox.
	Use(ctx context.Context, work func(id string) error) (notes []string, err error)
	// Wrote is told of files that work has put there.
	Wrote(ctx context.Context, id string, files ...client.OutputFile)
	// ExpectWrites says that files may change from now on without any result listing them.
	ExpectWrites()
	Run(context.Context, client.Request) (Outcome, error)
	// RunFresh runs a one-shot.
	RunFresh(context.Context, client.Request) (Outcome, error)
}

// Options set up the tools.
type Options struct {
	Version     string         // of sealbox
	Environment string         // empty for the default
	State       client.State   // on stdio, that of the sessions' sandboxes
	Workspace   string         // on stdio, a folder to share with the code
	Network     client.Network // on stdio, the way out of all that it runs

	Functions []client.Tool // on stdio, those that the code may call, and the Service answers
}

// tools are one client's tools.
type tools struct {
	service  Service
	options  Options
	sessions Sessions // nil over HTTP
	// scope returns the context that a tool works in.
	scope func(context.Context) context.Context
}

// session returns the one that a tool's sandbox_id means, or nil.
func (t *tools) session(id string) Session {
	if t.sessions == nil {
		return nil
	}
	return t.sessions.Find(id)
}

// inSandbox runs a tool in the sandbox that it names, or else in the client's default one.
func (t *tools) inSandbox(ctx context.Context, id string, tool func(id string) (*sdk.CallToolResult, error)) (*sdk.CallToolResult, any, error) {
	reply, _, err := t.inSandboxWithNotes(ctx, id, tool)
	return reply, nil, err
}

func (t *tools) inSandboxWithNotes(ctx context.Context, id string, tool func(id string) (*sdk.CallToolResult, error)) (reply *sdk.CallToolResult, notes []string, err error) {
	switch session := t.session(id); {
	case session != nil:
		notes, err = session.Use(ctx, func(used string) (err error) {
			id = used
			reply, err = tool(id)
			return err
		})
	case id == "":
		err = errors.New("sandbox_id is required: create_sandbox makes one")
	default:
		reply, err = tool(id)
	}
	if err != nil {
		return nil, nil, err
	}
	if len(notes) > 0 {
		reply.Content = append(reply.Content, &sdk.TextContent{Text: "[sealbox]\n" + strings.Join(notes, "\n")})
	}
	if t.sessions != nil {
		name(reply, id)
	}
	return reply, notes, nil
}

// name ends a reply with its sandbox. On stdio each does, as a client's conversations share the server.
func name(reply *sdk.CallToolResult, id string) {
	if id != "" {
		reply.Content = append(reply.Content, &sdk.TextContent{Text: "[sealbox] sandbox_id " + id})
	}
}

// NewServer returns the tools of a client that has sessions. Their work ends with ctx.
func NewServer(ctx context.Context, service Service, options Options, sessions Sessions) (*sdk.Server, error) {
	t := &tools{service: service, options: options, sessions: sessions}
	t.scope = func(call context.Context) context.Context {
		scoped, cancel := context.WithCancel(ctx)
		context.AfterFunc(call, cancel)
		return scoped
	}
	// A wrong address or token is for the user to see now, not the model later.
	_, err := t.environment(ctx)
	return t.server(), err
}

func (t *tools) server() *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "sealbox", Version: t.options.Version}, &sdk.ServerOptions{
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	add(t, server, executeTool, "", changes, t.execute)
	add(t, server, "run_command", t.describeRunCommand(), changes, t.runCommand)
	add(t, server, "read_command", readCommandText+t.whichSandbox(), reads, t.readCommand)
	add(t, server, "stop_command", stopCommandText+t.whichSandbox(), changes, t.stopCommand)
	add(t, server, "list_commands", listCommandsText+t.whichSandbox(), reads, t.listCommands)
	add(t, server, "create_sandbox", createText, adds, t.createSandbox)
	add(t, server, "list_sandboxes", listSandboxesText, reads, t.listSandboxes)
	add(t, server, "delete_sandbox", deleteSandboxText, changes, t.deleteSandbox)
	add(t, server, "pause_sandbox", pauseText+t.whichSandbox(), adds, t.pauseSandbox)
	add(t, server, "fork_sandbox", forkText+t.whichSandbox(), adds, t.forkSandbox)
	add(t, server, "create_snapshot", snapshotText+t.whichSandbox(), adds, t.createSnapshot)
	add(t, server, "delete_snapshot", deleteSnapshotText, changes, t.deleteSnapshot)
	add(t, server, "list_files", listFilesText+t.whichSandbox(), reads, t.listFiles)
	add(t, server, "read_file", readFileText+t.whichSandbox(), reads, t.readFile)
	add(t, server, "write_file", writeFileText+t.whichSandbox(), changes, t.writeFile)
	add(t, server, "delete_file", deleteFileText+t.whichSandbox(), changes, t.deleteFile)
	server.AddReceivingMiddleware(t.describing, droppingNulls)
	return server
}

// effect is what a tool does to sandboxes and files.
type effect int

const (
	reads effect = iota
	adds
	changes
)

func add[In, Out any](t *tools, server *sdk.Server, name, description string, does effect,
	handle func(context.Context, In) (*sdk.CallToolResult, Out, error),
) {
	hints := &sdk.ToolAnnotations{ReadOnlyHint: does == reads, DestructiveHint: new(does == changes), OpenWorldHint: new(false)}
	if name == executeTool && len(t.options.Functions) > 0 {
		hints.OpenWorldHint = new(true)
	}
	sdk.AddTool(server, &sdk.Tool{Name: name, Description: description, Annotations: hints},
		func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
			return handle(t.scope(ctx), in)
		})
}

func textResult(text string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}
}
