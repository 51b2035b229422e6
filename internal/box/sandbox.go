package box

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// patience is how long past its limits a box may take over a request. After
// that a frame has been lost or the box is stuck, and it is destroyed.
const patience = 2 * time.Minute

const sigkill = 9

// Sandbox is a sandbox in a box. It takes one request at a time.
type Sandbox struct {
	box    *Box
	id     uint64
	spec   Spec
	opened bool
	closed bool
}

// Open returns a new sandbox. The box hears of it with its first request.
func (b *Box) Open(spec Spec) *Sandbox {
	return &Sandbox{box: b, id: b.lastID.Add(1), spec: spec}
}

// Claim waits until a box that takes one sandbox at a time has cleared the last
// away. If the box ended instead, for what that one left behind, Claim fails and
// nothing has run.
func (s *Sandbox) Claim(ctx context.Context) error {
	if s.box.shape.Capacity > 1 || !s.box.claimed.Swap(true) {
		return nil
	}
	return s.Write(ctx, nil, nil)
}

// Write changes a sandbox's files. It makes the folders above each, and replaces
// whatever is in the way. open gives a file's content, and an error in closing
// that fails the Write. After a failure, any of the paths may hold nothing.
func (s *Sandbox) Write(ctx context.Context, changes []workspace.Change, open func(workspace.Entry) (io.ReadCloser, error)) error {
	write := &channel.Write{Sandbox: s.id, Changes: uint64(len(changes))}
	return s.ask(ctx, new(exchange), &channel.SandboxIn{Body: &channel.SandboxIn_Write{Write: write}}, 0, func(parts *sender) error {
		for _, change := range changes {
			if err := parts.change(change, open); err != nil {
				return err
			}
		}
		return nil
	})
}

// Put writes one file.
func (s *Sandbox) Put(ctx context.Context, path string, size int64, content io.Reader) error {
	file := workspace.Change{Entry: workspace.Entry{Path: path, Mode: workspace.FileMode, Size: size}}
	return s.Write(ctx, []workspace.Change{file}, func(workspace.Entry) (io.ReadCloser, error) { return io.NopCloser(content), nil })
}

// Save collects what processes have written since the last call or Save. With last it ends them first.
func (s *Sandbox) Save(ctx context.Context, last bool, sink ChangeSink) error {
	x := new(exchange)
	x.expectChanges(sink, s.spec.Limits)
	return s.ask(ctx, x, &channel.SandboxIn{Body: &channel.SandboxIn_Save{Save: &channel.Save{Sandbox: s.id, Last: last}}}, 0, nil)
}

// Exec runs a call. Ending ctx stops the guest, and still gives an Outcome.
func (s *Sandbox) Exec(ctx context.Context, call Call, sink Sink) (Outcome, error) {
	if len(call.Payload) > channel.MaxCall {
		return Outcome{}, fmt.Errorf("%w: the call is over %d bytes", ErrFailed, channel.MaxCall)
	}
	if limit := s.box.conn.Limit; limit != nil {
		if err := limit(call.Limits); err != nil {
			return Outcome{}, fmt.Errorf("%w: setting its limits: %w", ErrFailed, err)
		}
	}
	head := min(len(call.Payload), channel.MaxChunk)
	exec := &channel.Exec{
		Sandbox: s.id, Limits: call.Limits.message(), KeepState: call.KeepState, Gentle: call.Gentle,
		Size: uint64(len(call.Payload)), Call: call.Payload[:head],
	}
	x := &exchange{sink: sink, outputLimit: call.Limits.OutputBytes}
	x.expectChanges(sink, s.spec.Limits)
	started, alive := time.Now(), s.box.Err() == nil
	in := &channel.SandboxIn{Body: &channel.SandboxIn_Exec{Exec: exec}}
	err := s.ask(ctx, x, in, call.Limits.Timeout, func(parts *sender) error {
		return parts.chunks(bytes.NewReader(call.Payload[head:]), int64(len(call.Payload)-head))
	})
	if s.spec.State == OneShot {
		s.Close()
	}
	// Here a memory kill or a crash takes the whole box, which held no other guest.
	if alive && s.box.shape.Capacity == 1 && (errors.Is(err, errOutOfMemory) || errors.Is(err, errCrashed)) {
		stop := StopMemory
		if errors.Is(err, errCrashed) {
			stop = NotStopped
		}
		return Outcome{
			Signal: sigkill, Stop: stop, Wall: time.Since(started), StateLost: s.spec.State == Memory,
			StdoutTotal: x.kept[0], StderrTotal: x.kept[1], ReportTotal: x.kept[2],
		}, x.brokenChange(err)
	}
	return x.outcome, err
}

