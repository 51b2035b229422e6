package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// NewForks asks for copies of a sandbox.
type NewForks struct {
	Request        client.ForkRequest
	Labels         []map[string]string // a door's own, for each fork; none come from the parent
	AutoPause      sandbox.AutoPause
	IdempotencyKey string
}

// Fork makes sandboxes with the files and variables that one has once its running call has ended. It makes all or none.
func (e *Engine) Fork(ctx context.Context, who Principal, id string, asked NewForks) ([]sandbox.Info, error) {
	count := cmp.Or(asked.Request.Count, 1)
	ttl, err := e.lifetime(asked.Request.TTLSeconds)
	if count < 1 || count > client.MaxForks {
		err = problem.Invalid("count must be from 1 to %d", client.MaxForks)
	}
	for _, labels := range append([]map[string]string{asked.Request.Metadata}, asked.Labels...) {
		err = cmp.Or(err, checkLabels(labels))
	}
	create := func() (string, error) {
		return e.capture(ctx, who, id, asked.Request.Metadata, nil, func(from *sandbox.Snapshot) (string, error) {
			specs := slices.Repeat([]sandbox.Spec{{Settings: from.Settings, Tags: sandbox.Tags{AutoPause: asked.AutoPause}}}, count)
			for i := range min(count, len(asked.Labels)) {
				specs[i].Labels = asked.Labels[i]
			}
			return joined(e.sandboxes.Fork(ctx, from, specs, ttl))
		})
	}
	undo := func(made string) {
		for fork := range strings.FieldsSeq(made) {
			_ = e.DeleteSandbox(ctx, who, fork) // if that fails, it expires
		}
	}
	var made string
	if err == nil {
		made, err = e.createOnce(ctx, who, asked.IdempotencyKey, create, undo, "forks", id, asked.Request)
	}
	if err != nil {
		return nil, problem.Explain(err)
	}
	var forks []sandbox.Info
	for fork := range strings.FieldsSeq(made) {
		info, err := e.sandboxes.Describe(ctx, who.Owner, fork)
		if err != nil {
			return nil, problem.Explain(err)
		}
		forks = append(forks, info)
	}
	return forks, nil
}

// joined makes some ids one, as an idempotency key keeps it.
func joined(ids []string, err error) (string, error) { return strings.Join(ids, " "), err }

// capture takes a snapshot that is discarded unless use succeeds.
func (e *Engine) capture(ctx context.Context, who Principal, id string, metadata, labels map[string]string, use func(*sandbox.Snapshot) (string, error)) (string, error) {
	return inTurn(ctx, e, who, id, func(ctx context.Context, s *sandbox.Sandbox, state client.State) (string, error) {
		if state == client.StateNone {
			return "", problem.Invalid("this token keeps nothing between calls, so its sandboxes have nothing to copy")
		}
		taken, err := s.Capture(ctx, e.inherited(who, s.Network), maps.Clone(metadata), maps.Clone(labels))
		if err != nil {
			return "", err
		}
		made, err := use(taken)
		if err != nil {
			e.sandboxes.Discard(ctx, taken)
		}
		return made, err
	})
}

// NewSnapshot asks for a snapshot.
type NewSnapshot struct {
	Request        client.SnapshotRequest
	Labels         map[string]string // a door's own
	IdempotencyKey string
}

// CreateSnapshot keeps the files and variables that a sandbox has once its running call has ended.
func (e *Engine) CreateSnapshot(ctx context.Context, who Principal, id string, asked NewSnapshot) (sandbox.SnapshotInfo, error) {
	const longest = 100 * 365 * 24 * 3600 // seconds; far more would overflow
	seconds := asked.Request.TTLSeconds
	err := cmp.Or(checkLabels(asked.Request.Metadata), checkLabels(asked.Labels))
	if seconds < 0 || seconds > longest {
		err = problem.Invalid("ttl_seconds must be from 1 to %d", int64(longest))
	}
	create := func() (string, error) {
		return e.capture(ctx, who, id, asked.Request.Metadata, asked.Labels, func(taken *sandbox.Snapshot) (string, error) {
			return taken.Info().ID, e.sandboxes.Keep(ctx, taken, time.Duration(seconds)*time.Second)
		})
	}
	undo := func(made string) { _ = e.DeleteSnapshot(ctx, who, made) } // if that fails, its owner can list it
	var made string
	if err == nil {
		made, err = e.createOnce(ctx, who, asked.IdempotencyKey, create, undo, "snapshot", id, asked.Request, asked.Labels)
	}
	if err != nil {
		return sandbox.SnapshotInfo{}, problem.Explain(err)
	}
	return e.Snapshot(ctx, who, made)
}

// basedOn fills in what a request leaves out from a snapshot's settings.
func basedOn(from sandbox.Settings, r client.SandboxRequest) (client.SandboxRequest, error) {
	// A memory sandbox keeps files that would take over the calls of a shared one.
	if r.State != "" && r.State != from.State {
		return r, problem.Invalid("the snapshot's state is %s, and a sandbox made from it cannot have another", from.State)
	}
	r.State, r.Environment, r.Rollback = from.State, cmp.Or(r.Environment, from.Environment), r.Rollback || from.Rollback
	env := map[string]string{}
	maps.Copy(env, from.Env)
	maps.Copy(env, r.Env)
	if r.Limits, r.Env = limits.Fill(r.Limits, from.Limits), env; r.Metadata == nil {
		r.Metadata = from.Metadata
	}
	return r, nil
}

// Snapshot describes a snapshot.
func (e *Engine) Snapshot(ctx context.Context, who Principal, id string) (sandbox.SnapshotInfo, error) {
	found, err := e.sandboxes.Snapshot(ctx, who.Tenant, &who.Subject, id)
	if err != nil {
		return sandbox.SnapshotInfo{}, problem.Explain(err)
	}
	return found.Info(), nil
}

// Snapshots lists a page of a principal's snapshots, oldest first.
func (e *Engine) Snapshots(ctx context.Context, who Principal, query SandboxQuery) (page []sandbox.SnapshotInfo, next string, err error) {
	return listPage(ctx, who, query, e.sandboxes.Snapshots, func(p sandbox.SnapshotInfo) (string, bool) { return p.ID, query.matches(p.Labels, p.Metadata) })
}

// DeleteSnapshot ends a snapshot. The sandboxes that were made from it lose nothing.
func (e *Engine) DeleteSnapshot(ctx context.Context, who Principal, id string) error {
	found, err := e.sandboxes.Snapshot(ctx, who.Tenant, &who.Subject, id)
	if err == nil {
		err = e.sandboxes.DeleteSnapshot(ctx, found)
	}
	return problem.Wrap(err)
}
