package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/pool"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A Job is what a call brings to a sandbox, besides its code.
type Job struct {
	ID           string
	Asked        receipt.Requested
	Network      egress.Grant // as far as it is allowed to this call
	Inputs       []Input
	Cwd          string // absolute, or empty
	IfGeneration *int64
	Zygote       guest.Zygote // in which a one-shot is likely to run fastest
	Saves        bool         // it is a cell in state variables
	Streamed     bool         // its caller learns its id, and may cancel it through another server

	// Dialogue is about the caller's tools, or with the other side of a grading.
	Dialogue *box.Dialogue

	IgnoreFiles bool  // nobody wants those that a one-shot writes
	InlineBytes int64 // of output files to return with their content; negative for none
	// Room, if set, reports whether the server has memory for so many more bytes of the call's result.
	Room func(bytes int64) bool
	// SaveFile, in a one-shot, is given each output file whatever its size.
	SaveFile func(path string, executable bool) (io.WriteCloser, error)
}

// Output takes what a call writes, other than files. The call waits for
// it, so it must not wait for a client. It must not keep the bytes.
type Output interface {
	Stdout([]byte)
	Stderr([]byte)
	Reports() *guest.Reader
}

// A Run is a call whose sandbox is ready. From here on it gets an entry in the
// ledger whatever happens: call Exec, then Commit, and Fail if either fails.
type Run interface {
	Exec(ctx context.Context, call guest.Call, out Output) (box.Outcome, error)
	// Observed is that of the entry, for what a failure must record too.
	Observed() *receipt.Observed
	// Commit has conclude complete the entry, and stores that with all that the call changed.
	Commit(ctx context.Context, conclude func(*ledger.Entry, *Outputs)) (receipt.Envelope, error)
	// Fail records that the call has no result, and returns the error for its caller.
	Fail(ctx context.Context, cause error) error
}

// run is what a one-shot's Run and a kept sandbox's have in common.
type run struct {
	*Job
	registry *Registry
	lease    *pool.Lease
	entry    *ledger.Entry
	changes  changes
	keeper   *keeper      // nil unless the call may load and save variables
	outcome  *box.Outcome // nil until the box has given one

	marking  sync.Mutex
	finished bool
}

// errDiedEarly says that a box died before it was sent a call, which can go to another.
var errDiedEarly = errors.New("before the call")

func diedEarly(err error) error {
	if errors.Is(err, box.ErrDead) {
		return fmt.Errorf("%w, %w", errDiedEarly, err)
	}
	return err
}

func (r *run) begin(lease *pool.Lease) {
	r.lease, r.entry = lease, newEntry(receipt.KindExecution, r.ID, r.Asked, lease)
	r.changes.inlineRoom, r.changes.room = r.InlineBytes, r.Room
}

// newEntry begins the receipt of something that runs in a box.
func newEntry(kind receipt.Kind, id string, asked receipt.Requested, in *pool.Lease) *ledger.Entry {
	n := ledger.NewEntry(kind, asked)
	n.Execution, n.Observed.Environment = id, in.Environment()
	n.Observed.Backend, n.Observed.Protections = in.Backend()
	return n
}

// mark notes in the store that the call is running, unless it has finished.
func (r *run) mark(ctx context.Context, keep time.Duration) error {
	r.marking.Lock()
	defer r.marking.Unlock()
	if r.finished {
		return nil
	}
	r.entry.With.Finished = r.ID
	return r.registry.Ledger.Mark(ctx, r.entry, time.Now().Add(r.Asked.Limits.Timeout()+r.Asked.Limits.ToolWait()+time.Hour+keep))
}

func (r *run) Observed() *receipt.Observed {
	r.finish()
	return &r.entry.Observed
}

// finish makes the entry safe to complete.
func (r *run) finish() {
	r.marking.Lock()
	defer r.marking.Unlock()
	r.finished = true
}

type sink struct {
	Output
	*changes
}

func (s sink) Report(p []byte) { _, _ = s.Reports().Write(p) }

// died reports whether the call ended a memory sandbox's interpreter for good.
func (r *run) died() bool { return r.outcome.StateLost && !r.outcome.RolledBack }

// exec returns an error only for what is the server's own doing.
func (r *run) exec(ctx context.Context, call guest.Call, how box.Call, out Output) (_ box.Outcome, err error) {
	if k := r.keeper; k != nil {
		var cancel func()
		ctx, cancel = context.WithCancel(ctx)
		defer func() { cancel(); err = cmp.Or(k.close(), err) }()
		call.Saved, how.Dialogue, out.Reports().Keeper = &k.told, k.dialogue(cancel).Beside(how.Dialogue), k
	}
	how.Payload = call.Encode()
	outcome, err := r.lease.Exec(ctx, how, sink{out, &r.changes})
	switch {
	case err == nil:
	case outcome.Signal != 0: // the guest took its box down while its changes were on their way
		r.changes.drop()
		r.changes.interrupted = true
	case ctx.Err() != nil && errors.Is(err, box.ErrFailed) && errors.Is(err, context.Cause(ctx)):
		outcome = box.Outcome{Stop: box.StopCancel} // before the whole call had reached the box
	default:
		return outcome, err
	}
	if r.entry != nil { // it is a call, whose receipt counts this even if it fails from here on
		r.entry.Used.CPU, r.entry.Used.Wall = outcome.CPU, outcome.Wall
		r.lease.Counted.Add(int64(outcome.CPU))
	}
	if r.outcome = &outcome; outcome.Stop == box.StopCancel && errors.Is(context.Cause(ctx), problem.ErrDraining) {
		return outcome, problem.ErrDraining
	}
	return outcome, cmp.Or(r.changes.err, r.changes.batch.Close())
}

// write is never abandoned half-way, which would pass for a failure of the box.
func (r *Registry) write(ctx context.Context, to *pool.Lease, changes []workspace.Change, open func(workspace.Entry) (io.ReadCloser, error)) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var size int64
	for _, change := range changes {
		if change.HasContent() {
			size += change.Footprint()
		}
	}
	admitted, err := r.Memory.Admit(ctx, to.Tenant, size)
	if err != nil {
		return err
	}
	defer admitted()
	err = to.Write(context.WithoutCancel(ctx), changes, open)
	if own, ok := errors.AsType[*problem.Error](err); ok {
		return own // the server's disk has failed, not the box
	}
	return err
}
