package box

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Command describes a process for a memory sandbox. It runs beside the
// interpreter, behind the same walls and within the same limits, and ends with it.
type Command struct {
	Argv      []string
	Variables map[string]string // over the environment's own
	Cwd       string            // an absolute path; ErrBadPath if it is no folder
	Stdin     bool              // without it, stdin is empty
	// Limits has the process's own timeout, which ends its whole session, and its limit on output.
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
	PID            int            // as the sandbox knows it
	Stdin          io.WriteCloser // nil unless the Command asked for it
	Stdout, Stderr io.Reader      // each ends soon after the process, even if a child still holds it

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
	if err == nil {
		err = s.box.limit(s.spec.Limits)
	}
	if err != nil {
		return nil, err
	}
	r, err := s.ask(&channel.Request{Kind: &channel.Request_Start{Start: &channel.Start{
		Limits: wireLimits(command.Limits), Size: uint64(len(encoded)), KeepState: command.KeepState, Stdin: command.Stdin,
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
	if command.Stdin {
		p.Stdin = stdin{r.stream}
	}
	var stdout, stderr *io.PipeWriter
	p.Stdout, stdout = io.Pipe()
	p.Stderr, stderr = io.Pipe()
	r.outputLimit, r.outputs = command.Limits.OutputBytes, []func([]byte){r.relay(stdout), r.relay(stderr)}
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

type stdin struct{ stream *channel.Stream }

func (s stdin) Write(p []byte) (int, error) {
	defer s.stream.Flush()
	return s.stream.Write(p)
}

func (s stdin) Close() error {
	defer s.stream.Flush()
	return s.stream.Send(&channel.Frame{Body: &channel.Frame_Data{Data: []byte{}}})
}

// Signal signals the process's group. It does nothing once the process has ended.
func (p *Process) Signal(number syscall.Signal) error {
	if number < 1 || number > 64 {
		return fmt.Errorf("there is no signal %d", number)
	}
	signal := &channel.Signal{Stream: p.request.stream.ID, Number: uint32(number)}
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
