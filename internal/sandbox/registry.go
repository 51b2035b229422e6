package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A Registry has the sandboxes that this server holds. Its lock guards which those are, and who uses them.
type Registry struct {
	Ledger  *ledger.Ledger
	Pool    *pool.Pool
	Catalog *pool.Catalog
	Memory  *admission.Memory
	Disk    *admission.Disk
	Egress  *egress.Config
	Log     *slog.Logger

	BlobDir     string
	Limits      limits.Server
	Sizes       pool.Sizes
	Quota       int           // of sandboxes for one tenant
	LoadedBytes int64         // of the server's memory, for sandboxes that are in no box
	MaxTTL      time.Duration // of a sandbox
	Background  time.Duration // of processor time between calls, for a sandbox with no limit of its own
	CPUs        int           // that a guest is told to use
	Replicated  bool          // other servers share the store
	// Judge, if set, applies the policy to the files of an upload, and records a refusal.
	Judge func(ctx context.Context, s *Sandbox, asked *receipt.Requested, files []policy.File) error

	draining          atomic.Bool
	loadedLately      atomic.Int64 // bytes, since the last unloadSurplus
	loading, creating stripes      // by sandbox, and by tenant
	saving            sync.Map     // by tenant, a channel with a place for each save that may run
	upkeep            sync.WaitGroup
	nextSweep         time.Time
	connections       tally // to ports, by tenant
	backlogFiles      tally
	watchers          tally
	unreadEvents      tally // of watchers

	processes processTable

	mu   sync.Mutex
	held map[string]*Sandbox
}

// stripes are locks by name, of which unrelated names may share one.
type stripes [256]sync.Mutex

var stripeSeed = maphash.MakeSeed()

func (s *stripes) lock(name string) *sync.Mutex {
	mu := &s[maphash.String(stripeSeed, name)%uint64(len(s))]
	mu.Lock()
	return mu
}

func (r *Registry) blobsOf(sandbox string) workspace.Blobs {
	return workspace.Blobs(filepath.Join(r.BlobDir, sandbox))
}

// readSpec gives a sandbox the default of any limit that is newer than it is.
func (r *Registry) readSpec(record store.Sandbox) (spec Spec, err error) {
	if err := json.Unmarshal(record.Spec, &spec); err != nil {
		return spec, fmt.Errorf("reading sandbox %s: %w", record.ID, err)
	}
	spec.Limits = r.Limits.ForSandbox(spec.Limits)
	return spec, nil
}

func (r *Registry) newSandbox(record store.Sandbox, spec Spec, deltas []workspace.Delta) *Sandbox {
	s := &Sandbox{
		Settings: spec.Settings, ID: record.ID, Turn: admission.NewTurn(),
		registry: r, owner: record.Owner, created: record.CreatedAt, expires: record.ExpiresAt, blobs: r.blobsOf(record.ID),
		tags: spec.Tags, files: workspace.Load(deltas...),
		calls: map[*context.CancelCauseFunc]struct{}{}, unlisted: map[string]string{},
	}
	if spec.GavePIDs {
		s.lastPID = pidLimit
	}
	s.chain = ledger.Chain{Progress: record.Progress, Ledger: r.Ledger, Epoch: record.Epoch, Digests: s.files.Digests}
	for _, delta := range deltas {
		s.logged += delta.Len()
	}
	s.weigh()
	return s
}

// newRecord begins that of a sandbox.
func newRecord(owner store.Owner, spec Spec, ttl time.Duration) store.Sandbox {
	now := time.Now().UTC().Truncate(time.Millisecond) // as the store keeps it
	record := store.Sandbox{ID: ids.New(), Owner: owner, CreatedAt: now, ExpiresAt: now.Add(ttl), Progress: store.Progress{Generation: 1}}
	record.Spec, _ = json.Marshal(spec) // strings and numbers always encode
	return record
}

