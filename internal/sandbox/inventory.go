package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Inventory lists a scope's sandboxes as the store and the disk have them. It loads none, and needs no server.
func Inventory(ctx context.Context, db *store.Store, blobDir string, scope store.Scope) ([]client.Activity, error) {
	records, err := db.UnexpiredSandboxes(ctx, scope, time.Now())
	if err != nil {
		return nil, err
	}
	all := make([]client.Activity, len(records))
	for i, record := range records {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		var spec Spec
		if err := json.Unmarshal(record.Spec, &spec); err != nil {
			return nil, fmt.Errorf("reading sandbox %s: %w", record.ID, err)
		}
		blobs := workspace.Blobs(filepath.Join(blobDir, record.ID))
		names, _ := blobs.Names() // it may have just gone
		all[i] = client.Activity{
			ID: record.ID, Kind: client.KindSandbox, Tenant: record.Owner.Tenant, Subject: record.Owner.Subject,
			State: string(spec.State), Status: describe(record, spec).Status, Metadata: spec.Metadata,
			CPUMS: float64(record.CPU.Microseconds()) / 1000, DiskBytes: blobs.Size(names...),
			CreatedAt: record.CreatedAt, AgeSeconds: time.Since(record.CreatedAt).Truncate(time.Millisecond).Seconds(),
		}
	}
	return all, nil
}
