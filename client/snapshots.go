package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
)

func snapshotPath(id string) string { return "/snapshots/" + url.PathEscape(id) }

// CreateSnapshot keeps a sandbox's files and variables as they are now, past
// its end. SandboxRequest.Snapshot makes a sandbox from them.
func (c *Client) CreateSnapshot(ctx context.Context, sandbox string, req SnapshotRequest) (*Snapshot, error) {
	return exchange[Snapshot](ctx, c, http.MethodPost, sandboxPath(sandbox)+"/snapshots", req)
}

// Snapshot describes a snapshot.
func (c *Client) Snapshot(ctx context.Context, id string) (*Snapshot, error) {
	return exchange[Snapshot](ctx, c, http.MethodGet, snapshotPath(id), nil)
}

// Snapshots lists the caller's snapshots, fetching pages as they are needed.
func (c *Client) Snapshots(ctx context.Context) iter.Seq2[Snapshot, error] {
	return c.FindSnapshots(ctx, nil)
}

// FindSnapshots lists those whose metadata has all of the given pairs.
func (c *Client) FindSnapshots(ctx context.Context, metadata map[string]string) iter.Seq2[Snapshot, error] {
	return pages(ctx, c, "/snapshots", metadataQuery(metadata), func(p *SnapshotPage) ([]Snapshot, string) { return p.Snapshots, p.NextCursor })
}

// DeleteSnapshot removes a snapshot. Sandboxes that were made from it go on.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, snapshotPath(id))
}
