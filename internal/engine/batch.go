package engine

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A Batch is any number of one-shots with one receipt between them.
type Batch struct {
	// Main is the program that the receipt names.
	Main *Program

	slot  chan admission.Slot // the one with which it came in, until a one-shot takes it
	mu    sync.Mutex
	entry *ledger.Entry // nil until a one-shot has its sandbox
	cpu   atomic.Int64  // nanoseconds, of the one-shots that have ended
}

// A Program is a request that has been checked, to run any number of times.
type Program struct{ x *execution }

// Limits returns those in force.
func (p *Program) Limits() client.Limits { return p.x.job.Asked.Limits }

// NewBatch checks its main request. No stdin that the program is given later may be longer than the request's.
func (e *Engine) NewBatch(ctx context.Context, who Principal, main client.Request) (b *Batch, err error) {
	b = &Batch{slot: make(chan admission.Slot, 1)}
	b.Main, err = e.newProgram(ctx, who, main)
	return b, err
}

// ID is the batch's execution.
func (b *Batch) ID() string { return b.Main.x.job.ID }

// Add checks another request.
func (b *Batch) Add(ctx context.Context, request client.Request) (*Program, error) {
	return b.Main.x.engine.newProgram(ctx, b.Main.x.call.Principal, request)
}

func (e *Engine) newProgram(ctx context.Context, who Principal, request client.Request) (*Program, error) {
	x := e.newExecution(&Call{Principal: who, Request: request})
	done, err := x.prepare(ctx)
	if err != nil {
		return nil, problem.Wrap(err)
	}
	done()
	x.job.Zygote = x.guest.Zygote(e.config.Preload, guest.StandardModules())
	x.job.Asked.Stdin, x.job.Asked.Arguments = "", "" // the receipt is not of any one run
	return &Program{x}, nil
}

// Judge applies the policy to a program with some stdin. Call it before Run, for each
// that is to run. A refusal's receipt is of the main program, as another may hold secrets.
func (b *Batch) Judge(ctx context.Context, p *Program, stdin string) error {
	main := b.Main.x
	if main.engine.config.Policy == nil {
		return nil
	}
	p.x.guest.Stdin = []byte(stdin)
	return problem.Wrap(main.engine.judge(ctx, nil, b.ID(), &main.job.Asked, p.x.policyInput()))
}

// Run admits the batch as one call, and has work start its one-shots. Then it
// commits the receipt, which conclude completes. An error is never the code's doing.
func (b *Batch) Run(ctx context.Context, work func(context.Context) error, conclude func(*receipt.Receipt)) (receipt.Envelope, error) {
	defer memory.Of(ctx).Work()()
	x := b.Main.x
	x.batch = b
	e, tenant := x.engine, x.call.Principal.Tenant
	ctx, x.cancel = context.WithCancelCause(ctx)
	defer x.cancel(nil)
	if err := e.register(x); err != nil {
		return receipt.Envelope{}, problem.Wrap(err)
	}
	defer e.unregister(x)

	err := e.disk.TakeLedger(tenant, 0)
	if err == nil {
		err = b.admitted(ctx, work)
	}
	if b.entry != nil {
		b.entry.Used.CPU, b.entry.Used.Wall = time.Duration(b.cpu.Load()), time.Since(b.entry.Observed.Started)
	}
	if err == nil {
		conclude(&b.entry.Receipt)
		if err = e.ledger.Record(ctx, b.entry); err == nil {
			return b.entry.Envelope, nil
		}
	}
	if b.entry != nil {
		if failure := b.entry.Failure(err); e.ledger.Record(ctx, failure) == nil {
			err = failure.Attach(err)
		}
	}
	return receipt.Envelope{}, problem.Wrap(err)
}

func (b *Batch) admitted(ctx context.Context, work func(context.Context) error) error {
	slot, err := b.enter(ctx, false)
	if err != nil {
		return err
	}
	b.slot <- slot
	b.Main.x.hasSlot.Store(true)
	err = work(ctx)
	if len(b.slot) > 0 {
		b.Main.x.engine.gate.Leave(<-b.slot)
	}
	return err
}

func (b *Batch) enter(ctx context.Context, patient bool) (admission.Slot, error) {
	select {
	case slot := <-b.slot:
		return slot, nil
	default:
	}
	e, tenant := b.Main.x.engine, b.Main.x.call.Principal.Tenant
	if err := e.memory.AwaitRoom(ctx, tenant); err != nil {
		return admission.Slot{}, err
	}
	return e.gate.Enter(ctx, tenant, admission.Turn{}, patient)
}