// Create makes a sandbox, which takes a place in a box only at its first call.
func (r *Registry) Create(ctx context.Context, owner store.Owner, spec Spec, ttl time.Duration) (id string, err error) {
	if r.draining.Load() {
		return "", problem.ErrDraining
	}
	record := newRecord(owner, spec, ttl)
	record.Holder = r.Ledger.Holder
	if err := r.Disk.TakeNeeded(owner.Tenant, int64(len(record.Spec)), 0); err != nil {
		return "", err
	}
	return record.ID, r.withinQuota(ctx, owner.Tenant, 1, func() error {
		defer r.loading.lock(record.ID).Unlock() // a list could show it before it is held
		err := r.Ledger.Store.CreateSandbox(ctx, record)
		if err == nil {
			r.hold(r.newSandbox(record, spec, nil), 0)
		}
		return err
	})
}

// withinQuota calls create if the tenant has room for so many more sandboxes or snapshots.
func (r *Registry) withinQuota(ctx context.Context, tenant string, more int, create func() error) error {
	defer r.creating.lock(tenant).Unlock()
	count, err := r.Ledger.Store.CountSandboxes(ctx, tenant, time.Now())
	if err != nil {
		return err
	}
	if count+more > r.Quota {
		return problem.Busy("the tenant has %d of its quota of %d sandboxes and snapshots: end some, or let them expire", count, r.Quota)
	}
	return create()
}

func (r *Registry) hold(s *Sandbox, users int) {
	r.noteLoaded(s)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held == nil {
		r.held = map[string]*Sandbox{}
	}
	s.users, s.lastUsed, r.held[s.ID] = users, time.Now(), s
}

// forget lets go of a sandbox that has no users and no processes, or with force of any.
func (r *Registry) forget(s *Sandbox, force bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held[s.ID] == s && (force || s.users == 0 && s.running.Load() == 0) {
		delete(r.held, s.ID)
	}
}

// Open returns an owner's sandbox, held by this server. Call its Done afterwards.
func (r *Registry) Open(ctx context.Context, owner store.Owner, id string) (*Sandbox, error) {
	s, err := r.use(owner, id)
	switch {
	case err != nil:
		return nil, err
	case s == nil:
		return r.load(ctx, owner, id)
	}
	if err := r.Ledger.Route(ctx, r.Ledger.Holder); err != nil {
		s.Done()
		return nil, err
	}
	return s, nil
}

// use returns neither a sandbox nor an error if the sandbox is not held.
func (r *Registry) use(owner store.Owner, id string) (*Sandbox, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, now := r.held[id], time.Now()
	if s == nil {
		return nil, nil
	}
	if s.owner != owner || !now.Before(s.expires) {
		return nil, problem.ErrNoSandbox
	}
	s.users, s.lastUsed = s.users+1, now
	return s, nil
}

func (r *Registry) countUse(s *Sandbox, users int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.users, s.lastUsed = s.users+users, time.Now()
}

func (r *Registry) expiry(s *Sandbox) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return s.expires
}

func (r *Registry) setExpiry(s *Sandbox, expires time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.expires = expires
}

// Held lists the sandboxes that are loaded.
func (r *Registry) Held() []*Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.held))
}

