package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/store"
)

const maxLabels = 64 << 10 // bytes of a sandbox's labels together

// Sandbox describes a kept sandbox.
type Sandbox struct {
	client.Sandbox
	Owner  Owner             `json:"-"`
	Labels map[string]string `json:"-"` // for doors; must not be changed
}

// NewSandbox asks for a sandbox.
type NewSandbox struct {
	Request        client.SandboxRequest
	Labels         map[string]string
	IdempotencyKey string // a repeat gets the first sandbox
}

// CreateSandbox makes a sandbox. It takes a place in a box at its first call.
func (e *Engine) CreateSandbox(ctx context.Context, owner Owner, asked NewSandbox) (Sandbox, error) {
	if e.config.Store == nil {
		return Sandbox{}, noLedger()
	}
	made, ttl, err := e.checkSandbox(ctx, owner, asked)
	if err != nil {
		return Sandbox{}, err
	}
	if e.isDraining() {
		return Sandbox{}, explain(ErrDraining)
	}
	defer e.creating.lock(owner.Tenant).Unlock()
	if asked.IdempotencyKey != "" {
		info, err := e.createOnce(ctx, owner, asked, made, ttl)
		return info, explained(err)
	}
	info, err := e.create(ctx, owner, made, ttl)
	return info, explained(err)
}

func (e *Engine) checkSandbox(ctx context.Context, owner Owner, asked NewSandbox) (made spec, ttl time.Duration, err error) {
	r := asked.Request
	made = spec{settings{
		State: cmp.Or(r.State, client.StateFiles), Environment: cmp.Or(r.Environment, DefaultEnvironment), Rollback: r.Rollback,
		Metadata: maps.Clone(r.Metadata), Env: maps.Clone(r.Env),
	}, maps.Clone(asked.Labels)}
	switch {
	case made.State == client.StateNone:
		return made, 0, invalid("a sandbox's state is files or memory: for none, run a one-shot execution")
	case made.State != client.StateFiles && made.State != client.StateMemory:
		return made, 0, invalid("the state %.40q is not known: use files or memory", r.State)
	case r.Rollback && made.State != client.StateMemory:
		return made, 0, invalid("rollback needs the state memory")
	}
	if made.Limits, err = e.config.sandboxLimits(r.Limits); err != nil {
		return made, 0, err
	}
	if ttl = e.config.Bounds.TTL; r.TTLSeconds != 0 {
		ttl, err = e.checkTTL(r.TTLSeconds)
	}
	err = cmp.Or(err, checkOwner(owner), checkLabels(made.Labels), checkLabels(made.Metadata), checkEnv(made.Env), checkName("the idempotency key", asked.IdempotencyKey))
	if err == nil {
		_, err = e.catalog.lookup(ctx, made.Environment)
	}
	return made, ttl, err
}

func (e *Engine) checkTTL(seconds int64) (time.Duration, error) {
	if most := int64(e.config.Bounds.MaxTTL / time.Second); seconds < 1 || seconds > most {
		return 0, invalid("ttl_seconds must be from 1 to %d", most)
	}
	return time.Duration(seconds) * time.Second, nil
}

func checkLabels(labels map[string]string) error {
	size := 0
	for key, value := range labels {
		size += len(key) + len(value)
	}
	if size > maxLabels {
		return tooLarge(nil, "the sandbox's metadata has %d bytes, above the limit of %d", size, maxLabels)
	}
	return nil
}

// checkEnv holds a sandbox's variables to what bash takes. A call in Python checks them again.
func checkEnv(env map[string]string) error {
	if err := guest.CheckVariables(guest.Bash, env); err != nil {
		return invalid("%v", err)
	}
	return nil
}

// storedNow is the time as precisely as the store keeps it.
func storedNow() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

