package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

const (
	// shortCommand is how long a start waits for an end.
	shortCommand = 100 * time.Millisecond
	// killPatience is how long a caller whose context has ended waits for its process to be killed.
	killPatience = 5 * time.Second
	inputPiece   = 1 << 20
)

// ExecOptions connect a command to its caller. All are optional.
type ExecOptions struct {
	// Stdin is passed on as it comes. A Read of it may outlast Exec.
	Stdin io.Reader
	// Stdout and Stderr take the output in place of the result, one write at a time. What they
	// are given is not yet signed: Exec fails if it turns out to differ from the receipt.
	Stdout, Stderr io.Writer
	SandboxEnv     map[string]string // as in a Call
}

// A CommandResult is how a command ended, with its output, verified.
type CommandResult struct {
	*ProcessState
	Stdout, Stderr []byte
}

// Exec runs a process to its end. If ctx ends or anything fails, it kills the process.
func (c *Client) Exec(ctx context.Context, sandbox string, req ProcessRequest, options ExecOptions) (*CommandResult, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// The end of ctx must not lose the reply that says which process to kill.
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(killPatience, stop) })()

	wait := shortCommand
	req.Followed = true
	if req.CloseStdin = options.Stdin == nil; !req.CloseStdin {
		wait = 0
	}
	cmd, reply, err := c.start(lasting, sandbox, req, wait)
	if err != nil {
		return nil, err
	}
	cmd.SandboxEnv = options.SandboxEnv
	result, err := cmd.finish(ctx, cancel, reply, options)
	if err != nil {
		cancel(err)
		_ = cmd.Kill(lasting) // the caller is told of the first failure
		return nil, context.Cause(ctx)
	}
	return result, nil
}

func (p *Command) finish(ctx context.Context, fail context.CancelCauseFunc, reply []byte, options ExecOptions) (*CommandResult, error) {
	state, err := p.open(reply)
	if err != nil {
		return nil, err
	}
	given := &input{sent: map[string]bool{receipt.Digest(nil): options.Stdin == nil}}
	if options.Stdin != nil {
		go func() {
			if err := given.feed(ctx, p, options.Stdin); err != nil {
				fail(err)
			}
		}()
	}
	var stdout, stderr bytes.Buffer
	var stdoutDigest, stderrDigest string
	var writing sync.Mutex
	read := func(stream string, to io.Writer, kept *bytes.Buffer) string {
		if to == nil {
			to = kept
		}
		sum := sha256.New()
		if state.Verified == nil || state.Output[stream].Size > 0 {
			if _, err := p.Logs(ctx, LogQuery{Stream: stream, Follow: true}, io.MultiWriter(sum, lockedWriter{&writing, to})); err != nil {
				fail(err)
			}
		}
		return hex.EncodeToString(sum.Sum(nil))
	}
	var other sync.WaitGroup
	other.Go(func() { stderrDigest = read(EventStderr, options.Stderr, &stderr) })
	stdoutDigest = read(EventStdout, options.Stdout, &stdout)
	other.Wait()
	if err = ctx.Err(); err == nil && state.Verified == nil {
		state, err = p.Wait(ctx)
	}
	switch {
	case err != nil:
		return nil, err
	case !given.covers(state.Verified):
		return nil, unverified(&receipt.MismatchError{Field: "stdin", Reason: "in the receipt is not what was sent"})
	}
	if err := state.Verified.Check(receipt.Demands{Stdout: stdoutDigest, Stderr: stderrDigest}); err != nil {
		return nil, unverified(err)
	}
	return &CommandResult{state, stdout.Bytes(), stderr.Bytes()}, nil
}

type lockedWriter struct {
	mu *sync.Mutex
	to io.Writer
}

func (w lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}

// input remembers what a process was sent. It may end after any piece, without reading the rest.
type input struct {
	mu   sync.Mutex
	sent map[string]bool // by the digest of all up to each piece: whether that was the last
}

func (in *input) feed(ctx context.Context, p *Command, from io.Reader) error {
	sum, buf := sha256.New(), make([]byte, inputPiece)
	for last := false; !last; {
		n, err := from.Read(buf)
		if last = errors.Is(err, io.EOF); err != nil && !last {
			return fmt.Errorf("reading the command's stdin: %w", err)
		}
		sum.Write(buf[:n])
		in.mu.Lock()
		in.sent[hex.EncodeToString(sum.Sum(nil))] = last
		in.mu.Unlock()
		err = p.Send(ctx, buf[:n], last)
		if problem, ok := errors.AsType[*Problem](err); ok && problem.Code == CodeConflict {
			return nil // it takes no more, which its receipt must bear out
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (in *input) covers(end *receipt.Receipt) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	whole, sent := in.sent[end.Requested.Stdin]
	return sent && (whole || !end.Observed.StdinClosed)
}
