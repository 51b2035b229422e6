package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
)

const (
	firstLook   = time.Second     // at a background command, so that one that fails at once says so
	stopGrace   = 2 * time.Second // between TERM and KILL
	longestLook = 50              // seconds; clients commonly give up on a tool after a minute
)

// Processes is the part of a Service that runs commands.
type Processes interface {
	// KeepsProcesses reports whether the caller can start any in a sandbox.
	KeepsProcesses(ctx context.Context, sandbox string) (bool, error)
	// RunProcess runs one to its end, within a call's default timeout unless it has its own. If it fails, it kills it.
	RunProcess(ctx context.Context, sandbox string, req client.ProcessRequest, stdout, stderr io.Writer) (*client.Process, error)
	StartProcess(ctx context.Context, sandbox string, req client.ProcessRequest) (id string, _ error)
	Processes(ctx context.Context, sandbox string) ([]client.Process, error)
	AwaitProcess(ctx context.Context, sandbox, id string, wait time.Duration) (*client.Process, error)
	// ReadOutput returns the offset from which to read on.
	ReadOutput(ctx context.Context, sandbox, id string, q client.LogQuery, to io.Writer) (int64, error)
	// StopProcess sends TERM, or with force KILL.
	StopProcess(ctx context.Context, sandbox, id string, force bool) error
}

type commandInput struct {
	Command        string  `json:"command" jsonschema:"A line for bash."`
	SandboxID      string  `json:"sandbox_id,omitempty" jsonschema:"The sandbox to run it in, as an earlier reply named it."`
	Cwd            string  `json:"cwd,omitempty" jsonschema:"The folder to run it in. The working directory by default."`
	Background     bool    `json:"background,omitempty" jsonschema:"Leave it running, as for a server or a long build, and get a process_id."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"Stop it after this long. Usually 30 by default, or an hour in the background."`
	Nonce          string  `json:"nonce,omitempty" jsonschema:"Text to bind into the signed receipt. Leave it out unless you were given one."`
}

func (t *tools) runCommand(ctx context.Context, in commandInput) (reply *sdk.CallToolResult, out *commandOutput, err error) {
	if in.TimeoutSeconds < 0 || in.Command == "" {
		return nil, nil, errors.New("give a command, and no timeout_seconds below 0")
	}
	if in.SandboxID == "" && t.sessions == nil {
		return t.runAsCall(ctx, "", in)
	}
	return t.withCommands(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, *commandOutput, error) {
		keeps, err := t.service.KeepsProcesses(ctx, id)
		if err != nil {
			return nil, nil, err
		} else if !keeps {
			return t.runAsCall(ctx, id, in)
		}
		req := client.ProcessRequest{Command: in.Command, Cwd: in.Cwd, TimeoutSeconds: in.TimeoutSeconds, Nonce: in.Nonce, CloseStdin: true}
		if in.Background {
			process, err := t.service.StartProcess(ctx, id, req)
			if err != nil {
				return nil, nil, err
			}
			return t.look(ctx, id, process, cursor{}, firstLook)
		}
		var stdout, stderr excerpt
		end, err := t.service.RunProcess(ctx, id, req, &stdout, &stderr)
		if err != nil {
			return nil, nil, err
		}
		return describeCommand(id, end, &stdout, &stderr).render(end)
	})
}

// runAsCall runs a command where nothing outlives a call.
func (t *tools) runAsCall(ctx context.Context, id string, in commandInput) (*sdk.CallToolResult, *commandOutput, error) {
	if in.Background {
		return nil, nil, errors.New("background needs the sandbox_id of a sandbox that keeps memory, and a token that allows one: elsewhere nothing outlives a call")
	}
	req := client.Request{
		Language: client.Bash, Code: in.Command, Cwd: in.Cwd, Nonce: in.Nonce, InlineFiles: new(false), Limits: client.Limits{TimeoutSeconds: in.TimeoutSeconds},
	}
	if id == "" {
		req.Environment = t.options.Environment
	}
	res, err := t.service.Run(ctx, id, req)
	if err != nil {
		return nil, nil, err
	}
	reply, out := Outcome{Result: res, Sandbox: id}.render()
	return reply, &commandOutput{executeOutput: *out}, nil
}

// withCommands is inSandbox for a tool after which files may change at any time.
func (t *tools) withCommands(ctx context.Context, id string, tool func(id string) (*sdk.CallToolResult, *commandOutput, error),
) (reply *sdk.CallToolResult, out *commandOutput, err error) {
	if session := t.session(id); session != nil {
		session.ExpectWrites()
	}
	reply, notes, err := t.inSandboxWithNotes(ctx, id, func(id string) (reply *sdk.CallToolResult, err error) {
		reply, out, err = tool(id)
		return reply, err
	})
	if err != nil {
		return nil, nil, err
	}
	out.Notes = append(out.Notes, notes...)
	return reply, out, nil
}