func (e *Engine) create(ctx context.Context, owner Owner, made spec, ttl time.Duration) (Sandbox, error) {
	encoded, err := json.Marshal(made)
	if err != nil {
		return Sandbox{}, err
	}
	now := storedNow()
	count, err := e.config.Store.CountSandboxes(ctx, owner.Tenant, now)
	if err != nil {
		return Sandbox{}, err
	}
	if count >= e.config.Quotas.TenantSandboxes {
		return Sandbox{}, busy("the tenant has its quota of %d sandboxes: end some, or let them expire", e.config.Quotas.TenantSandboxes)
	}
	record := store.Sandbox{
		ID: store.NewID(), Owner: owner, CreatedAt: now, ExpiresAt: now.Add(ttl),
		Holder: e.config.Replica, Spec: encoded, Progress: store.Progress{Generation: 1},
	}
	defer e.loading.lock(record.ID).Unlock() // a list could show it before it is in the map
	if err := e.config.Store.CreateSandbox(ctx, record); err != nil {
		return Sandbox{}, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sandboxes[record.ID] = e.newSandbox(record, made, nil)
	return describe(record, made), nil
}

func describe(record store.Sandbox, made spec) Sandbox {
	return Sandbox{client.Sandbox{
		ID: record.ID, State: made.State, Environment: made.Environment, Subject: record.Owner.Subject,
		Generation: record.Generation, Limits: made.Limits, Rollback: made.Rollback,
		CreatedAt: record.CreatedAt, ExpiresAt: record.ExpiresAt, LastReceipt: record.Head, Metadata: made.Metadata,
	}, record.Owner, made.Labels}
}

// with runs f on an owner's sandbox, holding its mu but not its turn, so that
// it need not wait for a guest.
func (e *Engine) with(ctx context.Context, owner Owner, id string, f func(*sandbox) error) error {
	s, err := e.open(ctx, owner, id)
	if err != nil {
		return err
	}
	defer e.done(s)
	return s.locked(func() error { return f(s) })
}

func (s *sandbox) locked(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed != nil {
		return explain(s.closed)
	}
	return explained(f())
}

// Sandbox describes an owner's sandbox.
func (e *Engine) Sandbox(ctx context.Context, owner Owner, id string) (info Sandbox, err error) {
	err = e.with(ctx, owner, id, func(s *sandbox) error {
		info = describe(s.record, spec{s.settings, s.labels})
		return nil
	})
	return info, err
}

// SandboxUpdate changes a sandbox.
type SandboxUpdate struct {
	TTLSeconds   *int64 // its life, counted from now
	SetLabels    map[string]string
	DeleteLabels []string
}

// UpdateSandbox makes all of an update or none of it.
func (e *Engine) UpdateSandbox(ctx context.Context, owner Owner, id string, update SandboxUpdate) (info Sandbox, err error) {
	err = e.with(ctx, owner, id, func(s *sandbox) error {
		expires := s.record.ExpiresAt
		if update.TTLSeconds != nil {
			ttl, err := e.checkTTL(*update.TTLSeconds)
			if err != nil {
				return err
			}
			expires = storedNow().Add(ttl)
		}
		made := spec{s.settings, map[string]string{}}
		maps.Copy(made.Labels, s.labels)
		maps.Copy(made.Labels, update.SetLabels)
		for _, key := range update.DeleteLabels {
			delete(made.Labels, key)
		}
		encoded, err := json.Marshal(made)
		if err = cmp.Or(err, checkLabels(made.Labels)); err != nil {
			return err
		}
		if s.ending {
			return ErrNoSandbox
		}
		if err := s.check(e.config.Store.UpdateSandbox(ctx, id, s.record.Epoch, expires, encoded)); err != nil {
			return err
		}
		s.record.ExpiresAt, s.record.Spec, s.labels = expires, encoded, made.Labels
		e.mu.Lock()
		s.expires = expires
		e.mu.Unlock()
		info = describe(s.record, made)
		return nil
	})
	return info, err
}

// SandboxQuery selects sandboxes.
type SandboxQuery struct {
	AllSubjects bool              // all of the tenant's, for its administrator
	Labels      map[string]string // each must match
	Metadata    map[string]string // likewise
	Page
}

// Sandboxes lists a page of an owner's sandboxes, oldest first.
func (e *Engine) Sandboxes(ctx context.Context, owner Owner, query SandboxQuery) (page []Sandbox, next string, err error) {
	size, err := query.size()
	if err != nil || e.config.Store == nil {
		return nil, "", err
	}
	subject, batch := &owner.Subject, size+1
	if query.AllSubjects {
		subject = nil
	}
	if len(query.Labels)+len(query.Metadata) > 0 {
		batch = max(batch, 256)
	}
	page = []Sandbox{}
	for after := query.Cursor; ; {
		records, err := e.config.Store.Sandboxes(ctx, owner.Tenant, subject, time.Now(), after, batch)
		if err != nil {
			return nil, "", explain(err)
		}
		for _, record := range records {
			made, err := e.config.readSpec(record)
			if err != nil {
				return nil, "", explain(err)
			}
			if after = record.ID; !hasLabels(made.Labels, query.Labels) || !hasLabels(made.Metadata, query.Metadata) {
				continue
			}
			if len(page) == size {
				return page, page[size-1].ID, nil
			}
			if record.Live && record.Holder != e.config.Replica && (record.Holder == "" || e.config.Route == nil) {
				record.Generation++ // as its next holder will declare
			}
			page = append(page, describe(record, made))
		}
		if len(records) < batch {
			return page, "", nil
		}
	}
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, want := range wanted {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// DeleteSandbox ends an owner's sandbox. A call that is running in it is
// cancelled and gets its result first. The receipts stay.
func (e *Engine) DeleteSandbox(ctx context.Context, owner Owner, id string) error {
	s, err := e.open(ctx, owner, id)
	if err != nil {
		return err
	}
	defer e.done(s)
	return explained(s.destroy(context.WithoutCancel(ctx)))
}

// DeleteTenantSandbox is DeleteSandbox for a tenant's administrator, whatever the subject.
func (e *Engine) DeleteTenantSandbox(ctx context.Context, tenant, id string) error {
	record, err := e.stored(ctx, id)
	if err != nil {
		return err
	}
	return e.DeleteSandbox(ctx, Owner{Tenant: tenant, Subject: record.Owner.Subject}, id)
}

func (s *sandbox) destroy(ctx context.Context) error {
	s.mu.Lock()
	s.ending = true
	for x := range s.calls {
		x.cancel(ErrNoSandbox)
	}
	s.mu.Unlock()
	if err := s.turn.take(ctx); err != nil {
		return err
	}
	defer s.turn.release()

	var entries int
	err := s.locked(func() error {
		entries = s.files.Usage().Entries
		_ = s.settle(ctx) // a full disk must not keep anyone from making room
		err := s.check(s.engine.config.Store.DeleteSandbox(ctx, s.id, s.record.Epoch))
		if s.ending = err == nil; err == nil {
			s.close(ErrNoSandbox)
		}
		return err
	})
	if err != nil {
		return err
	}
	s.unseat(nil)
	remove := func() { _ = s.blobs.Destroy() } // what stays is collected later
	if entries >= manyBlobs {
		go remove()
	} else {
		remove()
	}
	return nil
}

func (s *sandbox) checkNoCalls() error {
	if len(s.calls) > 0 {
		return busy("the sandbox is running a call")
	}
	return nil
}

// release frees the sandbox for another replica, once its calls are done, and
// its uploads too unless patience ends first.
func (s *sandbox) release(patience context.Context) {
	ctx := context.WithoutCancel(patience)
	for idle := false; !idle; {
		_ = s.turn.take(ctx)
		if s.locked(s.checkNoCalls) == nil {
			s.save(ctx, true)
		}
		s.mu.Lock()
		if idle = len(s.calls) == 0 && (s.uploads.Load() == 0 || patience.Err() != nil); idle && s.closed == nil {
			// What is not stored now, the next holder finds and declares.
			s.loseVariables(lostServer)
			if err := s.settle(ctx); !errors.Is(err, store.ErrUnavailable) && s.engine.config.Route != nil {
				_, _ = s.engine.config.Store.Claim(ctx, s.id, s.record.Epoch, "")
			}
			s.close(ErrDraining)
		}
		s.mu.Unlock()
		s.turn.release()
		if !idle {
			time.Sleep(5 * time.Millisecond)
		}
	}
}
