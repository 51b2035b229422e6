// Package sandbox runs calls in sandboxes, and keeps those that outlast a call:
// their files, their copy in a box, and their place in the ledger.
// docs/sandboxes.md and docs/files.md have the rules as a caller meets them.
//
// A sandbox has a turn, which whoever uses its box holds, and a lock for what
// it commits. They are taken in that order, and before the registry's lock.
package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Why variables were lost or saved, or a call has no result.
const (
	lostInterpreter = "interpreter_died"
	lostBox         = "box_lost"
	lostServer      = "server_lost"
	lostAtRestore   = "restore_failed"
	lostAtPause     = "paused_without_memory"
	lostToMemory    = "server_memory"
	stoppedForCPU   = "background_cpu"
	savedForBackup  = "backup"
)

// Settings are what a sandbox is made with. They never change, and are stored by their JSON names.
type Settings struct {
	State       client.State      `json:"state"`
	Environment string            `json:"environment"`
	Limits      client.Limits     `json:"limits"`
	Rollback    bool              `json:"rollback,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	UserHome    bool              `json:"user_home,omitempty"` // see channel.UserDir
	Network     egress.Grant      `json:"network,omitzero"`
}

// Tags are what doors put on a sandbox, and may change. A fork has its own.
type Tags struct {
	Labels    map[string]string `json:"labels,omitempty"`
	AutoPause AutoPause         `json:"auto_pause,omitzero"`
	GavePIDs  bool              `json:"gave_pids,omitempty"` // see Process.PID
}

// Spec is the stored form of both.
type Spec struct {
	Settings
	Tags
}

// Info describes a sandbox.
type Info struct {
	client.Sandbox
	Tags `json:"-"` // must not be changed
}

func describe(record store.Sandbox, spec Spec) Info {
	status := client.Running
	if record.Paused || spec.AutoPause.due() {
		status = client.Paused
	}
	return Info{client.Sandbox{
		ID: record.ID, State: spec.State, Status: status, Environment: spec.Environment, Subject: record.Owner.Subject,
		Generation: record.Generation, Limits: spec.Limits, Rollback: spec.Rollback, Metadata: spec.Metadata,
		CreatedAt: record.CreatedAt, ExpiresAt: record.ExpiresAt, LastReceipt: record.Head,
		Network: client.Network{Allow: spec.Network.Allow, Secrets: spec.Network.Secrets},
	}, spec.Tags}
}

// A Sandbox is this server's hold on a kept sandbox. The store has the truth.
type Sandbox struct {
	Settings
	ID   string
	Turn admission.Turn

	registry *Registry
	owner    store.Owner
	created  time.Time
	blobs    workspace.Blobs
	state    atomic.Int32
	uploads  atomic.Int32 // under way
	tidying  atomic.Bool
	samples  samples
	ports    ports
	gateway  atomic.Pointer[egress.Gateway] // its copy's, or nil

	cell           atomic.Pointer[keptRun] // the one that has lent its turn
	nextLook       atomic.Int64            // when files are next saved for a watcher, in Unix nanoseconds
	running        atomic.Int32            // processes
	weight         atomic.Int64            // see weigh
	killed         atomic.Bool             // by the server, for memory
	unsavableUntil atomic.Int64            // Unix seconds

	// The registry's lock guards these.
	users             int
	lastUsed, expires time.Time

	// The turn guards these.
	lease             *pool.Lease // nil while no box has a copy
	savedAt, calledAt time.Time
	failedRestores    int
	unrestored        bool // the interpreter is new since a crash, and has yet to be given the saved variables
	writesStay        bool // in this copy a call's writes cannot be told from others', or have been saved
	lastPID           int  // the highest that was given out, or pidLimit if that is not known
	renumbered        int  // the last number above pidLimit

	mu         sync.Mutex // held across each commit
	chain      ledger.Chain
	tags       Tags
	closedBy   error
	calls      map[*context.CancelCauseFunc]struct{}
	watchers   []*FileWatcher
	contactsAt time.Time // when the way out was last recorded

	files  *workspace.Manifest
	logged int                 // paths in its stored deltas
	stale  map[string]struct{} // paths at which the box's copy may differ; nil without one
	pins   int                 // how many are reading blobs
	freed  []string            // blobs to remove once none is

	// The paths of the present call's input files that the box has, and the manifest is yet to be given.
	unplaced map[string]bool

	// What was saved between calls, for the next result to tell.
	unlisted map[string]string // digests, by path
	unnamed  []client.NotKept
	restored bool
	untold   []guest.Lost
}

// Done ends a use of the sandbox that Open began.
func (s *Sandbox) Done() { s.registry.countUse(s, -1) }

// room is what the sandbox's files may take.
func (s *Sandbox) room() workspace.Usage { return limits.Room(s.Limits) }

// shared reports whether strangers may use the sandbox, so that its box must hold nothing but the manifest.
func (s *Sandbox) shared() bool { return s.State != client.StateMemory }

// requested is the part of a receipt that names the sandbox.
func (s *Sandbox) requested() receipt.Requested { return requestedOf(s.owner, s.ID, s.Settings) }

func requestedOf(owner store.Owner, id string, settings Settings) receipt.Requested {
	return receipt.Requested{Tenant: owner.Tenant, Subject: owner.Subject, Sandbox: id, State: settings.State, Environment: settings.Environment}
}

func (s *Sandbox) locked(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closedBy != nil {
		return s.closedBy
	}
	return f()
}

// Info describes the sandbox as it is now.
func (s *Sandbox) Info() (info Info, err error) {
	err = s.locked(func() error {
		record := store.Sandbox{ID: s.ID, Owner: s.owner, CreatedAt: s.created, ExpiresAt: s.registry.expiry(s), Progress: s.chain.Progress}
		info = describe(record, Spec{s.Settings, s.tags})
		return nil
	})
	return info, err
}

// Update changes the sandbox's tags, and its expiry unless that is zero. It does both or neither.
func (s *Sandbox) Update(ctx context.Context, expires time.Time, change func(*Tags) error) error {
	return s.locked(func() error {
		spec := Spec{s.Settings, Tags{map[string]string{}, s.tags.AutoPause, s.tags.GavePIDs}}
		maps.Copy(spec.Labels, s.tags.Labels)
		if err := change(&spec.Tags); err != nil {
			return err
		}
		if s.is(ending) {
			return problem.ErrNoSandbox
		}
		expires = cmp.Or(expires, s.registry.expiry(s))
		encoded, _ := json.Marshal(spec) // strings and numbers always encode
		if err := s.check(ledger.Fenced(s.registry.Ledger.Store.UpdateSandbox(ctx, s.ID, s.chain.Epoch, expires, encoded))); err != nil {
			return err
		}
		s.tags = spec.Tags
		s.registry.setExpiry(s, expires)
		return nil
	})
}

// Join lists a call as waiting for the sandbox or running in it, until leave. The sandbox's end cancels it.
func (s *Sandbox) Join(cancel context.CancelCauseFunc) (leave func(), err error) {
	err = s.locked(func() error {
		if s.is(ending) {
			return problem.ErrNoSandbox
		}
		s.calls[&cancel] = struct{}{}
		return nil
	})
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.calls, &cancel)
	}, err
}

func (s *Sandbox) cancelCalls(why error) {
	for cancel := range s.calls {
		(*cancel)(why)
	}
}

// Delete ends the sandbox. A call that is running in it is cancelled and gets its result first.
func (s *Sandbox) Delete(ctx context.Context) error {
	s.mu.Lock()
	s.on(deleted)
	s.cancelCalls(problem.ErrNoSandbox)
	s.mu.Unlock()
	if err := s.Turn.Take(ctx); err != nil {
		return err
	}
	defer s.Turn.Release()
	s.countLast(ctx)
	s.endProcesses(EndedWithSandbox)
	var entries int
	err := s.locked(func() error {
		entries = s.files.Usage().Entries
		s.shutGateway()
		_ = s.flush(ctx) // a full disk must not keep anyone from making room
		err := ledger.Fenced(s.registry.Ledger.Store.DeleteSandbox(ctx, s.ID, s.chain.Epoch))
		s.close(cmp.Or(err, problem.ErrNoSandbox))
		return err
	})
	if err != nil {
		return err
	}
	s.dropCopy(nil)
	s.registry.processes.prune(s.ID)
	remove := func() { _ = s.blobs.Destroy() } // what stays is collected later
	if entries >= manyBlobs {
		go remove()
	} else {
		remove()
	}
	return nil
}

// release saves the sandbox and frees it for another server, once its calls are done, and
// its uploads and watched processes too unless patience ends first.
func (s *Sandbox) release(patience context.Context) {
	ctx := context.WithoutCancel(patience)
	for ; !s.is(closed); time.Sleep(5 * time.Millisecond) {
		_ = s.Turn.Take(ctx)
		s.mu.Lock()
		idle := len(s.calls) == 0 && (s.uploads.Load() == 0 && !s.hasWatcher() || patience.Err() != nil)
		s.mu.Unlock()
		if idle {
			if s.is(live) && !s.lease.Dead() {
				if err := s.saveVariables(ctx, ""); err != nil {
					s.registry.Log.WarnContext(ctx, "a sandbox's variables are lost at this stop", "sandbox", s.ID, "error", err)
				}
			}
			s.countLast(ctx)
			s.endProcesses(endedAtStop)
			s.save(ctx, true)
			_ = s.locked(func() error {
				s.shutGateway()
				// What is not stored now, the next holder finds and declares.
				s.chain.DeferLoss(s.requested(), lostServer)
				if err := s.flush(ctx); !errors.Is(err, store.ErrUnavailable) && s.registry.Replicated {
					_, _ = s.registry.Ledger.Store.Claim(ctx, s.ID, s.chain.Epoch, "")
				}
				s.close(problem.ErrDraining)
				return nil
			})
		}
		s.Turn.Release()
	}
}

// check closes the sandbox if the store says that this server no longer holds it. It needs mu.
func (s *Sandbox) check(err error) error {
	if errors.Is(err, problem.ErrMoved) || errors.Is(err, problem.ErrNoSandbox) {
		s.close(err)
	}
	return err
}

// close needs mu.
func (s *Sandbox) close(why error) {
	if s.closedBy != nil {
		return
	}
	s.closedBy = why
	s.on(released)
	s.cancelCalls(why)
	s.gateway.Load().Shut()
	for _, w := range s.watchers {
		w.fail(why)
	}
	s.registry.forget(s, true)
	go func() {
		_ = s.Turn.Take(context.Background())
		defer s.Turn.Release()
		s.dropCopy(nil)
	}()
}
