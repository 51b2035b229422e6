package mcp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
)

type commandOutput struct {
	executeOutput
	ProcessID string `json:"process_id,omitempty" jsonschema:"Of a background command, whose status may be running."`
	Cursor    string `json:"cursor,omitempty" jsonschema:"Where this output ends."`
}

func describeCommand(sandbox string, p *client.Process, stdout, stderr *excerpt) *commandOutput {
	share := func(other *excerpt) int { return textBudget - int(min(other.size, textBudget/2)) }
	out := executeOutput{Status: string(p.Status), ExitCode: p.ExitCode, SandboxID: sandbox, Stdout: stdout.text(share(stderr)), Stderr: stderr.text(share(stdout))}
	switch {
	case p.Status == client.StatusExited && p.ExitCode != nil:
		out.Notes = []string{fmt.Sprintf("The command exited with code %d.", *p.ExitCode)}
	case p.Status == client.StatusTimeout:
		out.Notes = []string{"Timeout: the command was stopped at its limit of " + p.LimitHit + "."}
	case p.Status != client.StatusRunning:
		out.Notes = []string{fmt.Sprintf("The command ended as %s (%s).", p.Status, cmp.Or(p.LimitHit, p.Reason, fmt.Sprint("signal ", p.Signal)))}
	}
	out.Notes = append(out.Notes, door.ProcessNotes(p)...)
	return &commandOutput{executeOutput: out}
}

func (o *commandOutput) render(p *client.Process) (*sdk.CallToolResult, *commandOutput, error) {
	reply := textResult(o.text())
	if p.Receipt != nil {
		reply.IsError = door.ExitCode(&client.Result{Status: p.Status, ExitCode: p.ExitCode, Signal: p.Signal}) != 0
		reply.Meta = sdk.Meta{MetaReceipt: p.Receipt}
	}
	return reply, o, nil
}

// An excerpt keeps the two ends of a stream of any length.
type excerpt struct {
	head, tail []byte
	size       int64
}

func (e *excerpt) Write(p []byte) (int, error) {
	n := min(len(p), textBudget-len(e.head))
	e.head, e.tail, e.size = append(e.head, p[:n]...), append(e.tail, p[n:]...), e.size+int64(len(p))
	e.tail = slices.Delete(e.tail, 0, max(len(e.tail)-textBudget, 0))
	return len(p), nil
}

// text has at most room bytes of the stream, and says what is missing.
func (e *excerpt) text(room int) string {
	kept := string(e.head) + string(e.tail)
	if e.size > int64(room) {
		half := room / 2
		kept = fmt.Sprintf("%s\n[sealbox cut %d of %d bytes here]\n%s", kept[:half], e.size-int64(2*half), e.size, kept[len(kept)-half:])
	}
	return strings.ToValidUTF8(kept, "\ufffd")
}
