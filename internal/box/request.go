package box

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// request is a stream that awaits its answer. An authentic frame may still come
// from a box that a guest has taken over, so each is held to the limits here.
type request struct {
	box    *Box
	stream *channel.Stream

	// For an Exec or a Save.
	changeSink ChangeSink
	room       workspace.Usage // what the box may still send
	changes    int
	sinkErr    error

	// For an Exec or a Start.
	outputs     []func([]byte) // by channel.Pipe
	outputLimit int64
	longerBy    int64 // than channel.MaxReport, of a dialogue's report
	kept        [3]int64
	outcome     Outcome
}

// expectChanges bounds them by the most that an honest box sends: each entry
// may be removed, put, and named as not kept, and there may be several times too many.
func (r *request) expectChanges(sink ChangeSink, limits receipt.Limits) {
	room := workspace.Room(limits.WorkspaceMiB<<20, limits.WorkspaceEntries)
	r.changeSink, r.room = sink, workspace.Usage{Bytes: room.Bytes, Entries: 8*room.Entries + 4096, Names: 8 * room.Names}
}

// finish sends the request's body, if it has one, and takes all that comes back.
// A guest may then run for so long.
func (r *request) finish(ctx context.Context, runs time.Duration, body func() error) error {
	cancel := func() {
		r.box.expect(r, 0)
		r.stream.Cancel()
	}
	stop := context.AfterFunc(ctx, cancel)
	var bodyErr error
	if body != nil {
		bodyErr = body()
	}
	if errors.Is(bodyErr, channel.ErrStopped) {
		bodyErr = nil // the answer will say why
	}
	if bodyErr != nil {
		cancel()
	} else if ctx.Err() == nil {
		r.box.expect(r, runs)
	}
	r.stream.Flush()
	err := r.await()
	if !stop() {
		bodyErr = cmp.Or(bodyErr, context.Cause(ctx))
	}
	// A call that was cancelled still has an outcome.
	if bodyErr != nil && (errors.Is(err, ErrFailed) || err == nil && r.outputs == nil) {
		return fmt.Errorf("%w: %w", ErrFailed, bodyErr)
	}
	return err
}

// await takes frames up to the answer.
func (r *request) await() error {
	for {
		frame, err := r.stream.Receive()
		if err == nil {
			err = r.take(frame)
		}
		if err != nil || frame.IsAnswer() {
			return r.conclude(frame, err)
		}
	}
}

// conclude ends the request with its answer, or ends the box with err.
func (r *request) conclude(answer *channel.Frame, err error) error {
	defer r.box.forget(r)
	// Nothing is believed of a box that has broken the rules, on any stream.
	if err != nil || errors.Is(r.box.Err(), ErrViolation) {
		r.box.destroy(err)
		return r.box.Err()
	}
	if failed := answer.GetFailed(); failed != nil {
		return failure(failed)
	}
	return r.sinkErr
}

// take handles a frame. An error destroys the box.
func (r *request) take(frame *channel.Frame) error {
	switch {
	case frame.GetFailed() != nil, r.outputs == nil && frame.GetDone() != nil:
		return nil
	case r.outputs != nil && frame.GetOutput() != nil:
		return r.takeOutput(frame.GetOutput())
	case r.changeSink != nil && frame.GetChange() != nil:
		return r.takeChange(frame.GetChange())
	case r.outputs != nil && frame.GetEnded() != nil:
		return r.takeEnded(frame.GetEnded())
	}
	return channel.Violation("a frame is no answer to its request")
}

func (r *request) takeOutput(output *channel.Output) error {
	if output.Pipe < 0 || int(output.Pipe) >= len(r.outputs) || len(output.Data) == 0 {
		return channel.Violation("output is empty, or from an unknown pipe")
	}
	limit := r.outputLimit
	if output.Pipe == channel.Pipe_PIPE_REPORT {
		limit = channel.MaxReport + r.longerBy
	}
	if r.kept[output.Pipe] += int64(len(output.Data)); r.kept[output.Pipe] > limit {
		return channel.Violation("output past its limit")
	}
	r.outputs[output.Pipe](output.Data)
	return nil
}

