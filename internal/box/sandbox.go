package box

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sealbox-dev/sealbox/internal/channel"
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
	return s.Remove(ctx, "nothing")
}

// Put writes a file from body, or makes a folder. It makes the folders above,
// and replaces whatever is in the way. If it fails, the path holds nothing.
func (s *Sandbox) Put(ctx context.Context, entry Entry, body io.Reader) error {
	if !channel.ValidPath(entry.Path) {
		return ErrBadPath
	}
	put := &channel.Put{Sandbox: s.id, Path: []byte(entry.Path), Executable: entry.Executable, Folder: entry.Folder}
	if !entry.Folder {
		put.Size = uint64(entry.Size)
	}
	return s.ask(ctx, new(exchange), &channel.SandboxIn{Body: &channel.SandboxIn_Put{Put: put}}, body, int64(put.Size), 0)
}

// Remove deletes a file, or a folder with all in it, if it is there.
func (s *Sandbox) Remove(ctx context.Context, path string) error {
	if !channel.ValidPath(path) {
		return ErrBadPath
	}
	remove := &channel.Remove{Sandbox: s.id, Path: []byte(path)}
	return s.ask(ctx, new(exchange), &channel.SandboxIn{Body: &channel.SandboxIn_Remove{Remove: remove}}, nil, 0, 0)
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
	x := &exchange{sink: sink, outputLimit: call.Limits.OutputBytes, room: s.spec.Limits.WorkspaceBytes}
	started, alive := time.Now(), s.box.Err() == nil
	in := &channel.SandboxIn{Body: &channel.SandboxIn_Exec{Exec: exec}}
	err := s.ask(ctx, x, in, bytes.NewReader(call.Payload[head:]), int64(len(call.Payload)-head), call.Limits.Timeout)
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

// ask sends a request and size bytes of body, and waits for the whole answer.
func (s *Sandbox) ask(ctx context.Context, x *exchange, in *channel.SandboxIn, body io.Reader, size int64, runs time.Duration) error {
	b := s.box
	if s.closed {
		return fmt.Errorf("%w: the sandbox is closed", ErrFailed)
	}
	if err := b.begin(x); err != nil {
		return err
	}
	giveUp := time.AfterFunc(runs+b.patience, func() { b.destroy(violation("the box did not answer a request")) })
	defer giveUp.Stop()

	in.Request = x.number
	frames := []proto.Message{in}
	if !s.opened {
		frames, s.opened = []proto.Message{s.opening(), in}, true
	}
	b.send(frames...)
	bodyErr := s.sendBody(ctx, x, body, size, func() { giveUp.Reset(runs + b.patience) })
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
	if bodyErr != nil && errors.Is(x.err, ErrFailed) {
		return fmt.Errorf("%w: %w", ErrFailed, bodyErr)
	}
	return x.err
}

func (s *Sandbox) sendBody(ctx context.Context, x *exchange, body io.Reader, size int64, progress func()) error {
	buf := make([]byte, min(size, channel.MaxChunk))
	for size > 0 {
		select {
		case <-x.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		default:
		}
		data := buf[:min(size, channel.MaxChunk)]
		if _, err := io.ReadFull(body, data); err != nil {
			return err
		}
		if !s.box.send(&channel.SandboxIn{Request: x.number, Body: &channel.SandboxIn_Chunk{Chunk: &channel.Chunk{Data: data}}}) {
			return nil
		}
		size -= int64(len(data))
		progress()
	}
	return nil
}

func (s *Sandbox) opening() *channel.SandboxIn {
	return &channel.SandboxIn{Body: &channel.SandboxIn_Open{Open: &channel.Open{
		Sandbox: s.id, State: s.spec.State, Limits: s.spec.Limits.message(), Rollback: s.spec.Rollback, Preloaded: s.spec.Preloaded,
	}}}
}

func (l Limits) message() *channel.Limits {
	return &channel.Limits{
		TimeoutNs: uint64(l.Timeout), CpuNs: uint64(l.CPU), MemoryBytes: uint64(l.MemoryBytes),
		Processes: uint32(l.Processes), WorkspaceBytes: uint64(l.WorkspaceBytes), OutputBytes: uint64(l.OutputBytes),
	}
}
