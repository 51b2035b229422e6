package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file takes snapshots, and makes sandboxes from them. A fork is a sandbox
// made from a snapshot that is never listed. Its manifest and its blobs are the
// snapshot's until it changes them, so only the snapshot costs anything.

// takingTime is how long a snapshot that a crash cut short stays on the disk.
const takingTime = time.Hour

// A Snapshot's exported fields are stored by their JSON names.
type Snapshot struct {
	Spec
	Sandbox string            `json:"sandbox"`
	Parent  string            `json:"parent,omitempty"`
	Lost    bool              `json:"lost,omitempty"` // no result had yet told of the sandbox's last loss
	Digests workspace.Digests `json:"digests"`
	Saved   string            `json:"saved,omitempty"`
	Usage   workspace.Usage   `json:"usage"` // with the variables

	record store.Snapshot
}

// SnapshotInfo describes a snapshot.
type SnapshotInfo struct {
	client.Snapshot
	Labels map[string]string `json:"-"` // must not be changed
}

// Info describes the snapshot.
func (p *Snapshot) Info() SnapshotInfo {
	return SnapshotInfo{client.Snapshot{
		ID: p.record.ID, Sandbox: p.Sandbox, Parent: p.Parent, State: p.State, Environment: p.Environment, Subject: p.record.Owner.Subject,
		Size: p.Usage.Bytes, CreatedAt: p.record.CreatedAt, ExpiresAt: p.record.ExpiresAt, Metadata: p.Metadata,
	}, p.Labels}
}

// Capture stores the sandbox as it is now, but for its way out, and leaves it as it was. The snapshot is
// for List or Fork, and is soon collected otherwise. The caller holds the turn.
func (s *Sandbox) Capture(ctx context.Context, network egress.Grant, metadata, labels map[string]string) (*Snapshot, error) {
	if err := s.checkCopy(ctx); err != nil {
		return nil, err
	}
	var variables workspace.Variables
	running := s.is(live)
	if running {
		captured, made, err := s.captureVariables(ctx)
		if err != nil {
			return nil, err
		}
		defer s.blobs.Remove(made...)
		variables = captured
	}
	now := time.Now().UTC().Truncate(time.Millisecond) // as the store keeps it
	p := &Snapshot{Spec: Spec{s.Settings, Tags{Labels: labels}}, Sandbox: s.ID}
	p.record = store.Snapshot{ID: ids.New(), Owner: s.owner, CreatedAt: now, ExpiresAt: now.Add(takingTime)}
	if p.Network = network; metadata != nil {
		p.Metadata = metadata
	}
	var files workspace.Delta
	err := s.locked(func() error {
		if err := s.flush(ctx); err != nil {
			return err
		}
		if !running && s.chain.Live {
			return cannotSave(errors.New("that failed as it was paused; resume it, and try again"))
		} else if !running {
			variables = slices.Clone(s.chain.Variables)
		}
		files, p.Digests, p.Usage, p.Parent, p.Lost = s.files.Whole(), s.files.Digests(), s.files.Usage(), s.chain.Head, s.chain.Lost
		s.pins++
		return nil
	})
	if err != nil {
		return nil, err
	}
	defer s.unpin()
	return p, s.registry.storeSnapshot(ctx, p, s.blobs, files, variables)
}

func (r *Registry) storeSnapshot(ctx context.Context, p *Snapshot, from workspace.Blobs, files workspace.Delta, variables workspace.Variables) error {
	folder, blobs := r.blobsOf(p.record.ID), map[string]struct{}{}
	share := func(name *string, size int64) {
		if size > 0 {
			blobs[*name], *name = struct{}{}, folder.SharedName(*name)
		}
	}
	for i := range files.Put {
		share(&files.Put[i].Blob, files.Put[i].Size)
	}
	for i := range variables {
		share(&variables[i].Blob, variables[i].Size)
	}
	p.Saved, p.Usage.Bytes = variables.Digest(), p.Usage.Bytes+variables.Size()
	p.record.Facts, _ = json.Marshal(p) // strings and numbers always encode
	// Blobs are shared, so it is the manifest that takes room.
	if err := r.Disk.TakeData(p.record.Owner.Tenant, files.Size()+int64(len(p.record.Facts))); err != nil {
		return err
	}
	// The record comes first, so that the folder is collected whatever happens.
	if err := r.Ledger.Store.CreateSnapshot(ctx, p.record, files, variables); err != nil {
		return err
	}
	err := folder.Share(from, maps.Keys(blobs))
	if err != nil {
		r.Discard(ctx, p)
	}
	return err
}

// Keep lists a snapshot for its owner, for so long, or with 0 until it is deleted.
func (r *Registry) Keep(ctx context.Context, p *Snapshot, ttl time.Duration) error {
	if p.record.ExpiresAt = (time.Time{}); ttl > 0 {
		p.record.ExpiresAt = p.record.CreatedAt.Add(ttl)
	}
	return r.withinQuota(ctx, p.record.Owner.Tenant, 1, func() error {
		return r.Ledger.Store.UpdateSnapshot(ctx, p.record.ID, true, p.record.ExpiresAt)
	})
}

