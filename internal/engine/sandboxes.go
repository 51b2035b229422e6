package engine

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

const maxLabels = 64 << 10 // bytes of a sandbox's labels together, and of its metadata

// NewSandbox asks for a sandbox.
type NewSandbox struct {
	Request        client.SandboxRequest
	Labels         map[string]string // a door's own
	AutoPause      sandbox.AutoPause
	UserHome       bool            // see channel.UserDir
	Headers        []egress.Secret // of this sandbox alone
	IdempotencyKey string          // a repeat gets the first sandbox
}

// CreateSandbox makes a sandbox. It takes a place in a box at its first call.
func (e *Engine) CreateSandbox(ctx context.Context, who Principal, asked NewSandbox) (sandbox.Info, error) {
	id, err := e.createSandbox(ctx, who, asked)
	if err != nil {
		return sandbox.Info{}, problem.Explain(err)
	}
	return e.Sandbox(ctx, who, id)
}

func (e *Engine) createSandbox(ctx context.Context, who Principal, asked NewSandbox) (id string, err error) {
	if e.config.Store == nil {
		return "", errNoLedger
	}
	create, err := e.planSandbox(ctx, who, asked)
	if errors.Is(err, problem.ErrNoSnapshot) { // a repeat still gets its sandbox
		create = func() (string, error) { return "", problem.ErrNoSnapshot }
	} else if err != nil {
		return "", err
	}
	undo := func(id string) { _ = e.DeleteSandbox(ctx, who, id) } // if that fails, it expires
	return e.createOnce(ctx, who, asked.IdempotencyKey, create, undo, "sandbox", asked.Request, asked.Labels)
}

// planSandbox checks a request, and returns what makes the sandbox.
func (e *Engine) planSandbox(ctx context.Context, who Principal, asked NewSandbox) (create func() (string, error), err error) {
	r := asked.Request
	var from *sandbox.Snapshot
	if r.Snapshot != "" {
		if from, err = e.sandboxes.Snapshot(ctx, who.Tenant, &who.Subject, r.Snapshot); err != nil {
			return nil, err
		}
		if r, err = basedOn(from.Settings, r); err != nil {
			return nil, err
		}
	}
	spec := sandbox.Spec{Tags: sandbox.Tags{Labels: map[string]string{}, AutoPause: asked.AutoPause}, Settings: sandbox.Settings{
		Environment: cmp.Or(r.Environment, pool.DefaultEnvironment), Limits: e.config.ForSandbox(r.Limits), Rollback: r.Rollback,
		Metadata: maps.Clone(r.Metadata), Env: maps.Clone(r.Env), UserHome: asked.UserHome,
	}}
	maps.Copy(spec.Labels, asked.Labels)
	if spec.State, err = who.stateOfNew(r.State, spec.Labels); err == nil && r.Rollback && spec.State != client.StateMemory {
		err = problem.Invalid("rollback needs the state memory")
	}
	ttl, badTTL := e.lifetime(r.TTLSeconds)
	// The variables are held to what bash takes. A call in Python checks them again.
	err = cmp.Or(err, badTTL, limits.Check(asked.Request.Limits, e.config.Max, "the server's limit"), who.check(),
		checkLabels(spec.Labels), checkLabels(spec.Metadata), checkVariables(guest.Bash, spec.Env))
	if err == nil {
		_, err = e.catalog.Lookup(ctx, spec.Environment)
	}
	if from != nil && r.Network.Allow == nil {
		kept := e.inherited(who, from.Network)
		if r.Network.Allow = kept.Allow; r.Network.Secrets == nil {
			r.Network.Secrets = kept.Secrets
		}
	}
	if err == nil {
		spec.Network, err = e.grant(ctx, who, r.Network, asked.Headers)
	}
	return func() (string, error) {
		if from == nil {
			return e.sandboxes.Create(ctx, who.Owner, spec, ttl)
		}
		return joined(e.sandboxes.Fork(ctx, from, []sandbox.Spec{spec}, ttl))
	}, err
}

// createOnce calls create unless an idempotency key has already made something for this request, and returns the id.
func (e *Engine) createOnce(ctx context.Context, who Principal, key string, create func() (string, error), undo func(string), request ...any) (string, error) {
	if key == "" {
		return create()
	}
	claim, err := e.claim(who, key, request...)
	if err != nil {
		return "", err
	}
	return e.ledger.CreateOnce(ctx, *claim, create, undo)
}

// lifetime is checkTTL for a new sandbox, which may name none.
func (e *Engine) lifetime(seconds int64) (time.Duration, error) {
	if seconds == 0 {
		return e.config.Bounds.TTL, nil
	}
	return e.checkTTL(seconds)
}

func (e *Engine) checkTTL(seconds int64) (time.Duration, error) {
	if most := int64(e.config.Bounds.MaxTTL / time.Second); seconds < 1 || seconds > most {
		return 0, problem.Invalid("ttl_seconds must be from 1 to %d", most)
	}
	return time.Duration(seconds) * time.Second, nil
}

