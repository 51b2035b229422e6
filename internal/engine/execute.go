package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"runtime"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Execute runs a call. Whatever the guest does, it returns a result whose
// receipt is in the ledger; an error is sealbox's own failure or refusal.
// Ending ctx cancels the call, which has a result too if it had started.
func (e *Engine) Execute(ctx context.Context, call Call) (*client.Result, error) {
	if call.Events != nil {
		return e.streamed(ctx, &call)
	}
	return e.dispatch(ctx, &call, nil)
}

func (e *Engine) dispatch(ctx context.Context, call *Call, events *feed) (*client.Result, error) {
	if err := checkOwner(call.Owner); err != nil {
		return nil, err
	}
	if call.IdempotencyKey != "" {
		return e.once(ctx, call, events)
	}
	return e.execute(ctx, call, events, nil)
}

// An execution is a call under way.
type execution struct {
	engine  *Engine
	call    *Call
	id      string
	feed    *feed
	answer  *store.Answer // to store with the result
	cancel  context.CancelCauseFunc
	sandbox *sandbox // nil in a one-shot

	delivery
	asked receipt.Requested
	sink  sink
	seen  Observation

	inputBlobs []string
	staged     workspace.Delta // what they changed in the box
	placed     time.Time       // when the inputs were written
	handedOver bool            // a commit has been tried, and has seen to the new blobs

	started bool // guarded by the sandbox's mu

	marking sync.Mutex
	marked  bool // the store may have a note that it is running
	over    bool
}

func (e *Engine) execute(ctx context.Context, call *Call, events *feed, answer *store.Answer) (*client.Result, error) {
	x := &execution{engine: e, call: call, id: store.NewID(), feed: events, answer: answer}
	x.seen.Arrived = time.Now()
	result, err := x.run(ctx)
	x.observe(ctx, result, err)
	return result, explained(err)
}

func (x *execution) run(ctx context.Context) (*client.Result, error) {
	e, call := x.engine, x.call
	var turn turn
	if call.Sandbox != "" {
		s, err := e.open(ctx, call.Owner, call.Sandbox)
		if err != nil {
			return nil, err
		}
		defer e.done(s)
		x.sandbox, turn = s, s.turn
	}
	if err := x.prepare(ctx); err != nil {
		return nil, err
	}
	ctx, x.cancel = context.WithCancelCause(ctx)
	defer x.cancel(nil)
	if err := e.register(x); err != nil {
		return nil, err
	}
	defer e.unregister(x)
	if e.config.Policy != nil {
		if err := e.judge(ctx, x.sandbox, x.id, &x.asked, x.forPolicy()); err != nil {
			return nil, err
		}
	}
	if s := x.sandbox; s != nil {
		if err := s.join(x); err != nil {
			return nil, err
		}
		defer s.part(x)
	}

	held, err := e.gate.enter(ctx, call.Owner.Tenant, turn, call.Wait)
	if err != nil {
		return nil, err
	}
	defer turn.release()
	defer e.gate.leave(held)
	x.seen.Admitted = time.Now()
	if x.sandbox != nil {
		return x.runKept(ctx)
	}
	return x.runOneShot(ctx)
}

// prepare checks the call, and works out all that its receipt says was requested.
func (x *execution) prepare(ctx context.Context) (err error) {
	config, r := &x.engine.config, &x.call.Request
	x.asked = receipt.Requested{
		Tenant: x.call.Owner.Tenant, Subject: x.call.Owner.Subject, Nonce: r.Nonce,
		State: client.StateNone, Environment: cmp.Or(r.Environment, DefaultEnvironment),
	}
	var fixed settings
	if s := x.sandbox; s != nil {
		fixed = s.settings
		x.asked.Sandbox, x.asked.State, x.asked.Environment = s.id, fixed.State, fixed.Environment
	}
	switch {
	case x.sandbox == nil && r.IfGeneration != nil && *r.IfGeneration != 1:
		return conflict(nil, "a one-shot is a new sandbox, whose generation is 1, not %d, so nothing was run", *r.IfGeneration)
	case x.sandbox != nil && r.Environment != "" && r.Environment != fixed.Environment:
		return invalid("the sandbox's environment is %q, and a call cannot change it", fixed.Environment)
	case x.call.Verb != "" && fixed.State != client.StateMemory:
		return invalid("this needs a memory sandbox")
	}
	if x.asked.Limits, err = config.callLimits(r.Limits, fixed.Limits, x.call.Longest); err != nil {
		return err
	}
	if x.delivery, err = config.Bounds.unpack(x.call, fixed.Env, x.asked.Limits); err != nil {
		return err
	}
	x.guest.Cell, x.guest.Rollback = fixed.State == client.StateMemory, fixed.Rollback
	x.guest.CPUs, x.guest.Shared = CPUs(), fixed.State == client.StateFiles
	x.describe(&x.asked)
	x.asked.Cwd, x.asked.Variables, x.placed = r.Cwd, receipt.VariablesDigest(r.Env), time.Now().UTC()
	if len(fixed.Env) > 0 {
		x.asked.SandboxVariables = receipt.VariablesDigest(fixed.Env)
	}
	if x.sandbox != nil {
		return nil
	}
	x.asked.Workspace = workspace.EmptyDigest
	if len(x.inputs) > 0 || r.Cwd != "" {
		if err := x.tryInputs(workspace.Load().Edit()); err != nil {
			return err
		}
	}
	_, err = x.engine.catalog.lookup(ctx, x.asked.Environment)
	return err
}

