package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/tools"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Execute runs a call. Whatever the guest does, it returns a result whose
// receipt is in the ledger; an error is sealbox's own failure or refusal.
// Ending ctx cancels the call, which has a result too if it had started.
func (e *Engine) Execute(ctx context.Context, call Call) (*client.Result, error) {
	if err := checkToolsCall(&call); err != nil {
		return nil, err
	}
	if call.Events != nil {
		return e.streamed(ctx, &call)
	}
	return e.dispatch(ctx, &call, nil)
}

func (e *Engine) dispatch(ctx context.Context, call *Call, events *feed) (result *client.Result, err error) {
	defer memory.Of(ctx).Work()()
	x := e.newExecution(call)
	x.output.feed = events
	if call.IdempotencyKey == "" {
		return x.execute(ctx)
	}
	if x.claim, err = e.claim(call.Principal, call.IdempotencyKey, "execution", call.Sandbox, call.Request, "", nil); err != nil {
		return nil, err
	}
	if call.Sandbox != "" {
		// Its holder answers, but an answer outlives its sandbox.
		if _, err := e.Sandbox(ctx, call.Principal, call.Sandbox); err != nil && !errors.Is(err, problem.ErrNoSandbox) {
			return nil, err
		}
	}
	result, err = e.ledger.Once(ctx, *x.claim, e.config.Max.Timeout(), x.execute)
	if err == nil && result.ID != x.job.ID {
		events.replay(result)
	}
	return result, problem.Wrap(err)
}

// claim returns that of an idempotency key for a request.
func (e *Engine) claim(who Principal, key string, request ...any) (*store.Answer, error) {
	if e.config.Store == nil {
		return nil, errNoLedger
	}
	claim, err := ledger.Key(who.Owner, key, request...)
	return &claim, cmp.Or(who.check(), checkName("the idempotency key", key), err)
}

// An execution is a call under way.
type execution struct {
	engine  *Engine
	call    *Call
	claim   *store.Answer    // nil without an idempotency key
	sandbox *sandbox.Sandbox // nil in a one-shot
	beside  bool             // it starts a process, and so does not wait for the sandbox's turn
	tools   *tools.Broker    // nil unless the caller offers any
	batch   *Batch           // that it stands for, if any
	cancel  context.CancelCauseFunc

	registered time.Time
	hasSlot    atomic.Bool

	// The policy judges, the receipt names and the box is sent these same bytes.
	guest guest.Call
	job   sandbox.Job

	output output
	seen   Observation
}

func (e *Engine) newExecution(call *Call) *execution {
	return &execution{engine: e, call: call, job: sandbox.Job{ID: ids.New()}}
}

func (x *execution) execute(ctx context.Context) (result *client.Result, err error) {
	x.seen.Arrived = time.Now()
	err = x.admitted(ctx, func(ctx context.Context) (err error) {
		result, err = x.run(ctx)
		return err
	})
	x.observe(ctx, result, err)
	return result, problem.Wrap(err)
}

// admitted takes a call through its checks, the policy and the queue, and then
// does its work, with its sandbox's turn and a slot.
func (x *execution) admitted(ctx context.Context, work func(context.Context) error) error {
	done, err := x.prepare(ctx)
	if err != nil {
		return err
	}
	defer done()
	return x.queued(ctx, x.mayQueue, work)
}

// mayQueue applies the tenant's share of the disk and the policy, and waits while memory is short.
func (x *execution) mayQueue(ctx context.Context) error {
	tenant := x.call.Principal.Tenant
	if err := x.engine.disk.TakeLedger(tenant, 0); err != nil {
		return err
	}
	if err := x.judge(ctx); err != nil {
		return err
	}
	// It waits without its sandbox's turn, so that the sandbox can make way too.
	return x.engine.memory.AwaitRoom(ctx, tenant)
}

// queued is admitted from where a call can be cancelled. check may be nil.
func (x *execution) queued(ctx context.Context, check, work func(context.Context) error) error {
	e := x.engine
	ctx, x.cancel = context.WithCancelCause(ctx)
	defer x.cancel(nil)
	if err := e.register(x); err != nil {
		return err
	}
	defer e.unregister(x)
	if check != nil {
		if err := check(ctx); err != nil {
			return err
		}
	}
	var turn admission.Turn
	if s := x.sandbox; s != nil {
		leave, err := s.Join(x.cancel)
		if err != nil {
			return err
		}
		defer leave()
		if !x.beside {
			turn = s.Turn
		}
	}
	slot, err := e.gate.Enter(ctx, x.call.Principal.Tenant, turn, x.call.Wait)
	if err != nil {
		return err
	}
	defer turn.Release()
	defer e.gate.Leave(slot)
	x.seen.Admitted = time.Now()
	x.hasSlot.Store(true)
	return work(ctx)
}

