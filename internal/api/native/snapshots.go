package native

import (
	"cmp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

func forkSandbox(x *exchange, request *client.ForkRequest) (client.ForkList, error) {
	if err := cmp.Or(x.notZero("count", int64(request.Count)), x.notZero("ttl_seconds", request.TTLSeconds)); err != nil {
		return client.ForkList{}, err
	}
	forks, err := x.Engine.Fork(x.r.Context(), x.Principal, x.id(), engine.NewForks{Request: *request, IdempotencyKey: x.key})
	return client.ForkList{Sandboxes: described(forks)}, err
}

func createSnapshot(x *exchange, request *client.SnapshotRequest) (client.Snapshot, error) {
	if err := x.notZero("ttl_seconds", request.TTLSeconds); err != nil {
		return client.Snapshot{}, err
	}
	made, err := x.Engine.CreateSnapshot(x.r.Context(), x.Principal, x.id(), engine.NewSnapshot{Request: *request, IdempotencyKey: x.key})
	if err == nil {
		x.w.Header().Set("Location", prefix+"/snapshots/"+made.ID)
	}
	return made.Snapshot, err
}

func listSnapshots(x *exchange, _ *nothing) (client.SnapshotPage, error) {
	query, err := x.selection()
	if err != nil {
		return client.SnapshotPage{}, err
	}
	found, next, err := x.Engine.Snapshots(x.r.Context(), x.Principal, query)
	page := client.SnapshotPage{Snapshots: make([]client.Snapshot, len(found)), NextCursor: next}
	for i, info := range found {
		page.Snapshots[i] = info.Snapshot
	}
	return page, err
}

func getSnapshot(x *exchange, _ *nothing) (client.Snapshot, error) {
	owner, err := x.Engine.SnapshotOwner(x.r.Context(), x.scope, x.id())
	if err != nil {
		return client.Snapshot{}, err
	}
	found, err := x.Engine.Snapshot(x.r.Context(), owner, x.id())
	return found.Snapshot, err
}

func deleteSnapshot(x *exchange, _ *nothing) (nothing, error) {
	owner, err := x.Engine.SnapshotOwner(x.r.Context(), x.scope, x.id())
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, x.Engine.DeleteSnapshot(x.r.Context(), owner, x.id())
}
