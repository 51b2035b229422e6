package box

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

const sigkill = 9

// Sandbox is a sandbox in a box. It takes one request at a time, but see SetBeside.
type Sandbox struct {
	box     *Box
	id      uint64
	spec    Spec
	created bool
	closed  bool
	beside  bool

	postpone atomic.Pointer[func()] // gives the running call its whole time again before its box is late
}

// Open returns a new sandbox. The box hears of it with its first request.
func (b *Box) Open(spec Spec) *Sandbox {
	spec.State = cmp.Or(spec.State, receipt.StateNone)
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
	r, err := s.ask(&channel.Request{Kind: &channel.Request_Write{Write: &channel.Write{Changes: uint64(len(changes))}}})
	if err != nil {
		return err
	}
	return r.finish(ctx, 0, func() error {
		for _, change := range changes {
			if err := r.sendChange(change, open); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *request) sendChange(change workspace.Change, open func(workspace.Entry) (io.ReadCloser, error)) error {
	r.box.expect(r, 0)
	message := change.Message()
	if err := r.stream.Send(&channel.Frame{Body: &channel.Frame_Change{Change: message}}); err != nil || message.Size == 0 {
		return err
	}
	content, err := open(change.Entry)
	if err != nil {
		return err
	}
	return cmp.Or(r.stream.SendContent(progress{content, r}, change.Size), content.Close())
}

// progress puts a request's answer off for as long as its content keeps coming.
type progress struct {
	io.Reader
	request *request
}

func (p progress) Read(buf []byte) (int, error) {
	defer p.request.box.expect(p.request, 0)
	return p.Reader.Read(buf)
}

// Put writes one file.
func (s *Sandbox) Put(ctx context.Context, path string, size int64, content io.Reader) error {
	file := workspace.Change{Entry: workspace.Entry{Path: path, Mode: workspace.FileMode, Size: size}}
	return s.Write(ctx, []workspace.Change{file}, func(workspace.Entry) (io.ReadCloser, error) { return io.NopCloser(content), nil })
}

// Save collects what processes have written since the last call or Save. With last it ends them first.
func (s *Sandbox) Save(ctx context.Context, last bool, sink ChangeSink) error {
	r, err := s.ask(&channel.Request{Kind: &channel.Request_Save{Save: &channel.Save{Last: last}}})
	if err != nil {
		return err
	}
	r.expectChanges(sink, s.spec.Limits)
	return r.finish(ctx, 0, nil)
}

// Exec runs a call. Ending ctx stops the guest, and still gives an Outcome.
func (s *Sandbox) Exec(ctx context.Context, call Call, sink Sink) (Outcome, error) {
	if len(call.Payload) > channel.MaxCall {
		return Outcome{}, fmt.Errorf("%w: the call is over %d bytes", ErrFailed, channel.MaxCall)
	}
	if err := s.box.limit(call.Limits); err != nil {
		return Outcome{}, err
	}
	started := time.Now()
	exec := &channel.Exec{Limits: wireLimits(call.Limits), KeepState: call.KeepState, Size: uint64(len(call.Payload))}
	if call.Dialogue != nil {
		exec.DialogueBytes, exec.ToolWaitNs = uint64(call.Dialogue.ReportBytes), uint64(call.Dialogue.ToolWait)
	}
	longest := call.Limits.Timeout() + time.Duration(exec.ToolWaitNs)
	r, err := s.ask(&channel.Request{Kind: &channel.Request_Exec{Exec: exec}})
	if err != nil {
		return Outcome{}, err
	}
	s.closed = s.spec.State == receipt.StateNone // the box closes it
	r.outputLimit, r.outputs = call.Limits.OutputBytes, []func([]byte){sink.Stdout, sink.Stderr, sink.Report}
	r.expectChanges(sink, s.spec.Limits)
	r.longerBy = int64(exec.DialogueBytes)
	s.postpone.Store(new(func() { s.box.expect(r, longest) }))
	defer s.postpone.Store(nil)
	if call.Sent != nil {
		call.Sent()
	}
	var answering sync.WaitGroup
	during, over := context.WithCancel(ctx)
	err = r.finish(ctx, longest, func() error {
		_, err := r.stream.Write(call.Payload)
		if call.Dialogue != nil {
			answering.Go(func() { call.Dialogue.Answer(during, &Guest{r}) })
		}
		return err
	})
	over()
	answering.Wait()
	outcome, failed := r.result(started, err)
	if err != nil && outcome.Signal != 0 {
		outcome.StateLost = s.spec.State == receipt.StateMemory
	}
	return outcome, failed
}

// SetBeside lets Write, Save and Start be called, one at a time, while a memory
// sandbox's Exec runs. They fail with ErrCallEnded once the call's changes are on their way.
func (s *Sandbox) SetBeside(beside bool) { s.beside = beside }

// Freeze stops every process of a memory sandbox, or lets them go on. It returns ErrStateLost if there is no interpreter.
func (s *Sandbox) Freeze(ctx context.Context, frozen bool) error {
	r, err := s.ask(&channel.Request{Kind: &channel.Request_Freeze{Freeze: &channel.Freeze{Frozen: frozen}}})
	if err != nil {
		return err
	}
	return r.finish(ctx, 0, nil)
}

// Close ends the sandbox. It never waits for the box.
func (s *Sandbox) Close() {
	s.box.networks.Delete(s.id)
	if s.created {
		if r, err := s.ask(&channel.Request{Kind: &channel.Request_Close{Close: &channel.Empty{}}}); err == nil {
			go r.finish(context.Background(), 0, nil) //nolint:errcheck // a box that fails here has ended
		}
	}
	s.closed = true
}

// ask opens a request about this sandbox.
func (s *Sandbox) ask(message *channel.Request) (*request, error) {
	if s.closed {
		return nil, fmt.Errorf("%w: the sandbox is closed", ErrFailed)
	}
	if message.Sandbox, message.Beside = s.id, s.beside; !s.created {
		s.created = true
		message.Create = &channel.Spec{
			State: wireStates[s.spec.State], Limits: wireLimits(s.spec.Limits), Rollback: s.spec.Rollback, Zygote: wireZygotes[s.spec.Zygote],
			UserHome: s.spec.UserHome, Network: s.grantNetwork(),
		}
	}
	return s.box.ask(message)
}

var wireStates = map[receipt.State]channel.State{
	receipt.StateNone: channel.State_STATE_NONE, receipt.StateFiles: channel.State_STATE_FILES, receipt.StateMemory: channel.State_STATE_MEMORY,
	receipt.StateVariables: channel.State_STATE_FILES, // to a box it is the same: a new process for each call, among kept files
}

var wireZygotes = map[guest.Zygote]channel.Zygote{
	guest.ZygoteLibraries: channel.Zygote_ZYGOTE_LIBRARIES, guest.ZygoteStandard: channel.Zygote_ZYGOTE_STANDARD,
}

func wireLimits(l receipt.Limits) *channel.Limits {
	// More than every processor can use before the timeout.
	unbounded := min((l.TimeoutSeconds+2)*float64(max(runtime.NumCPU(), 256)), 1e9)
	return &channel.Limits{
		TimeoutNs: uint64(l.Timeout()), CpuNs: uint64(cmp.Or(l.CPUSeconds, unbounded) * 1e9), MemoryBytes: uint64(l.MemoryMiB) << 20,
		Processes: uint32(l.Processes), WorkspaceBytes: uint64(l.WorkspaceMiB) << 20, WorkspaceEntries: uint32(l.WorkspaceEntries),
		OutputBytes: uint64(l.OutputBytes),
	}
}