func checkLabels(labels map[string]string) error {
	if size := sizeOf(labels); size > maxLabels {
		return problem.TooLarge(nil, "the sandbox's metadata has %d bytes, above the limit of %d", size, maxLabels)
	}
	return nil
}

// with calls f on a principal's sandbox.
func with[T any](ctx context.Context, e *Engine, who Principal, id string, f func(*sandbox.Sandbox) (T, error)) (value T, err error) {
	s, err := e.sandboxes.Open(ctx, who.Owner, id)
	if err == nil {
		defer s.Done()
		value, err = f(s)
	}
	return value, problem.Wrap(err)
}

// Sandbox describes a sandbox.
func (e *Engine) Sandbox(ctx context.Context, who Principal, id string) (sandbox.Info, error) {
	return with(ctx, e, who, id, (*sandbox.Sandbox).Info)
}

// Samples returns what a sandbox has lately used, oldest first.
func (e *Engine) Samples(ctx context.Context, who Principal, id string) ([]sandbox.Sample, error) {
	return with(ctx, e, who, id, (*sandbox.Sandbox).Samples)
}

// Peek is Sandbox as the store has it. It loads nothing, so it suits a caller who has yet to prove anything.
func (e *Engine) Peek(ctx context.Context, who Principal, id string) (sandbox.Info, error) {
	info, err := e.sandboxes.Describe(ctx, who.Owner, id)
	return info, problem.Wrap(err)
}

// SandboxUpdate changes a sandbox.
type SandboxUpdate struct {
	TTLSeconds   *int64 // its life, counted from now
	SetLabels    map[string]string
	DeleteLabels []string
	AutoPause    *sandbox.AutoPause
}

// UpdateSandbox makes all of an update or none of it.
func (e *Engine) UpdateSandbox(ctx context.Context, who Principal, id string, update SandboxUpdate) (sandbox.Info, error) {
	return with(ctx, e, who, id, func(s *sandbox.Sandbox) (sandbox.Info, error) {
		var expires time.Time
		if update.TTLSeconds != nil {
			ttl, err := e.checkTTL(*update.TTLSeconds)
			if err != nil {
				return sandbox.Info{}, err
			}
			expires = time.Now().UTC().Truncate(time.Millisecond).Add(ttl) // as the store keeps it
		}
		err := s.Update(ctx, expires, func(tags *sandbox.Tags) error {
			maps.Copy(tags.Labels, update.SetLabels)
			for _, key := range update.DeleteLabels {
				delete(tags.Labels, key)
			}
			tags.AutoPause = *cmp.Or(update.AutoPause, &tags.AutoPause)
			return checkLabels(tags.Labels)
		})
		if err != nil {
			return sandbox.Info{}, err
		}
		return s.Info()
	})
}

// SandboxQuery selects sandboxes.
type SandboxQuery struct {
	AllSubjects      bool              // all of the tenant's, for its administrator
	Labels, Metadata map[string]string // each must match
	Page
}

// Sandboxes lists a page of a principal's sandboxes, oldest first.
func (e *Engine) Sandboxes(ctx context.Context, who Principal, query SandboxQuery) (page []sandbox.Info, next string, err error) {
	return listPage(ctx, who, query, e.sandboxes.List, func(s sandbox.Info) (string, bool) { return s.ID, query.matches(s.Labels, s.Metadata) })
}

type lister[T any] func(ctx context.Context, tenant string, subject *string, after string, batch int) iter.Seq2[T, error]

// listPage returns a page of those items that are wanted.
func listPage[T any](ctx context.Context, who Principal, query SandboxQuery, list lister[T], judge func(T) (id string, wanted bool)) (page []T, next string, err error) {
	size, err := query.size()
	if err != nil {
		return nil, "", err
	}
	for item, err := range list(ctx, who.Tenant, who.subject(query.AllSubjects), query.Cursor, max(size+1, 256)) {
		switch id, wanted := judge(item); {
		case err != nil:
			return nil, "", problem.Explain(err)
		case !wanted:
		case len(page) == size:
			return page, next, nil
		default:
			page, next = append(page, item), id
		}
	}
	return page, "", nil
}

func (q SandboxQuery) matches(labels, metadata map[string]string) bool {
	return has(labels, q.Labels) && has(metadata, q.Metadata)
}

func has(pairs, wanted map[string]string) bool {
	for key, want := range wanted {
		if got, ok := pairs[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// DeleteSandbox ends a sandbox. A call that is running in it is cancelled and
// gets its result first. The receipts stay.
func (e *Engine) DeleteSandbox(ctx context.Context, who Principal, id string) error {
	_, err := with(ctx, e, who, id, func(s *sandbox.Sandbox) (any, error) { return nil, s.Delete(context.WithoutCancel(ctx)) })
	return err
}