// run readies a sandbox, runs the code in it, and commits the result.
func (x *execution) run(ctx context.Context) (result *client.Result, err error) {
	begin := x.engine.sandboxes.OneShot
	if x.sandbox != nil {
		begin = x.sandbox.Begin
	}
	meter := newMeter(ctx, x.cancel)
	x.output.meter, x.job.Room, x.job.Streamed = meter, meter.take, x.output.feed != nil
	run, err := begin(ctx, &x.job)
	if err != nil {
		return nil, err
	}
	x.seen.Started = time.Now()
	x.output.begin(x.job.ID, x.job.Asked.Limits.OutputBytes)
	x.guest.Variables = x.withNetworkVariables()
	disconnect := x.connectTools(ctx)
	outcome, err := run.Exec(ctx, x.guest, &x.output)
	disconnect(run)
	if x.seen.Ended = time.Now(); err == nil {
		meter.take(x.output.resultBytes())
	}
	if err = cmp.Or(meter.verdict(outcome), err); err != nil {
		return nil, run.Fail(ctx, err)
	}
	envelope, err := run.Commit(ctx, func(n *ledger.Entry, outputs *sandbox.Outputs) { result = x.conclude(n, outcome, outputs) })
	if err != nil {
		return nil, run.Fail(ctx, err)
	}
	result.Receipt = envelope
	return result, nil
}

// conclude makes the result, and makes n its receipt.
func (x *execution) conclude(n *ledger.Entry, outcome box.Outcome, outputs *sandbox.Outputs) *client.Result {
	result, completed := x.output.result(x.job.ID, outcome, outputs)
	result.Network = n.Observed.Network
	for i := range result.Files {
		result.Files[i].Omitted = result.Files[i].Omitted || x.call.Detach
	}
	// A bash script cannot report its end, and says so before it starts.
	n.Reported.Completed = completed && (x.guest.Language != guest.Bash || result.Status == client.StatusOK)
	if n.Record(result); x.claim != nil {
		x.engine.ledger.Answer(*x.claim, n, result)
		keep := n.Signed
		n.Signed = func() error {
			if err := x.engine.disk.TakeNeeded(x.claim.Owner.Tenant, answerSize(result), 0); err != nil {
				return err
			}
			return keep()
		}
	}
	return result
}

func (e *Engine) register(x *execution) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.draining {
		return problem.ErrDraining
	}
	e.calls[x.job.ID], x.registered = x, time.Now()
	e.active.Add(1)
	return nil
}

func (e *Engine) unregister(x *execution) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.calls, x.job.ID)
	e.active.Done()
}

// Observation describes a call that has its answer.
type Observation struct {
	Execution string
	Asked     receipt.Requested

	Status client.Status // empty if there is no result, unless the caller gave up
	Code   string        // the problem's, if there is no status
	Usage  client.Usage

	// The call's steps, in order. One that it did not reach is zero.
	Arrived, Admitted, Started, Ended, Answered time.Time
}

func (x *execution) observe(ctx context.Context, result *client.Result, err error) {
	e, seen := x.engine, &x.seen
	switch {
	case err == nil:
		seen.Status, seen.Usage = result.Status, result.Usage
		e.health.passed()
	case errors.Is(err, context.Canceled):
		seen.Status = client.StatusCancelled // by its caller, which is no fault of the server's
	default:
		failure := problem.Explain(err)
		if seen.Code = failure.Problem.Code; failure.Problem.Status >= http.StatusInternalServerError && !seen.Admitted.IsZero() {
			e.health.doubt()
			e.config.Log.ErrorContext(ctx, "a call failed", "execution", x.job.ID, "tenant", x.call.Principal.Tenant, "error", failure)
		}
	}
	if e.config.Observe != nil {
		seen.Execution, seen.Asked, seen.Answered = x.job.ID, x.job.Asked, time.Now()
		e.config.Observe(ctx, *seen)
	}
}