// Stored returns the record of a sandbox that has not expired, whoever owns it.
func (r *Registry) Stored(ctx context.Context, id string) (store.Sandbox, error) {
	if r.Ledger.Store == nil {
		return store.Sandbox{}, problem.ErrNoSandbox
	}
	record, err := r.Ledger.Store.Sandbox(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && !time.Now().Before(record.ExpiresAt) {
		return record, problem.ErrNoSandbox
	}
	return record, err
}

// load takes a sandbox over from the store.
func (r *Registry) load(ctx context.Context, owner store.Owner, id string) (*Sandbox, error) {
	defer r.loading.lock(id).Unlock()
	if s, err := r.use(owner, id); s != nil || err != nil {
		return s, err
	}
	record, err := r.Stored(ctx, id)
	if err != nil {
		return nil, err
	}
	if record.Owner != owner {
		return nil, problem.ErrNoSandbox
	}
	if err := r.Ledger.Route(ctx, record.Holder); err != nil {
		return nil, err
	}
	if r.draining.Load() {
		return nil, problem.ErrDraining
	}
	size, err := r.Ledger.Store.ManifestBytes(ctx, record)
	if err != nil {
		return nil, err
	}
	if size *= loadFactor; size >= heavy {
		admitted, err := r.Memory.Admit(ctx, owner.Tenant, size)
		if err != nil {
			return nil, err
		}
		defer admitted()
	}
	s, err := r.claim(context.WithoutCancel(ctx), record)
	if err != nil {
		return nil, ledger.Fenced(err)
	}
	r.hold(s, 1)
	return s, nil
}

func (r *Registry) claim(ctx context.Context, before store.Sandbox) (*Sandbox, error) {
	db := r.Ledger.Store
	// Listed before the claim, these were all written by holders that it fences off.
	leftovers, err := r.blobsOf(before.ID).Names()
	if err != nil {
		return nil, err
	}
	record, err := db.Claim(ctx, before.ID, before.Epoch, r.Ledger.Holder)
	if err != nil {
		return nil, err
	}
	spec, badSpec := r.readSpec(record)
	deltas, badFiles := db.Files(ctx, record.ID)
	variables, badVariables := db.Variables(ctx, record)
	unfinished, badMarks := r.Ledger.Unfinished(ctx, record.ID, lostServer)
	// A holder that has been overtaken meanwhile may have read a newer manifest.
	now, err := db.Sandbox(ctx, record.ID)
	if err == nil && now.Epoch != record.Epoch {
		err = problem.ErrMoved
	}
	if err = cmp.Or(badSpec, badFiles, badVariables, badMarks, err); err != nil {
		return nil, err
	}

	s, named := r.newSandbox(record, spec, deltas), map[string]bool{}
	for _, file := range s.files.Whole().Put {
		named[file.Blob] = true
	}
	s.chain.Variables = variables
	for _, layer := range variables {
		named[layer.Blob] = true
	}
	s.blobs.Remove(slices.DeleteFunc(leftovers, func(name string) bool { return named[name] })...)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, failure := range unfinished {
		s.chain.Defer(failure)
	}
	s.chain.DeferLoss(s.requested(), lostServer)
	_ = s.flush(ctx) // files stay readable on a full disk; the next change tries again
	return s, s.closedBy
}

// Describe is Info for an owner's sandbox as the store has it, without loading it.
func (r *Registry) Describe(ctx context.Context, owner store.Owner, id string) (Info, error) {
	record, err := r.Stored(ctx, id)
	if err != nil {
		return Info{}, err
	}
	if record.Owner != owner {
		return Info{}, problem.ErrNoSandbox
	}
	spec, err := r.readSpec(record)
	return describe(record, spec), err
}

// List yields an owner's sandboxes whose ids come after one, oldest first. A nil subject stands for all.
func (r *Registry) List(ctx context.Context, tenant string, subject *string, after string, batch int) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		for more := r.Ledger.Store != nil; more; {
			records, err := r.Ledger.Store.Sandboxes(ctx, tenant, subject, time.Now(), after, batch)
			if err != nil {
				yield(Info{}, err)
				return
			}
			for _, record := range records {
				if record.Live && record.Holder != r.Ledger.Holder && (record.Holder == "" || !r.Replicated) {
					record.Generation++ // as its next holder will declare
				}
				spec, err := r.readSpec(record)
				if after = record.ID; !yield(describe(record, spec), err) {
					return
				}
			}
			more = len(records) == batch
		}
	}
}

// Drain loads no more sandboxes, and frees each for another server as it falls idle.
func (r *Registry) Drain(patience context.Context) {
	r.draining.Store(true)
	var leaving sync.WaitGroup
	for _, s := range r.Held() {
		leaving.Go(func() { s.release(patience) })
	}
	leaving.Wait()
}