// maxThreads bounds the thread pools of numeric libraries, which would
// otherwise take a large machine's count of processors out of a call's limits.
const maxThreads = 4

// CPUs is the count of processors that a guest is told to use.
func CPUs() int { return min(runtime.GOMAXPROCS(0), maxThreads) }

func (e *Engine) register(x *execution) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.draining {
		return ErrDraining
	}
	e.calls[x.id] = x
	e.active.Add(1)
	return nil
}

func (e *Engine) unregister(x *execution) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.calls, x.id)
	e.active.Done()
}

func (x *execution) newEntry(seat *seat) *entry {
	n := newEntry(receipt.KindExecution, x.asked)
	n.Execution = x.id
	n.Observed.Backend, n.Observed.Protections = x.engine.config.Backend.Name(), seat.host.box.Protections()
	n.Observed.Environment = seat.host.env.Digest
	return n
}

// start is the point after which a call has an entry in the ledger, whatever happens.
func (x *execution) start() {
	x.sink = sink{feed: x.feed, outputLimit: x.asked.Limits.OutputBytes, save: x.call.SaveFile, inlineRoom: x.engine.config.Bounds.InlineBytes}
	if inline := x.call.Request.InlineFiles; inline != nil && !*inline {
		x.sink.inlineRoom = -1
	}
	if x.sandbox != nil {
		x.sink.batch.Blobs = x.sandbox.blobs
	}
	x.sink.report.OnDisplay = x.sink.display
	x.seen.Started = time.Now()
	x.feed.started(x.id)
}

func (x *execution) exec(ctx context.Context, seat *seat, keepState bool) (box.Outcome, error) {
	call := box.Call{Payload: x.guest.Encode(), Limits: boxLimits(x.asked.Limits), KeepState: keepState, Gentle: x.call.Gentle}
	outcome, err := seat.sandbox.Exec(ctx, call, &x.sink)
	x.seen.Ended = time.Now()
	if err != nil && outcome.Signal != 0 {
		x.sink.dropChanges() // the guest took its box down while those were on their way
		x.sink.interrupted = true
		return outcome, nil
	}
	if ctx.Err() != nil && errors.Is(err, box.ErrFailed) && errors.Is(err, context.Cause(ctx)) {
		return box.Outcome{Stop: box.StopCancel}, nil // before the whole call had reached the box
	}
	return outcome, err
}

// fault returns what of the server's own doing denies a finished call its result.
func (x *execution) fault(ctx context.Context, outcome *box.Outcome) error {
	if outcome.Stop == box.StopCancel && errors.Is(context.Cause(ctx), ErrDraining) {
		return ErrDraining
	}
	return cmp.Or(x.sink.err, x.sink.batch.Close())
}

// conclude makes the result, and makes n its receipt.
func (x *execution) conclude(n *entry, outcome box.Outcome, out *outputs, generation int64, lost bool) *client.Result {
	result, completed := x.sink.result(x.id, outcome, out)
	result.Generation, result.StateLost = generation, lost
	for i := range result.Files {
		result.Files[i].Omitted = result.Files[i].Omitted || x.call.Detach
	}
	// A bash script cannot report its end, and says so before it starts.
	n.Reported.Completed = completed && (x.guest.Language != guest.Bash || result.Status == client.StatusOK)
	n.Record(result)
	n.commit.Finished = x.unmark()
	if x.answer != nil {
		n.signed = func(n *entry) (err error) {
			result.Receipt = n.envelope
			n.commit.Answer, err = x.engine.keepAnswer(*x.answer, result)
			return err
		}
	}
	return result
}

// failure is the entry for a call that started as n and has no result.
func (x *execution) failure(n *entry, cause error) *entry {
	failure := newEntry(receipt.KindFailure, n.Requested)
	failure.Execution = x.id
	seen := &failure.Observed
	seen.Backend, seen.Protections, seen.Environment = n.Observed.Backend, n.Observed.Protections, n.Observed.Environment
	seen.Started, seen.Reason = n.Observed.Started, explain(cause).Problem.Code
	failure.commit.Finished = x.unmark()
	return failure
}

func (x *execution) observe(ctx context.Context, result *client.Result, err error) {
	e, seen := x.engine, &x.seen
	if err == nil {
		seen.Status, seen.Usage = result.Status, result.Usage
		e.health.passed()
	} else {
		failure := explain(err)
		if seen.Code = failure.Problem.Code; errors.Is(err, context.Canceled) {
			seen.Status, seen.Code = client.StatusCancelled, "" // by its caller, which is no fault of the server's
		}
		if failure.Problem.Status >= http.StatusInternalServerError && !seen.Admitted.IsZero() && !errors.Is(err, context.Canceled) {
			e.health.doubt()
			e.config.Log.ErrorContext(ctx, "a call failed", "execution", x.id, "tenant", x.call.Owner.Tenant, "error", failure)
		}
	}
	if e.config.Observe != nil {
		seen.Execution, seen.Sandbox, seen.Owner = x.id, x.asked.Sandbox, x.call.Owner
		seen.State, seen.Language, seen.Answered = x.asked.State, x.asked.Language, time.Now()
		e.config.Observe(ctx, *seen)
	}
}