// A Shot is one run of a program.
type Shot struct {
	Program *Program
	Stdin   string
	// Done is given the result, which has no receipt and no files, and which it must not keep.
	Done func(*client.Result)

	// The rest is for one of a pair.
	Peer     *guest.Peer
	Dialogue *box.Dialogue
	Heard    func(guest.ToolCall) bool // as a guest.Reader's OnToolCall
	Garbled  func()                    // as its OnBroken
	Stop     context.Context           // its end cancels the one-shot, and is no error
}

// maxShotReport is all the memory that a one-shot's report gets, so that a flood costs its code and does not fail the batch.
const maxShotReport = 3 * (guest.MaxPeerMessage + 2<<20)

// Shoot runs a one-shot, once it has a slot.
func (b *Batch) Shoot(ctx context.Context, shot Shot) error {
	x := b.newShot(ctx, shot)
	slot, err := b.enter(ctx, true)
	if err != nil {
		return err
	}
	defer x.engine.gate.Leave(slot)
	x.seen.Admitted = time.Now()
	run, err := x.engine.sandboxes.OneShot(x.ctx, &x.job)
	if err != nil {
		x.cancel(nil)
		return err
	}
	return b.finish(ctx, x, run)
}

// ShootPair runs two one-shots at once. They take turns, so they share a slot, and neither can be left waiting for one.
func (b *Batch) ShootPair(ctx context.Context, first, second Shot) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	pair := [2]*shooting{b.newShot(ctx, first), b.newShot(ctx, second)}
	slot, err := b.enter(ctx, true)
	if err != nil {
		return err
	}
	e := b.Main.x.engine
	defer e.gate.Leave(slot)
	pair[0].seen.Admitted, pair[1].seen.Admitted = time.Now(), time.Now()
	runs, err := e.sandboxes.OneShotPair(ctx, [2]*sandbox.Job{&pair[0].job, &pair[1].job})
	if err != nil {
		return err
	}
	var both sync.WaitGroup
	for i, x := range pair {
		both.Go(func() {
			if err := b.finish(ctx, x, runs[i]); err != nil {
				cancel(err)
			}
		})
	}
	both.Wait()
	return context.Cause(ctx)
}

type shooting struct {
	*execution
	Shot
	ctx context.Context
}

func (b *Batch) newShot(ctx context.Context, shot Shot) *shooting {
	from := shot.Program.x
	x := &shooting{execution: &execution{engine: from.engine, call: from.call, guest: from.guest, job: from.job}, Shot: shot}
	x.job.ID, x.seen.Arrived = b.ID(), time.Now()
	x.guest.Stdin, x.guest.Peer, x.job.Dialogue = []byte(shot.Stdin), shot.Peer, shot.Dialogue
	x.ctx, x.cancel = context.WithCancelCause(ctx)
	x.output.meter = newMeter(x.ctx, x.cancel)
	x.job.IgnoreFiles = true
	return x
}

func (b *Batch) finish(ctx context.Context, x *shooting, run sandbox.Run) (err error) {
	defer x.cancel(nil)
	meter, report, reportBytes := x.output.meter, &x.output.report, int64(0)
	defer func() { memory.Of(ctx).Release(meter.taken.Load()) }()
	b.begin(run.Observed())
	x.output.begin(x.job.ID, x.job.Asked.Limits.OutputBytes)
	report.OnToolCall, report.OnBroken = x.Heard, x.Garbled
	report.Room = func(bytes int64) bool {
		reportBytes += bytes
		return reportBytes <= maxShotReport && meter.take(bytes)
	}
	running, stop := context.WithCancel(x.ctx)
	defer stop()
	if x.Stop != nil {
		defer context.AfterFunc(x.Stop, stop)()
	}

	x.seen.Started = time.Now()
	outcome, err := run.Exec(running, x.guest, &x.output)
	x.seen.Ended = time.Now()
	b.cpu.Add(int64(outcome.CPU))
	var result *client.Result
	switch err = cmp.Or(context.Cause(ctx), meter.verdict(outcome), err); {
	case err != nil:
	case outcome.Stop == box.StopServerMemory:
		err = problem.Unavailable(nil, "the code was stopped, as the server is short of memory")
	default:
		result, _ = x.output.result(x.job.ID, outcome, &sandbox.Outputs{})
		x.Done(result)
	}
	x.observe(ctx, result, err)
	return err
}

// begin starts the receipt, with where the first one-shot runs.
func (b *Batch) begin(seen *receipt.Observed) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.entry == nil {
		b.entry = ledger.NewEntry(receipt.KindGrading, b.Main.x.job.Asked)
		b.entry.Execution, b.entry.Observed = b.ID(), *seen
	}
}
