package engine

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
)

const maxLabels = 64 << 10 // bytes of a sandbox's labels together, and of its metadata

// NewSandbox asks for a sandbox.
type NewSandbox struct {
	Request        client.SandboxRequest
	Labels         map[string]string // a door's own
	IdempotencyKey string            // a repeat gets the first sandbox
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
	r, ttl := asked.Request, e.config.Bounds.TTL
	spec := sandbox.Spec{Labels: map[string]string{}, Settings: sandbox.Settings{
		Environment: cmp.Or(r.Environment, pool.DefaultEnvironment), Limits: e.config.ForSandbox(r.Limits), Rollback: r.Rollback,
		Metadata: maps.Clone(r.Metadata), Env: maps.Clone(r.Env),
	}}
	maps.Copy(spec.Labels, asked.Labels)
	if spec.State, err = who.stateOfNew(r.State, spec.Labels); err == nil && r.Rollback && spec.State != client.StateMemory {
		err = problem.Invalid("rollback needs the state memory")
	}
	if err == nil && r.TTLSeconds != 0 {
		ttl, err = e.checkTTL(r.TTLSeconds)
	}
	// The variables are held to what bash takes. A call in Python checks them again.
	err = cmp.Or(err, limits.Check(r.Limits, e.config.Max, "the server's limit"), who.check(),
		checkLabels(spec.Labels), checkLabels(spec.Metadata), checkVariables(guest.Bash, spec.Env))
	if err == nil {
		_, err = e.catalog.Lookup(ctx, spec.Environment)
	}
	create := func() (string, error) { return e.sandboxes.Create(ctx, who.Owner, spec, ttl) }
	switch {
	case err != nil:
		return "", err
	case asked.IdempotencyKey == "":
		return create()
	}
	claim, err := e.claim(who, asked.IdempotencyKey, "sandbox", asked.Request, asked.Labels)
	if err != nil {
		return "", err
	}
	return e.ledger.CreateOnce(ctx, *claim, create, func(id string) { _ = e.DeleteSandbox(ctx, who, id) }) // if that fails, it expires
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

// SandboxUpdate changes a sandbox.
type SandboxUpdate struct {
	TTLSeconds   *int64 // its life, counted from now
	SetLabels    map[string]string
	DeleteLabels []string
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
		err := s.Update(ctx, expires, func(labels map[string]string) error {
			maps.Copy(labels, update.SetLabels)
			for _, key := range update.DeleteLabels {
				delete(labels, key)
			}
			return checkLabels(labels)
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
	size, err := query.size()
	if err != nil {
		return nil, "", err
	}
	subject := &who.Subject
	if query.AllSubjects {
		subject = nil
	}
	for info, err := range e.sandboxes.List(ctx, who.Tenant, subject, query.Cursor, max(size+1, 256)) {
		switch {
		case err != nil:
			return nil, "", problem.Explain(err)
		case !has(info.Labels, query.Labels) || !has(info.Metadata, query.Metadata):
		case len(page) == size:
			return page, page[size-1].ID, nil
		default:
			page = append(page, info)
		}
	}
	return page, "", nil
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

// DeleteTenantSandbox is DeleteSandbox for a tenant's administrator, whatever the subject.
func (e *Engine) DeleteTenantSandbox(ctx context.Context, tenant, id string) error {
	record, err := e.sandboxes.Stored(ctx, id)
	if err != nil {
		return problem.Explain(err)
	}
	return e.DeleteSandbox(ctx, Principal{Owner: store.Owner{Tenant: tenant, Subject: record.Owner.Subject}}, id)
}
