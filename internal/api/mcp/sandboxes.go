package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
)

const maxListed = 100

type createInput struct {
	State       string `json:"state,omitempty" jsonschema:"What it keeps: memory (the interpreter and files; the default), variables (variables and files, but each call is a new process) or files."`
	TTLSeconds  int64  `json:"ttl_seconds,omitempty" jsonschema:"How long it lives. Usually an hour by default."`
	Environment string `json:"environment,omitempty" jsonschema:"The name of another set of packages, if you were given one."`
	SnapshotID  string `json:"snapshot_id,omitempty" jsonschema:"Begin with this snapshot's variables and files."`
}

type sandboxOutput struct {
	SandboxID string `json:"sandbox_id"`
	State     string `json:"state"`
	Status    string `json:"status"`
	ExpiresAt string `json:"expires_at"`
}

func describeSandbox(s client.Sandbox) *sandboxOutput {
	return &sandboxOutput{s.ID, string(s.State), s.Status, s.ExpiresAt.UTC().Format(time.RFC3339)}
}

func (s *sandboxOutput) String() string {
	return fmt.Sprintf("sandbox_id %s (keeps %s, %s, until %s)", s.SandboxID, s.State, s.Status, s.ExpiresAt)
}

func (t *tools) createSandbox(ctx context.Context, in createInput) (*sdk.CallToolResult, *sandboxOutput, error) {
	req := client.SandboxRequest{State: client.State(in.State), TTLSeconds: in.TTLSeconds, Environment: in.Environment, Snapshot: in.SnapshotID}
	if req.Snapshot == "" {
		req.State, req.Environment = cmp.Or(req.State, t.options.State), cmp.Or(req.Environment, t.options.Environment)
	}
	sandbox, err := t.service.CreateSandbox(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	out := describeSandbox(*sandbox)
	return textResult("Made " + out.String() + "."), out, nil
}

func (t *tools) listSandboxes(ctx context.Context, _ struct{}) (*sdk.CallToolResult, any, error) {
	sandboxes, err := listed(t.service.Sandboxes(ctx), func(s client.Sandbox) string { return describeSandbox(s).String() })
	if err != nil {
		return nil, nil, err
	}
	snapshots, err := listed(t.service.Snapshots(ctx), describeSnapshot)
	if err != nil {
		return nil, nil, err
	}
	return textResult(cmp.Or(strings.Join(append(sandboxes, snapshots...), "\n"), "There are no sandboxes.")), nil, nil
}

func listed[T any](items iter.Seq2[T, error], describe func(T) string) (lines []string, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		if len(lines) == maxListed {
			return append(lines, "[sealbox] More are not listed."), nil
		}
		lines = append(lines, describe(item))
	}
	return lines, nil
}

type pauseInput struct {
	SandboxID string `json:"sandbox_id,omitempty"`
}

func (t *tools) pauseSandbox(ctx context.Context, in pauseInput) (*sdk.CallToolResult, any, error) {
	return t.inSandbox(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, error) {
		_, err := t.service.Pause(ctx, id)
		return textResult("The sandbox is paused."), err
	})
}

type deleteInput struct {
	SandboxID string `json:"sandbox_id" jsonschema:"The sandbox to end."`
}

func (t *tools) deleteSandbox(ctx context.Context, in deleteInput) (*sdk.CallToolResult, any, error) {
	if in.SandboxID == "" {
		return nil, nil, errors.New("sandbox_id is empty")
	}
	if err := t.service.DeleteSandbox(ctx, in.SandboxID); err != nil {
		return nil, nil, err
	}
	return textResult("The sandbox has ended."), nil, nil
}
