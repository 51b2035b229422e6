package box

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// exchange is a request that awaits its answer. An authentic frame may still
// come from a box that a guest has taken over, so each is held to the limits here.
type exchange struct {
	number uint64
	done   chan struct{}
	err    error

	// The rest is for an Exec.
	sink        Sink
	outputLimit int64
	kept        [3]int64 // by channel.Stream
	room        int64    // for files
	changes     int
	file        io.WriteCloser // nil once the sink has failed
	fileLeft    int64
	outcome     Outcome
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
	case x.sink != nil && out.GetFile() != nil:
		return false, x.takeFile(out.GetFile())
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

func (x *exchange) takeFile(file *channel.File) error {
	entry := Entry{Path: string(file.Path), Executable: file.Executable, Folder: file.Folder, Removed: file.Removed}
	hasBytes := !file.Folder && !file.Removed
	x.changes++
	switch {
	case !channel.ValidPath(entry.Path):
		return violation("a file has a bad path")
	case x.changes > 4*channel.MaxEntries || file.Size > uint64(x.room) || !hasBytes && file.Size > 0:
		return violation("files past their limit")
	}
	entry.Size = int64(file.Size)
	x.room, x.fileLeft = x.room-entry.Size, entry.Size
	if x.err == nil {
		if x.file, x.err = x.sink.Change(entry); x.err != nil {
			x.file = nil
		}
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
		ProcessesHit: ended.ProcessesHit, WorkspaceHit: ended.WorkspaceHit, FilesCut: ended.FilesCut,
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
