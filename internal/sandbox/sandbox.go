package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Why variables were lost, or a call has no result.
const (
	lostInterpreter = "interpreter_died"
	lostBox         = "box_lost"
	lostServer      = "server_lost"
)

// spec is the stored form of what a sandbox was made with.
type spec struct {
	settings
	Labels map[string]string `json:"labels,omitempty"`
}

// readSpec gives a sandbox the default of any limit that is newer than it is.
func (c *Config) readSpec(record store.Sandbox) (made spec, err error) {
	if err := json.Unmarshal(record.Spec, &made); err != nil {
		return made, fmt.Errorf("reading sandbox %s: %w", record.ID, err)
	}
	made.Limits, _ = c.sandboxLimits(made.Limits) // it may be older than the server's maximum too
	return made, nil
}

// settings never change.
type settings struct {
	State       client.State  `json:"state"`
	Environment string        `json:"environment"`
	Limits      client.Limits `json:"limits"`
	Rollback    bool          `json:"rollback,omitempty"`

	Metadata map[string]string `json:"metadata,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
}

// A sandbox is this replica's working copy of a kept sandbox that it holds.
// The store has the truth, and its fence refuses a copy that has fallen behind.
type sandbox struct {
	engine   *Engine
	id       string
	owner    Owner
	settings settings
	blobs    workspace.Blobs

	// The engine's mu guards these.
	users    int
	lastUsed time.Time
	expires  time.Time

	turn    turn        // held by whoever uses the box
	seat    *seat       // guarded by turn; nil while no box has a copy
	savedAt time.Time   // guarded by turn
	spare   atomic.Bool // the last call left a seat and no variables

	uploads atomic.Int32 // under way

	mu     sync.Mutex // held across each commit
	record store.Sandbox
	labels map[string]string
	files  *workspace.Manifest
	calls  map[*execution]struct{}
	owed   []*entry // happened, and must be in the chain before anything else is
	closed error    // why nothing more can be done with this copy
	ending bool     // it is being deleted

	stale   map[string]struct{} // paths at which the box's copy may differ; nil without a seat
	rebuild bool                // it may differ in ways that have no path
	pins    int                 // how many are reading blobs
	freed   []string            // blobs to remove once none is
	logged  int                 // paths in the stored deltas

	// What was saved between calls, for the next result to tell.
	unlisted map[string]string // digests, by path
	unnamed  []client.NotKept
}

func (e *Engine) newSandbox(record store.Sandbox, made spec, deltas []workspace.Delta) *sandbox {
	s := &sandbox{
		engine: e, id: record.ID, owner: record.Owner, settings: made.settings, blobs: e.blobsOf(record.ID),
		lastUsed: time.Now(), expires: record.ExpiresAt, turn: make(turn, 1),
		record: record, labels: made.Labels, files: workspace.Load(deltas...), calls: map[*execution]struct{}{},
		unlisted: map[string]string{},
	}
	for _, delta := range deltas {
		s.logged += delta.Len()
	}
	return s
}

// room is what the sandbox's files may take.
func (s *sandbox) room() workspace.Usage { return boxLimits(s.settings.Limits).Room() }

// shared reports whether strangers may use the sandbox, so that its box must hold nothing but the manifest.
func (s *sandbox) shared() bool { return s.settings.State == client.StateFiles }

func (e *Engine) workspacesDir() string { return filepath.Join(e.config.BlobDir, "workspaces") }

func (e *Engine) blobsOf(sandbox string) workspace.Blobs {
	return workspace.Blobs(filepath.Join(e.workspacesDir(), sandbox))
}

// open returns an owner's sandbox, held by this replica. Pass it to done afterwards.
func (e *Engine) open(ctx context.Context, owner Owner, id string) (*sandbox, error) {
	s, err := e.use(owner, id)
	if s == nil && err == nil {
		s, err = e.load(ctx, owner, id)
		return s, explained(err)
	}
	if err != nil {
		return nil, err
	}
	if err := e.route(ctx, e.config.Replica); err != nil {
		e.done(s)
		return nil, err
	}
	return s, nil
}

// use returns neither a sandbox nor an error if the sandbox is not loaded.
func (e *Engine) use(owner Owner, id string) (*sandbox, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.sandboxes[id]
	if s == nil {
		return nil, nil
	}
	now := time.Now()
	if s.owner != owner || !now.Before(s.expires) {
		return nil, noSandbox()
	}
	s.users++
	s.lastUsed = now
	return s, nil
}

// hold keeps a sandbox that is in use loaded, until one more call of done.
func (e *Engine) hold(s *sandbox) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.users++
}

func (e *Engine) done(s *sandbox) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.users--
	s.lastUsed = time.Now()
}

func (e *Engine) loaded() []*sandbox {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.sandboxes))
}

func (e *Engine) isDraining() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.draining
}

// stored returns the record of a sandbox that has not expired.
func (e *Engine) stored(ctx context.Context, id string) (store.Sandbox, error) {
	if e.config.Store == nil {
		return store.Sandbox{}, noSandbox()
	}
	record, err := e.config.Store.Sandbox(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && !time.Now().Before(record.ExpiresAt) {
		return record, noSandbox()
	}
	return record, explained(err)
}

// load takes a sandbox over from the store.
func (e *Engine) load(ctx context.Context, owner Owner, id string) (*sandbox, error) {
	defer e.loading.lock(id).Unlock()
	if s, err := e.use(owner, id); s != nil || err != nil {
		return s, err
	}
	record, err := e.stored(ctx, id)
	if err != nil {
		return nil, err
	}
	if record.Owner != owner {
		return nil, noSandbox()
	}
	if err := e.route(ctx, record.Holder); err != nil {
		return nil, err
	}
	if e.isDraining() {
		return nil, ErrDraining
	}
	s, err := e.claim(context.WithoutCancel(ctx), record)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s.users, e.sandboxes[id] = 1, s
	return s, nil
}

func (e *Engine) claim(ctx context.Context, before store.Sandbox) (*sandbox, error) {
	ledger := e.config.Store
	// Listed before the claim, these were all written by holders that it fences off.
	leftovers, err := e.blobsOf(before.ID).Names()
	if err != nil {
		return nil, err
	}
	record, err := ledger.Claim(ctx, before.ID, before.Epoch, e.config.Replica)
	if err != nil {
		return nil, fenced(err)
	}
	made, err := e.config.readSpec(record)
	if err != nil {
		return nil, err
	}
	stored, err := ledger.Files(ctx, record.ID)
	if err != nil {
		return nil, err
	}
	running, err := ledger.RunningIn(ctx, record.ID)
	if err != nil {
		return nil, err
	}
	// A holder that has been overtaken meanwhile may have read a newer manifest.
	if err := e.stillHeld(ctx, record); err != nil {
		return nil, err
	}

	s, named := e.newSandbox(record, made, stored), map[string]bool{}
	for _, file := range s.files.Whole().Put {
		named[file.Blob] = true
	}
	s.blobs.Remove(slices.DeleteFunc(leftovers, func(name string) bool { return named[name] })...)

	for _, call := range running {
		var facts inFlight
		if err := json.Unmarshal(call.Facts, &facts); err != nil {
			return nil, fmt.Errorf("reading execution %s: %w", call.Execution, err)
		}
		n := newEntry(receipt.KindFailure, facts.Requested)
		n.Execution, n.commit.Finished = call.Execution, call.Execution
		n.Observed.Started, n.Observed.Reason = facts.Started, lostServer
		s.owed = append(s.owed, n)
	}
	s.loseVariables(lostServer)
	_ = s.settle(ctx) // files stay readable on a full disk; the next change tries again
	return s, s.closed
}

func (e *Engine) stillHeld(ctx context.Context, record store.Sandbox) error {
	now, err := e.config.Store.Sandbox(ctx, record.ID)
	if err == nil && now.Epoch != record.Epoch {
		return errMoved
	}
	return fenced(err)
}

// fenced says what it means that the store refused a change to a sandbox.
func fenced(err error) error {
	switch {
	case errors.Is(err, store.ErrConflict):
		return errMoved
	case errors.Is(err, store.ErrNotFound):
		return ErrNoSandbox
	}
	return err
}

// interrupt cancels the running call if it yields. It needs mu.
func (s *sandbox) interrupt() {
	for x := range s.calls {
		if x.call.Yield && x.started {
			x.cancel(context.Canceled)
		}
	}
}

// join lists a call as waiting for this sandbox or running in it.
func (s *sandbox) join(x *execution) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ending {
		return ErrNoSandbox
	}
	for other := range s.calls {
		if x.call.IfIdle && !other.call.Gentle {
			return busy("the sandbox is running a call")
		}
	}
	if !x.call.Yield {
		s.interrupt()
	}
	s.calls[x] = struct{}{}
	return s.closed
}

func (s *sandbox) started(x *execution) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if x.started = true; !x.call.Yield {
		return
	}
	for other := range s.calls {
		if !other.call.Yield {
			x.cancel(context.Canceled)
		}
	}
	if len(s.stale) > 0 {
		x.cancel(context.Canceled)
	}
}

func (s *sandbox) part(x *execution) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, x)
}

func (s *sandbox) live() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record.Live
}