// Close ends the sandbox, without waiting for the box to clear it away.
func (s *Sandbox) Close() {
	if s.opened && !s.closed {
		s.box.send(&channel.SandboxIn{Body: &channel.SandboxIn_Close{Close: &channel.Close{Sandbox: s.id}}})
	}
	s.closed = true
}

// ask sends a request and what body adds to it, and waits for the whole answer.
func (s *Sandbox) ask(ctx context.Context, x *exchange, in *channel.SandboxIn, runs time.Duration, body func(*sender) error) error {
	b := s.box
	if s.closed {
		return fmt.Errorf("%w: the sandbox is closed", ErrFailed)
	}
	giveUp := time.AfterFunc(runs+b.patience, func() { b.destroy(violation("the box did not answer a request")) })
	defer giveUp.Stop()
	x.progress = func() { giveUp.Reset(b.patience) }
	if err := b.begin(x); err != nil {
		return err
	}

	parts := &sender{ctx: ctx, box: b, exchange: x, progress: func() { giveUp.Reset(runs + b.patience) }}
	if in.Request = x.number; !s.opened {
		parts.queued, s.opened = append(parts.queued, s.opening()), true
	}
	parts.queued = append(parts.queued, in)
	var bodyErr error
	if body != nil {
		bodyErr = body(parts)
	}
	if parts.flush(); errors.Is(bodyErr, errAnswered) {
		bodyErr = nil
	}
	if bodyErr == nil {
		select {
		case <-x.done:
		case <-ctx.Done():
			bodyErr = context.Cause(ctx)
		}
	}
	if bodyErr != nil {
		if !in.GetExec().GetGentle() { // else the guest may take all of its time
			giveUp.Reset(b.patience)
		}
		b.send(&channel.SandboxIn{Request: x.number, Body: &channel.SandboxIn_Cancel{Cancel: &channel.Cancel{}}})
		<-x.done
	}
	// The box closes a one-shot by itself once it has run.
	s.closed = s.spec.State == OneShot && x.sink != nil && x.err == nil
	if bodyErr != nil && (errors.Is(x.err, ErrFailed) || x.err == nil && x.sink == nil) {
		return fmt.Errorf("%w: %w", ErrFailed, bodyErr)
	}
	return x.err
}

func (s *Sandbox) opening() *channel.SandboxIn {
	return &channel.SandboxIn{Body: &channel.SandboxIn_Open{Open: &channel.Open{
		Sandbox: s.id, State: s.spec.State, Limits: s.spec.Limits.message(), Rollback: s.spec.Rollback, Preloaded: s.spec.Preloaded,
	}}}
}

func (l Limits) message() *channel.Limits {
	return &channel.Limits{
		TimeoutNs: uint64(l.Timeout), CpuNs: uint64(l.CPU), MemoryBytes: uint64(l.MemoryBytes),
		Processes: uint32(l.Processes), WorkspaceBytes: uint64(l.WorkspaceBytes), WorkspaceEntries: uint32(l.WorkspaceEntries),
		OutputBytes: uint64(l.OutputBytes),
	}
}
