package box

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Command describes a process for a memory sandbox. It runs beside the
// interpreter, behind the same walls and within the same limits.
type Command struct {
	Argv      []string
	Variables map[string]string // over the environment's own
	Cwd       string            // an absolute path; ErrBadPath if it is no folder
	Stdin     bool              // without it, stdin is empty
	Terminal  *channel.Terminal // with one, there is always a stdin, and never a stderr
	// Limits has the process's own timeout and processor time. Either ends all that descends from it.
	Limits receipt.Limits
	// KeepState is as for a Call.
	KeepState bool
}

// encode returns the command as the runner's program.py reads it.
func (c Command) encode() (string, error) {
	fields := append([]string{c.Cwd, strconv.Itoa(len(c.Argv))}, c.Argv...)
	for name, value := range c.Variables {
		fields = append(fields, name+"="+value)
	}
	encoded := strings.Join(fields, "\x00")
	if len(c.Argv) == 0 || len(encoded) > channel.MaxCall || strings.Count(encoded, "\x00") >= len(fields) {
		return "", ErrBadCommand
	}
	return encoded, nil
}

// A Process is a command that has started. Its streams are flow-controlled: it waits for
// whoever reads them, and holds up nothing else. Both must be read, side by side, to their end.
type Process struct {
	PID            int       // as the sandbox knows it
	Stdin          *Stdin    // nil unless the Command asked for it
	Stdout, Stderr io.Reader // each ends soon after the process, even if a child still holds it

	request *request
	done    chan struct{}
	outcome Outcome
	err     error
}

// Start runs a command, and an interpreter first if there is none. It is a
// request like any other, but what it returns may be used beside later ones.
func (s *Sandbox) Start(ctx context.Context, command Command) (*Process, error) {
	encoded, err := command.encode()
	if err == nil {
		err = context.Cause(ctx)
	}
	if err == nil && !s.beside {
		err = s.box.limit(s.spec.Limits)
	}
	if err != nil {
		return nil, err
	}
	r, err := s.ask(&channel.Request{Kind: &channel.Request_Start{Start: &channel.Start{
		Limits: wireLimits(command.Limits), Size: uint64(len(encoded)), KeepState: command.KeepState, Stdin: command.Stdin,
		Terminal: command.Terminal,
	}}})
	if err != nil {
		return nil, err
	}
	_, _ = io.WriteString(r.stream, encoded) // if it fails, the answer says why
	r.stream.Flush()
	first, err := r.stream.Receive()
	if err == nil && first.GetStarted() == 0 && first.GetFailed() == nil {
		err = channel.Violation("a process has no pid")
	}
	if err != nil || first.IsAnswer() {
		return nil, r.conclude(first, err)
	}

	p := &Process{PID: int(first.GetStarted()), request: r, done: make(chan struct{})}
	if command.Stdin || command.Terminal != nil {
		p.Stdin = &Stdin{r.stream}
	}
	var stdout, stderr *io.PipeWriter
	p.Stdout, stdout = io.Pipe()
	p.Stderr, stderr = io.Pipe()
	r.outputLimit, r.outputs = math.MaxInt64, []func([]byte){r.relay(stdout), r.relay(stderr)}
	s.box.expect(r, command.Limits.Timeout())
	go func(started time.Time) {
		p.outcome, p.err = r.result(started, r.await())
		_, _ = stdout.Close(), stderr.Close()
		close(p.done)
	}(time.Now())
	return p, nil
}

// relay passes output to a reader. The time that this takes is not held against the box.
func (r *request) relay(to io.Writer) func([]byte) {
	return func(data []byte) {
		defer r.box.excuse(r)()
		_, _ = to.Write(data)
	}
}

// Stdin is a process's.
type Stdin struct{ stream *channel.Stream }

// Send waits while the process does not read, until ctx ends.
func (s *Stdin) Send(ctx context.Context, data []byte) error {
	defer s.stream.Flush()
	for piece := range slices.Chunk(data, channel.MaxChunk) {
		for !s.stream.AwaitRoom(time.Now().Add(time.Second)) {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
		}
		if _, err := s.stream.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// Close follows all that was sent.
func (s *Stdin) Close() error {
	defer s.stream.Flush()
	return s.stream.Send(&channel.Frame{Body: &channel.Frame_Data{Data: []byte{}}})
}

// Signal signals the process's group, or kills all that descends from it. It does nothing once the process has ended.
func (p *Process) Signal(number syscall.Signal) error {
	if number < 1 || number > 64 {
		return fmt.Errorf("there is no signal %d", number)
	}
	return p.tell(&channel.Signal{Number: uint32(number)})
}

// Resize sets the size of the process's terminal.
func (p *Process) Resize(columns, rows int) error {
	return p.tell(&channel.Signal{Resize: &channel.Terminal{Columns: uint32(columns), Rows: uint32(rows)}})
}

func (p *Process) tell(signal *channel.Signal) error {
	signal.Stream = p.request.stream.ID
	r, err := p.request.box.ask(&channel.Request{Kind: &channel.Request_Signal{Signal: signal}})
	if err != nil {
		return err
	}
	return r.finish(context.Background(), 0, nil)
}

// Wait returns how the process ended, and the totals of its output.
func (p *Process) Wait() (Outcome, error) {
	<-p.done
	return p.outcome, p.err
}
