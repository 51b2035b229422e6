package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
)

const maxListed = 100

type createInput struct {
	State       string `json:"state,omitempty" jsonschema:"What it keeps: memory (variables and files; the default) or files (each call is a new process)."`
	TTLSeconds  int64  `json:"ttl_seconds,omitempty" jsonschema:"How long it lives. Usually an hour by default."`
	Environment string `json:"environment,omitempty" jsonschema:"The name of another set of packages, if you were given one."`
}

type sandboxOutput struct {
	SandboxID string `json:"sandbox_id"`
	State     string `json:"state"`
	ExpiresAt string `json:"expires_at"`
}

func describeSandbox(s client.Sandbox) *sandboxOutput {
	return &sandboxOutput{s.ID, string(s.State), s.ExpiresAt.UTC().Format(time.RFC3339)}
}

func (s *sandboxOutput) String() string {
	return fmt.Sprintf("sandbox_id %s (keeps %s, until %s)", s.SandboxID, s.State, s.ExpiresAt)
}

func (t *tools) createSandbox(ctx context.Context, in createInput) (*sdk.CallToolResult, *sandboxOutput, error) {
	sandbox, err := t.service.CreateSandbox(ctx, client.SandboxRequest{
		State:       client.State(in.State),
		TTLSeconds:  in.TTLSeconds,
		Environment: cmp.Or(in.Environment, t.options.Environment),
	})
	if err != nil {
		return nil, nil, err
	}
	out := describeSandbox(*sandbox)
	return textResult("Made " + out.String() + "."), out, nil
}

func (t *tools) listSandboxes(ctx context.Context, _ struct{}) (*sdk.CallToolResult, any, error) {
	var lines []string
	for sandbox, err := range t.service.Sandboxes(ctx) {
		if err != nil {
			return nil, nil, err
		}
		if len(lines) == maxListed {
			lines = append(lines, "[sealbox] More are not listed.")
			break
		}
		lines = append(lines, describeSandbox(sandbox).String())
	}
	return textResult(cmp.Or(strings.Join(lines, "\n"), "There are no sandboxes.")), nil, nil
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
