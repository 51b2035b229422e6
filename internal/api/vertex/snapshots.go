package vertex

import (
	"cmp"
	"path"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

type snapshot struct {
	Type        string    `json:"@type,omitempty"`
	Name        string    `json:"name"`
	DisplayName string    `json:"displayName,omitempty"`
	Owner       string    `json:"owner,omitempty"`
	Source      string    `json:"sourceSandboxEnvironment"`
	Size        int64     `json:"sizeBytes,string"`
	CreateTime  time.Time `json:"createTime"`
	UpdateTime  time.Time `json:"updateTime"`
	Afterwards  string    `json:"postSnapshotAction,omitempty"` // input only
	expiration
}

func describeSnapshot(s sandbox.SnapshotInfo) snapshot {
	return snapshot{
		Name:        s.Labels[labelEngine] + "/sandboxEnvironmentSnapshots/" + digits(s.ID),
		DisplayName: s.Labels[labelDisplayName], Owner: s.Labels[labelOwner], Source: s.Labels[labelSource], Size: s.Size,
		CreateTime: s.CreatedAt.UTC(), UpdateTime: s.CreatedAt.UTC(), expiration: expiration{ExpireTime: s.ExpiresAt.UTC()},
	}
}

func (r *request) createSnapshot(of sandbox.Info) (any, error) {
	var asked snapshot
	body, err := r.fields()
	if err = cmp.Or(err, body.decode(&asked)); err != nil {
		return nil, err
	}
	switch asked.Afterwards {
	case "", "POST_SNAPSHOT_ACTION_UNSPECIFIED", "RUNNING", "PAUSE":
	default:
		return nil, door.Invalidf("the postSnapshotAction %.80q is not supported: use RUNNING or PAUSE", asked.Afterwards)
	}
	wanted := engine.NewSnapshot{Labels: map[string]string{
		labelEngine: of.Labels[labelEngine], labelMachine: of.Labels[labelMachine], labelSource: describe(of).Name,
		labelDisplayName: asked.DisplayName, labelOwner: asked.Owner, labelLanguage: of.Labels[labelLanguage],
	}}
	if wanted.Request.TTLSeconds, err = asked.life(r.service.Engine.Settings().Bounds.MaxTTL); err != nil {
		return nil, err
	}
	made, err := r.service.Engine.CreateSnapshot(r.Context(), r.caller.Principal, of.ID, wanted)
	if err == nil && asked.Afterwards == "PAUSE" {
		_, err = r.service.Engine.Pause(r.Context(), r.caller.Principal, of.ID, false)
	}
	if err != nil {
		return nil, err
	}
	described := describeSnapshot(made)
	described.Type = typePrefix + "SandboxEnvironmentSnapshot"
	return r.done(described.Name, described)
}

// snapshotFor returns the one that a new sandbox names. It may be another engine's.
func (r *request) snapshotFor(asked sandboxEnvironment) (sandbox.SnapshotInfo, error) {
	found, err := r.service.Engine.Snapshot(r.Context(), r.caller.Principal, storeID(path.Base(asked.Snapshot)))
	if err == nil && (found.Labels[labelEngine] == "" || found.Labels[labelOwner] != asked.Owner) {
		err = api.Problemf(client.CodeNotFound, "the owner %.80q has no such snapshot", asked.Owner)
	}
	return found, err
}

func (r *request) snapshot() (sandbox.SnapshotInfo, error) {
	found, err := r.service.Engine.Snapshot(r.Context(), r.caller.Principal, storeID(r.PathValue("snapshot")))
	if err == nil && !r.inEngine(found.Labels) {
		err = api.Problemf(client.CodeNotFound, "the engine has no such snapshot")
	}
	return found, err
}

func (r *request) getSnapshot() (any, error) {
	found, err := r.snapshot()
	if err != nil {
		return nil, err
	}
	return describeSnapshot(found), nil
}

func (r *request) listSnapshots() (any, error) {
	query, err := r.children()
	if err != nil {
		return nil, err
	}
	found, next, err := r.service.Engine.Snapshots(r.Context(), r.caller.Principal, query)
	described := make([]snapshot, len(found))
	for i, s := range found {
		described[i] = describeSnapshot(s)
	}
	return struct {
		Snapshots []snapshot `json:"sandboxEnvironmentSnapshots"`
		Next      string     `json:"nextPageToken,omitempty"`
	}{described, next}, err
}

func (r *request) deleteSnapshot() (any, error) {
	found, err := r.snapshot()
	if err == nil {
		err = r.service.Engine.DeleteSnapshot(r.Context(), r.caller.Principal, found.ID)
	}
	if err != nil {
		return nil, err
	}
	return r.deleted(describeSnapshot(found).Name)
}