// Discard is Delete for a snapshot that nobody was given. If that fails, it expires.
func (r *Registry) Discard(ctx context.Context, p *Snapshot) { _ = r.DeleteSnapshot(ctx, p) }

// DeleteSnapshot ends a snapshot. Its files stay for the sandboxes that were made from it.
func (r *Registry) DeleteSnapshot(ctx context.Context, p *Snapshot) error {
	return noSnapshot(r.Ledger.Store.UpdateSnapshot(ctx, p.record.ID, false, time.Now()))
}

func noSnapshot(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return problem.ErrNoSnapshot
	}
	return err
}

// Snapshot returns one of a tenant's. A nil subject stands for any.
func (r *Registry) Snapshot(ctx context.Context, tenant string, subject *string, id string) (*Snapshot, error) {
	if r.Ledger.Store == nil {
		return nil, problem.ErrNoSnapshot
	}
	record, err := r.Ledger.Store.Snapshot(ctx, id)
	if err != nil {
		return nil, noSnapshot(err)
	}
	if record.Owner.Tenant != tenant || subject != nil && record.Owner.Subject != *subject {
		return nil, problem.ErrNoSnapshot
	}
	return readSnapshot(record)
}

func readSnapshot(record store.Snapshot) (*Snapshot, error) {
	p := &Snapshot{record: record}
	if err := json.Unmarshal(record.Facts, p); err != nil {
		return p, fmt.Errorf("reading snapshot %s: %w", record.ID, err)
	}
	return p, nil
}

// Snapshots is List, for snapshots.
func (r *Registry) Snapshots(ctx context.Context, tenant string, subject *string, after string, batch int) iter.Seq2[SnapshotInfo, error] {
	return func(yield func(SnapshotInfo, error) bool) {
		for more := r.Ledger.Store != nil; more; {
			records, err := r.Ledger.Store.Snapshots(ctx, tenant, subject, after, batch)
			if err != nil {
				yield(SnapshotInfo{}, err)
				return
			}
			for _, record := range records {
				p, err := readSnapshot(record)
				if after = record.ID; !yield(p.Info(), err) {
					return
				}
			}
			more = len(records) == batch
		}
	}
}

// Fork makes a sandbox from a snapshot for each of some specs, or makes none. Any server may then load them.
func (r *Registry) Fork(ctx context.Context, p *Snapshot, specs []Spec, ttl time.Duration) (made []string, err error) {
	forks := make([]store.Fork, len(specs))
	for i, spec := range specs {
		if limit := p.Usage.Excess(limits.Room(spec.Limits)); limit != "" && limits.Room(spec.Limits) != limits.Room(p.Limits) {
			return nil, workspaceFull(limit, spec.Limits)
		}
		record := newRecord(p.record.Owner, spec, ttl)
		n := ledger.NewEntry(receipt.KindForked, requestedOf(record.Owner, record.ID, spec.Settings))
		if p.record.Listed {
			n.Requested.Snapshot = p.record.ID
		}
		seen := &n.Observed
		seen.Sequence, seen.ParentSandbox, seen.Parent = 1, p.Sandbox, p.Parent
		seen.Workspace, seen.Tree, seen.Saved = p.Digests.Workspace, p.Digests.Tree, p.Saved
		if err := r.Ledger.Sign(n); err != nil {
			return nil, err
		}
		tenant, size := record.Owner.Tenant, int64(len(record.Spec))
		if err := cmp.Or(r.Disk.TakeLedger(tenant, int64(len(n.With.Receipt.Envelope))), r.Disk.TakeNeeded(tenant, size, int64(i)*size)); err != nil {
			return nil, err
		}
		record.Base, record.Head, record.Sequence, record.Lost = p.record.ID, n.ID, 1, p.Lost
		forks[i], made = store.Fork{Sandbox: record, Receipt: n.With.Receipt}, append(made, record.ID)
	}
	return made, r.withinQuota(ctx, p.record.Owner.Tenant, len(forks), func() error {
		return noSnapshot(r.Ledger.Store.CreateForks(ctx, p.record.ID, forks))
	})
}

// collectSnapshots deletes those that no sandbox has, or can have, as its base.
func (r *Registry) collectSnapshots(ctx context.Context) error {
	const batch = 256
	for more := true; more; {
		unused, err := r.Ledger.Store.UnusedSnapshots(ctx, time.Now().Add(-expiryGrace), batch)
		for i := 0; err == nil && i < len(unused); i++ {
			if err = r.blobsOf(unused[i].ID).Destroy(); err == nil {
				err = r.Ledger.Store.DeleteSnapshot(ctx, unused[i].ID)
			}
		}
		if err != nil {
			return err
		}
		more = len(unused) == batch
	}
	return nil
}