// A cursor has the offsets in stdout and stderr up to which a model has read.
type cursor [2]int64

func parseCursor(text string) (at cursor, _ error) {
	if _, err := fmt.Sscanf(cmp.Or(text, "0,0")+"\n", "%d,%d\n", &at[0], &at[1]); err != nil || min(at[0], at[1]) < 0 {
		return at, errors.New("cursor must be as an earlier reply gave it")
	}
	return at, nil
}

type stopCommandInput struct {
	ProcessID string `json:"process_id"`
	SandboxID string `json:"sandbox_id,omitempty"`
	Cursor    string `json:"cursor,omitempty" jsonschema:"As the last reply gave it, to get only what is new."`
}

type readCommandInput struct {
	stopCommandInput
	WaitSeconds float64 `json:"wait_seconds,omitempty" jsonschema:"First wait up to this long for the command to end, at most 50."`
}

func (t *tools) readCommand(ctx context.Context, in readCommandInput) (*sdk.CallToolResult, *commandOutput, error) {
	from, err := parseCursor(in.Cursor)
	if err != nil {
		return nil, nil, err
	}
	wait := time.Duration(min(max(in.WaitSeconds, 0), longestLook) * float64(time.Second))
	return t.withCommands(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, *commandOutput, error) {
		return t.look(ctx, id, in.ProcessID, from, wait)
	})
}

func (t *tools) stopCommand(ctx context.Context, in stopCommandInput) (*sdk.CallToolResult, *commandOutput, error) {
	from, err := parseCursor(in.Cursor)
	if err != nil {
		return nil, nil, err
	}
	return t.withCommands(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, *commandOutput, error) {
		for _, force := range []bool{false, true} { // one that has ended is sent neither
			err := t.service.StopProcess(ctx, id, in.ProcessID, force)
			if err == nil {
				_, err = t.service.AwaitProcess(ctx, id, in.ProcessID, stopGrace)
			}
			if err != nil {
				return nil, nil, err
			}
		}
		reply, out, err := t.look(ctx, id, in.ProcessID, from, 0)
		if err == nil {
			reply.IsError = out.Status == string(client.StatusRunning) // it was meant to be killed
		}
		return reply, out, err
	})
}

// look describes a background command, with its output from a cursor on.
func (t *tools) look(ctx context.Context, sandbox, id string, at cursor, wait time.Duration) (*sdk.CallToolResult, *commandOutput, error) {
	p, err := t.service.AwaitProcess(ctx, sandbox, id, wait)
	if err != nil {
		return nil, nil, err
	}
	var output [2]excerpt
	var notes []string
	for i, stream := range []string{client.EventStdout, client.EventStderr} {
		query := client.LogQuery{Stream: stream, Offset: at[i]}
		if at[i] < p.Output[stream].Offset {
			query.Offset = client.FirstHeld
		}
		next, err := t.service.ReadOutput(ctx, sandbox, id, query, &output[i])
		if err != nil {
			return nil, nil, err
		}
		if dropped := next - output[i].size - at[i]; dropped > 0 {
			notes = append(notes, fmt.Sprintf("The %d bytes of %s before this are no longer held.", dropped, stream))
		}
		at[i] = next
	}
	out := describeCommand(sandbox, p, &output[0], &output[1])
	out.ProcessID, out.Cursor = id, fmt.Sprintf("%d,%d", at[0], at[1])
	if out.Notes = append(notes, out.Notes...); p.Status == client.StatusRunning {
		out.Notes = append(out.Notes, fmt.Sprintf("It is running. Pass process_id %s and cursor %q to read_command or stop_command.", id, out.Cursor))
	}
	return out.render(p)
}

type listCommandsInput struct {
	SandboxID string `json:"sandbox_id,omitempty"`
}

func (t *tools) listCommands(ctx context.Context, in listCommandsInput) (*sdk.CallToolResult, any, error) {
	return t.inSandbox(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, error) {
		all, err := t.service.Processes(ctx, id)
		var lines []string
		for _, p := range all {
			if p.Status == client.StatusRunning {
				lines = append(lines, fmt.Sprintf("process_id %s: %.120q", p.ID, p.Command))
			}
		}
		return textResult(cmp.Or(cut(strings.Join(lines, "\n"), textBudget), "No command is running.")), err
	})
}