func (r *request) takeChange(message *channel.Change) error {
	change, err := workspace.ParseChange(message)
	if err != nil {
		return channel.Violation(err.Error())
	}
	if change.Op == workspace.Forget {
		return channel.Violation("a change is one that only the server may send")
	}
	r.changes++
	r.room.Bytes -= change.Size
	r.room.Names -= int64(len(change.Path) + len(change.Target))
	if r.changes > r.room.Entries || r.room.Bytes < 0 || r.room.Names < 0 {
		return channel.Violation("files past their limit")
	}
	if r.changes%256 == 1 {
		r.box.expect(r, 0)
	}
	var file io.WriteCloser
	if r.sinkErr == nil {
		file, r.sinkErr = r.changeSink.Change(change)
	}
	if r.sinkErr == nil && file != nil {
		defer func() { r.sinkErr = cmp.Or(r.sinkErr, file.Close()) }()
	}
	// Once the sink has failed, the rest is read and dropped.
	return r.stream.ReceiveContent(change.Size, func(data []byte) {
		if r.sinkErr == nil && file != nil {
			_, r.sinkErr = file.Write(data)
		}
	})
}

func (r *request) takeEnded(ended *channel.Ended) error {
	if _, known := channel.Stop_name[int32(ended.Stop)]; !known || len(ended.Totals) != len(r.kept) ||
		ended.Signal < 0 || ended.Signal > 64 || ended.GetExitCode() < 0 || ended.GetExitCode() > 255 {
		return channel.Violation("a call's ending makes no sense")
	}
	for i, total := range ended.Totals {
		if bounded(total) < r.kept[i] {
			return channel.Violation("more output was kept than written")
		}
	}
	r.outcome = Outcome{
		Signal: int(ended.Signal), Stop: ended.Stop,
		Wall: time.Duration(bounded(ended.WallNs)), CPU: time.Duration(bounded(ended.CpuNs)), PeakMemoryBytes: bounded(ended.PeakMemoryBytes),
		StdoutTotal: bounded(ended.Totals[0]), StderrTotal: bounded(ended.Totals[1]), ReportTotal: bounded(ended.Totals[2]),
		StateLost: ended.StateLost, NewInterpreter: ended.NewInterpreter, RolledBack: ended.RolledBack,
		ProcessesHit: ended.ProcessesHit, BytesHit: ended.BytesHit, EntriesHit: ended.EntriesHit, OutputLeftOpen: ended.OutputLeftOpen,
	}
	if ended.ExitCode != nil {
		r.outcome.ExitCode = new(int(*ended.ExitCode))
	}
	return nil
}

func bounded(n uint64) int64 { return int64(min(n, math.MaxInt64)) }

// result returns the outcome of a guest that was started then, given the request's error.
func (r *request) result(started time.Time, err error) (Outcome, error) {
	switch {
	case err == nil:
		return r.outcome, nil
	case r.box.shape.Capacity > 1 || !errors.Is(err, errOutOfMemory) && !errors.Is(err, errCrashed):
		return Outcome{}, err
	}
	// Here a memory kill or a crash takes the whole box, which held no other guest.
	outcome := Outcome{Signal: sigkill, Wall: time.Since(started), StdoutTotal: r.kept[0], StderrTotal: r.kept[1], ReportTotal: r.kept[2]}
	if errors.Is(err, errServerMemory) {
		outcome.Stop = StopServerMemory
	} else if errors.Is(err, errOutOfMemory) {
		outcome.Stop = StopMemory
	}
	if r.changes > 0 {
		return outcome, err // the sink has only part of them
	}
	return outcome, nil
}

func failure(failed *channel.Failed) error {
	kind := map[channel.Reason]error{
		channel.Reason_REASON_NO_SPACE:        ErrNoSpace,
		channel.Reason_REASON_BAD_PATH:        ErrBadPath,
		channel.Reason_REASON_STATE_LOST:      ErrStateLost,
		channel.Reason_REASON_NO_PROCESS:      ErrNoProcess,
		channel.Reason_REASON_CALL_ENDED:      ErrCallEnded,
		channel.Reason_REASON_NEW_INTERPRETER: ErrNewInterpreter,
	}[failed.Reason]
	if kind != nil {
		return kind
	}
	return fmt.Errorf("%w: %s", ErrFailed, printable(failed.Message))
}
