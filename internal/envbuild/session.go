//go:build linux

package envbuild

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A session is one memory sandbox, alone in its box.
type session struct {
	box     *box.Box
	sandbox *box.Sandbox
	limits  receipt.Limits
	started bool
}

// startSession gives the sandbox no way out if network is nil.
func (b *builder) startSession(ctx context.Context, env *environment.Environment, network box.Network) (*session, error) {
	limits := receipt.Limits{
		TimeoutSeconds: 24 * 3600, CPUSeconds: 24 * 3600, Processes: 1024, OutputBytes: 1 << 20,
		// What a build writes is held in memory, beside pip and any compiler.
		MemoryMiB: b.MaxBytes>>20 + 2048, WorkspaceMiB: b.MaxBytes>>20 + 64, WorkspaceEntries: 1024,
	}
	started, err := box.Start(ctx, b.Backend, box.Options{Environment: env, Limits: limits})
	if err != nil {
		return nil, err
	}
	return &session{box: started, sandbox: started.Open(box.Spec{State: receipt.StateMemory, Limits: limits, Network: network}), limits: limits}, nil
}

func (s *session) close() {
	s.sandbox.Close()
	_ = s.box.Close()
}

// run runs a cell, which may print at most maxOutput bytes.
func (s *session) run(ctx context.Context, code string, stdin []byte, maxOutput int64, stdout io.Writer) error {
	call := box.Call{
		Payload:   guest.Call{Code: []byte(code), Cell: true, Stdin: stdin}.Encode(),
		Limits:    s.limits,
		KeepState: s.started,
	}
	call.Limits.OutputBytes, s.started = maxOutput, true
	sink := &cellSink{stdout: stdout}
	outcome, err := s.sandbox.Exec(ctx, call, sink)
	report := sink.report.Report()
	switch {
	case err != nil:
		return err
	case outcome.Stop == box.StopMemory:
		return fmt.Errorf("%w: the build needs more than %s of memory", ErrTooLarge, size(s.limits.MemoryMiB<<20))
	case outcome.Stop == box.StopTimeout:
		return errors.New("the build has taken a day")
	case outcome.StdoutTotal > maxOutput:
		return fmt.Errorf("%w: the build gave more than %s", ErrTooLarge, size(maxOutput))
	case report.Exception != nil:
		return fmt.Errorf("%.100s: %.500s", report.Exception.Name, report.Exception.Message)
	case !report.Ended || outcome.Stop != box.NotStopped:
		return errors.New("the sandbox ended early")
	}
	return nil
}

// read runs a cell while use reads what it prints. The cell's error comes at the end of that.
func (s *session) read(ctx context.Context, code string, stdin []byte, maxOutput int64, use func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	printed, stdout := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		stdout.CloseWithError(s.run(ctx, code, stdin, maxOutput, stdout))
	}()
	err := use(printed)
	cancel()
	_ = printed.Close()
	<-done
	return err
}

type cellSink struct {
	stdout io.Writer
	report guest.Reader
}

func (s *cellSink) Stdout(p []byte) { _, _ = s.stdout.Write(p) } // a reader that gave up has its own error
func (s *cellSink) Stderr([]byte)   {}
func (s *cellSink) Report(p []byte) { _, _ = s.report.Write(p) }

func (s *cellSink) Change(workspace.Change) (io.WriteCloser, error) { return discard{}, nil }

type discard struct{}

func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) Close() error                { return nil }
