package box

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// exchange is a request that awaits its answer. An authentic frame may still
// come from a box that a guest has taken over, so each is held to the limits here.
type exchange struct {
	number uint64
	done   chan struct{}
	err    error

	progress func() // called now and then while changes come

	// For an Exec or a Save.
	changeSink ChangeSink
	room       workspace.Usage // what the box may still send
	changes    int
	file       io.WriteCloser // nil once the sink has failed
	fileLeft   int64

	// For an Exec.
	sink        Sink
	outputLimit int64
	kept        [3]int64 // by channel.Stream
	outcome     Outcome
}

// expectChanges bounds them by the most that an honest box sends: each entry
// may be removed, put, and named as not kept, and there may be several times too many.
func (x *exchange) expectChanges(sink ChangeSink, limits Limits) {
	room := limits.Room()
	x.changeSink, x.room = sink, workspace.Usage{Bytes: room.Bytes, Entries: 8*room.Entries + 4096, Names: 8 * room.Names}
}

// take handles a frame, and reports whether it ends the exchange. An error destroys the box.
func (x *exchange) take(out *channel.SandboxOut) (last bool, err error) {
	if chunk := out.GetChunk(); chunk != nil || x.fileLeft > 0 {
		return false, x.takeChunk(chunk.GetData())
	}
	switch {
	case out.GetFailed() != nil:
		x.err = failure(out.GetFailed())
		return true, nil
	case x.sink == nil && out.GetDone() != nil:
		return true, nil
	case x.sink != nil && out.GetOutput() != nil:
		return false, x.takeOutput(out.GetOutput())
	case x.changeSink != nil && out.GetChange() != nil:
		return false, x.takeChange(out.GetChange())
	case x.sink != nil && out.GetEnded() != nil:
		return true, x.takeEnded(out.GetEnded())
	}
	return false, violation("a frame is no answer to its request")
}

func (x *exchange) takeOutput(output *channel.Output) error {
	write, limit := x.sink.Stdout, x.outputLimit
	switch output.Stream {
	case channel.Stream_STREAM_STDOUT:
	case channel.Stream_STREAM_STDERR:
		write = x.sink.Stderr
	case channel.Stream_STREAM_REPORT:
		write, limit = x.sink.Report, channel.MaxReport
	default:
		return violation("output on an unknown stream")
	}
	if x.kept[output.Stream] += int64(len(output.Data)); x.kept[output.Stream] > limit {
		return violation("output past its limit")
	}
	write(output.Data)
	return nil
}

func (x *exchange) takeChange(message *channel.Change) error {
	change, err := workspace.ParseChange(message)
	if err != nil {
		return violation(err.Error())
	}
	if change.Op == workspace.Forget {
		return violation("a change is one that only the server may send")
	}
	x.changes++
	x.room.Bytes -= change.Size
	x.room.Names -= int64(len(change.Path) + len(change.Target))
	if x.changes > x.room.Entries || x.room.Bytes < 0 || x.room.Names < 0 {
		return violation("files past their limit")
	}
	if x.changes%256 == 0 {
		x.progress()
	}
	if x.fileLeft = change.Size; x.err == nil {
		if x.file, x.err = x.changeSink.Change(change); x.err != nil {
			x.file = nil
		}
	}
	if len(message.Data) > 0 {
		return x.takeChunk(message.Data)
	}
	if x.fileLeft == 0 {
		x.closeFile()
	}
	return nil
}

func (x *exchange) takeChunk(data []byte) error {
	if len(data) == 0 || int64(len(data)) > x.fileLeft {
		return violation("a file is not of the size announced")
	}
	x.fileLeft -= int64(len(data))
	if x.file != nil {
		_, x.err = x.file.Write(data)
	}
	if x.fileLeft == 0 || x.err != nil {
		x.closeFile()
	}
	return nil
}

func (x *exchange) closeFile() {
	if x.file != nil {
		x.err, x.file = cmp.Or(x.err, x.file.Close()), nil
	}
}

func (x *exchange) takeEnded(ended *channel.Ended) error {
	if _, known := channel.Stop_name[int32(ended.Stop)]; !known || len(ended.Totals) != len(x.kept) ||
		ended.Signal < 0 || ended.Signal > 64 || ended.GetExitCode() < 0 || ended.GetExitCode() > 255 {
		return violation("a call's ending makes no sense")
	}
	for i, total := range ended.Totals {
		if bounded(total) < x.kept[i] {
			return violation("more output was kept than written")
		}
	}
	x.outcome = Outcome{
		Signal: int(ended.Signal), Stop: ended.Stop,
		Wall: time.Duration(bounded(ended.WallNs)), CPU: time.Duration(bounded(ended.CpuNs)), PeakMemoryBytes: bounded(ended.PeakMemoryBytes),
		StdoutTotal: bounded(ended.Totals[0]), StderrTotal: bounded(ended.Totals[1]), ReportTotal: bounded(ended.Totals[2]),
		StateLost: ended.StateLost, RolledBack: ended.RolledBack,
		ProcessesHit: ended.ProcessesHit, BytesHit: ended.BytesHit, EntriesHit: ended.EntriesHit,
	}
	if ended.ExitCode != nil {
		x.outcome.ExitCode = new(int(*ended.ExitCode))
	}
	return nil
}

func bounded(n uint64) int64 { return int64(min(n, math.MaxInt64)) }

// finish wakes the caller. cause is nil unless the box has ended.
func (x *exchange) finish(cause error) {
	x.closeFile()
	if x.err = cmp.Or(cause, x.err); x.err != nil {
		x.outcome = Outcome{}
	}
	close(x.done)
}

// brokenChange returns err if the sink was left with part of a call's changes.
func (x *exchange) brokenChange(err error) error {
	if x.changes > 0 {
		return err
	}
	return nil
}

func failure(failed *channel.Failed) error {
	kind := map[channel.Reason]error{
		channel.Reason_REASON_NO_SPACE:   ErrNoSpace,
		channel.Reason_REASON_BAD_PATH:   ErrBadPath,
		channel.Reason_REASON_STATE_LOST: ErrStateLost,
	}[failed.Reason]
	if kind != nil {
		return kind
	}
	return fmt.Errorf("%w: %s", ErrFailed, printable(failed.Message))
}
