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

// settings never change.
type settings struct {
	State       client.State  `json:"state"`
	Environment string        `json:"environment"`
	Limits      client.Limits `json:"limits"`
	Rollback    bool          `json:"rollback,omitempty"`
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

	turn  turn        // held by whoever uses the box
	seat  *seat       // guarded by turn; nil while no box has a copy
	spare atomic.Bool // the last call left a seat and no variables

	mu     sync.Mutex // held across each commit
	record store.Sandbox
	labels map[string]string
	files  *workspace.Manifest
	calls  map[*execution]struct{}
	owed   []*entry // happened, and must be in the chain before anything else is
	closed error    // why nothing more can be done with this copy
	ending bool     // it is being deleted

	stale  map[string]struct{} // paths at which the box's copy may differ; nil without a seat
	pinned bool                // the box is being sent blobs
	freed  []string            // blobs to remove once it no longer is
}

func (e *Engine) newSandbox(record store.Sandbox, made spec, files []workspace.Entry) *sandbox {
	return &sandbox{
		engine: e, id: record.ID, owner: record.Owner, settings: made.settings, blobs: e.blobsOf(record.ID),
		lastUsed: time.Now(), expires: record.ExpiresAt, turn: make(turn, 1),
		record: record, labels: made.Labels, files: workspace.Load(files), calls: map[*execution]struct{}{},
	}
}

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
	var made spec
	if err := json.Unmarshal(record.Spec, &made); err != nil {
		return nil, fmt.Errorf("reading sandbox %s: %w", record.ID, err)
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

	files, named := make([]workspace.Entry, len(stored)), make(map[string]bool, len(stored))
	for i, file := range stored {
		files[i], named[file.Blob] = workspace.Entry(file), true
	}
	s := e.newSandbox(record, made, files)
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

// The methods below need mu, up to join.

// requested is the part of a receipt that names the sandbox.
func (s *sandbox) requested() receipt.Requested {
	return receipt.Requested{
		Tenant: s.owner.Tenant, Subject: s.owner.Subject, Sandbox: s.id, State: s.settings.State, Environment: s.settings.Environment,
	}
}

// loseVariables declares that the interpreter is gone, if there was one.
func (s *sandbox) loseVariables(reason string) {
	if !s.record.Live {
		return
	}
	s.record.Generation++
	s.record.Live, s.record.Lost = false, true
	n := newEntry(receipt.KindStateLost, s.requested())
	n.Observed.Reason, n.Observed.Generation, n.Observed.StateLost = reason, s.record.Generation, true
	s.owed = append(s.owed, n)
}

// settle appends what is owed to the chain.
func (s *sandbox) settle(ctx context.Context) error {
	for len(s.owed) > 0 && s.closed == nil {
		next := s.record.Progress
		if last := s.owed[len(s.owed)-1]; len(s.owed) > 1 && last.Kind == receipt.KindStateLost {
			// Until the loss has its own entry, a successor must find it still to declare.
			next.Generation, next.Live = next.Generation-1, true
		}
		now := s.record.Progress
		if err := s.append(ctx, s.owed[0], next); err != nil {
			return err
		}
		s.record.Generation, s.record.Live = now.Generation, now.Live
		s.owed = s.owed[1:]
	}
	return s.closed
}

// append adds an entry to the chain. If the store's answer is lost, this copy
// goes on as if nothing was written, and the next fence finds out.
func (s *sandbox) append(ctx context.Context, n *entry, next store.Progress) error {
	if s.closed != nil {
		return s.closed
	}
	next.Sequence = s.record.Sequence + 1
	n.Observed.Sequence, n.Observed.Previous, n.Observed.Workspace = next.Sequence, s.record.Head, s.files.Digest()
	n.commit.Epoch, n.commit.Previous, n.commit.Progress = s.record.Epoch, s.record.Head, next
	if err := s.check(s.engine.record(ctx, n)); err != nil {
		return err
	}
	s.record.Progress = n.commit.Progress
	return nil
}

// appendEdit commits an edit of the manifest with its entry, or undoes it. It
// removes whichever blobs, old or new, are sure to be unnamed afterwards.
func (s *sandbox) appendEdit(ctx context.Context, n *entry, next store.Progress, edit *workspace.Edit, newBlobs []string) error {
	delta := edit.Delta()
	n.commit.Remove = delta.Removed
	named := make(map[string]bool, len(delta.Put))
	for _, file := range delta.Put {
		n.commit.Put = append(n.commit.Put, store.File(file))
		named[file.Blob] = true
	}
	if err := s.append(ctx, n, next); err != nil {
		edit.Undo()
		if s.closed != nil || errors.Is(explain(err), ErrDiskFull) {
			s.blobs.Remove(newBlobs...)
		}
		return err
	}
	s.freed = append(append(s.freed, delta.Freed...), slices.DeleteFunc(newBlobs, func(name string) bool { return named[name] })...)
	s.removeFreed()
	return nil
}

func (s *sandbox) removeFreed() {
	if !s.pinned && len(s.freed) > 0 {
		s.blobs.Remove(s.freed...)
		s.freed = nil
	}
}

// check closes this copy if the store says that it is no longer the holder's.
func (s *sandbox) check(err error) error {
	if err = fenced(err); errors.Is(err, errMoved) || errors.Is(err, ErrNoSandbox) {
		s.close(err)
	}
	return err
}

// close ends this copy. The next request loads another, if there is a sandbox to load.
func (s *sandbox) close(why error) {
	if s.closed != nil {
		return
	}
	s.closed = why
	for x := range s.calls {
		x.cancel(why)
	}
	e := s.engine
	e.mu.Lock()
	delete(e.sandboxes, s.id)
	e.mu.Unlock()
	go func() {
		_ = s.turn.take(context.Background())
		defer s.turn.release()
		s.unseat(nil)
	}()
}

// interrupt cancels the running call if it yields.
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
