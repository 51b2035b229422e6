package mcp

import (
	"context"
	"errors"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
)

type forkInput struct {
	SandboxID  string `json:"sandbox_id,omitempty"`
	TTLSeconds int64  `json:"ttl_seconds,omitempty" jsonschema:"How long the copy lives. Usually an hour by default."`
}

func (t *tools) forkSandbox(ctx context.Context, in forkInput) (*sdk.CallToolResult, any, error) {
	return t.inSandbox(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, error) {
		forks, err := t.service.Fork(ctx, id, client.ForkRequest{Count: 1, TTLSeconds: in.TTLSeconds})
		if err != nil {
			return nil, err
		}
		if len(forks) != 1 {
			return nil, fmt.Errorf("the server made %d copies", len(forks))
		}
		out := describeSandbox(forks[0])
		reply := textResult("The copy is " + out.String() + ".")
		reply.StructuredContent = out
		return reply, nil
	})
}

type snapshotInput struct {
	SandboxID  string `json:"sandbox_id,omitempty"`
	TTLSeconds int64  `json:"ttl_seconds,omitempty" jsonschema:"How long to keep the snapshot. By default, until it is deleted."`
}

func describeSnapshot(s client.Snapshot) string {
	until := "it is deleted"
	if !s.ExpiresAt.IsZero() {
		until = s.ExpiresAt.UTC().Format(time.RFC3339)
	}
	return fmt.Sprintf("snapshot_id %s (of sandbox %s at %s, kept until %s)", s.ID, s.Sandbox, s.CreatedAt.UTC().Format(time.RFC3339), until)
}

func (t *tools) createSnapshot(ctx context.Context, in snapshotInput) (*sdk.CallToolResult, any, error) {
	return t.inSandbox(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, error) {
		made, err := t.service.CreateSnapshot(ctx, id, client.SnapshotRequest{TTLSeconds: in.TTLSeconds})
		if err != nil {
			return nil, err
		}
		reply := textResult("Made " + describeSnapshot(*made) + ".")
		reply.StructuredContent = map[string]string{"snapshot_id": made.ID}
		return reply, nil
	})
}

type deleteSnapshotInput struct {
	SnapshotID string `json:"snapshot_id"`
}

func (t *tools) deleteSnapshot(ctx context.Context, in deleteSnapshotInput) (*sdk.CallToolResult, any, error) {
	if in.SnapshotID == "" {
		return nil, nil, errors.New("snapshot_id is empty")
	}
	if err := t.service.DeleteSnapshot(ctx, in.SnapshotID); err != nil {
		return nil, nil, err
	}
	return textResult("The snapshot is deleted."), nil, nil
}
