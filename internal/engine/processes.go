package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

const (
	maxShown    = 4 << 10   // bytes of a command that a list repeats
	maxArgument = 128 << 10 // Linux's bound on one
	// readerBytes is the output that can wait in the server for a caller who does not read.
	readerBytes = 640 << 10
)

var errNoProcesses = problem.Invalid("this needs a sandbox whose state is memory: in the others nothing outlives a call")

// Start runs a process in a memory sandbox. It is judged and admitted as a bash call
// is, and holds no slot once it has started. note comes back from Process.Note.
func (e *Engine) Start(ctx context.Context, who Principal, id string, r client.ProcessRequest, note any) (p *sandbox.Process, err error) {
	if err := checkProcess(r); err != nil {
		return nil, err
	}
	x := e.newExecution(&Call{Principal: who, Sandbox: id, Request: client.Request{
		Language: client.Bash, Code: r.Command, Args: r.Argv, Cwd: r.Cwd, Env: r.Env, Nonce: r.Nonce, Limits: client.Limits{TimeoutSeconds: r.TimeoutSeconds},
	}})
	done, err := x.prepare(ctx)
	if err != nil {
		return nil, problem.Explain(err)
	}
	defer done()
	if x.job.Asked.State != client.StateMemory {
		return nil, errNoProcesses
	}
	launch := x.launch(r)
	x.beside, launch.Note, launch.Followed = true, note, r.Followed
	err = x.queued(ctx, x.mayQueue, func(ctx context.Context) (err error) {
		p, err = x.sandbox.Start(ctx, &x.job, launch)
		return err
	})
	return p, problem.Wrap(err)
}

func checkProcess(r client.ProcessRequest) error {
	for _, word := range append([]string{r.Command}, r.Argv...) {
		if len(word) >= maxArgument {
			return problem.TooLarge(nil, "a command or an argument must be shorter than %d bytes: upload it as a file", maxArgument)
		}
	}
	switch {
	case (r.Command == "") == (len(r.Argv) == 0):
		return problem.Invalid("give argv or command, and not both")
	case len(r.Argv) > 0 && r.Argv[0] == "":
		return problem.Invalid("the first item of argv is the program, and cannot be empty")
	case r.Terminal != nil:
		return checkTerminal(*r.Terminal)
	}
	return nil
}

func checkTerminal(size client.Terminal) error {
	if min(size.Cols, size.Rows) < 1 || max(size.Cols, size.Rows) > math.MaxUint16 {
		return problem.Invalid("a terminal's cols and rows must be from 1 to %d", math.MaxUint16)
	}
	return nil
}

// launch completes a prepared call as a process's.
func (x *execution) launch(r client.ProcessRequest) sandbox.Launch {
	asked, argv := &x.job.Asked, r.Argv
	asked.Stdin = "" // each piece has an entry of its own
	if r.TimeoutSeconds == 0 {
		asked.Limits.TimeoutSeconds = min(cmp.Or(x.sandbox.Limits.TimeoutSeconds, math.Inf(1)), x.engine.config.Max.TimeoutSeconds)
	}
	if argv == nil || r.Command != "" {
		argv = []string{"bash", "-c", r.Command}
	} else {
		x.guest.Code, x.guest.Argv = []byte(ShellLine(argv)), nil // for the policy's rules about bash
	}
	command := box.Command{
		Argv: argv, Cwd: cmp.Or(x.guest.Cwd, channel.WorkspaceDir), Stdin: !r.CloseStdin, Limits: asked.Limits,
		Variables: map[string]string{"OMP_NUM_THREADS": strconv.Itoa(x.guest.CPUs)}, // as for a cell
	}
	if size := r.Terminal; size != nil {
		command.Terminal = &channel.Terminal{Columns: uint32(size.Cols), Rows: uint32(size.Rows)}
		asked.Verb, command.Variables["TERM"] = "terminal", "xterm-256color"
	}
	maps.Copy(command.Variables, x.withNetworkVariables())
	return sandbox.Launch{Command: command, Shown: strings.ToValidUTF8(string(x.guest.Code[:min(len(x.guest.Code), maxShown)]), "")}
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// ShellLine returns the line that has bash run a program with exactly these arguments.
func ShellLine(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		if words[i] = word; !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

func withProcesses[T any](ctx context.Context, e *Engine, who Principal, id string, f func(*sandbox.Sandbox) (T, error)) (value T, err error) {
	s, state, err := e.open(ctx, who, id)
	if err != nil {
		return value, problem.Explain(err)
	}
	defer s.Done()
	if state != client.StateMemory {
		return value, errNoProcesses
	}
	return f(s)
}

// Processes lists those that run in a sandbox, or have ended lately.
func (e *Engine) Processes(ctx context.Context, who Principal, id string) ([]*sandbox.Process, error) {
	return withProcesses(ctx, e, who, id, func(s *sandbox.Sandbox) ([]*sandbox.Process, error) { return s.Processes(), nil })
}

// Process finds one of those.
func (e *Engine) Process(ctx context.Context, who Principal, id, process string) (*sandbox.Process, error) {
	return withProcesses(ctx, e, who, id, func(s *sandbox.Sandbox) (*sandbox.Process, error) { return s.Process(process) })
}

// Output opens one of a process's streams, which the caller closes.
func (e *Engine) Output(ctx context.Context, p *sandbox.Process, query sandbox.OutputQuery) (*sandbox.OutputReader, error) {
	if err := memory.Of(ctx).Take(ctx, memory.Body, readerBytes); err != nil {
		return nil, problem.Explain(err)
	}
	return p.Output(ctx, query)
}

// Follow calls opened, and then delivers both of a process's streams from an offset on, one piece
// at a time. It returns how the process ended. If ctx ends first, the process runs on.
func (e *Engine) Follow(ctx context.Context, p *sandbox.Process, offset int64, opened func(), deliver func(stream string, data []byte)) (client.Process, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stdout, err := e.Output(ctx, p, sandbox.OutputQuery{Stream: client.EventStdout, Offset: offset, Follow: true})
	if err != nil {
		return client.Process{}, err
	}
	defer stdout.Close()
	stderr, err := p.Output(ctx, sandbox.OutputQuery{Stream: client.EventStderr, Offset: offset, Follow: true})
	if err != nil {
		return client.Process{}, err
	}
	defer stderr.Close()
	opened()
	var delivering sync.Mutex
	var streams sync.WaitGroup
	for stream, from := range map[string]io.Reader{client.EventStdout: stdout, client.EventStderr: stderr} {
		streams.Go(func() {
			for buf := make([]byte, 32<<10); ctx.Err() == nil; {
				n, err := from.Read(buf)
				if errors.Is(err, io.EOF) {
					return
				} else if err != nil {
					cancel(err)
				}
				delivering.Lock()
				deliver(stream, buf[:n])
				delivering.Unlock()
			}
		})
	}
	if streams.Wait(); ctx.Err() != nil {
		return client.Process{}, problem.Wrap(context.Cause(ctx))
	}
	return p.Info(ctx)
}

// Tell gives a process of a principal's sandbox its input, or a signal. It waits for no cell.
func (e *Engine) Tell(ctx context.Context, who Principal, id string, p *sandbox.Process, order sandbox.Order) error {
	x := e.newExecution(&Call{Principal: who, Sandbox: id, Request: client.Request{Language: client.Bash, StdinBase64: order.Stdin}})
	done, err := x.prepare(ctx)
	if err != nil {
		return problem.Explain(err)
	}
	defer done()
	if order.Signal == 0 { // a tenant whose share is full can still end a process
		err = e.disk.TakeLedger(who.Tenant, 0)
	}
	if err == nil {
		err = x.judge(ctx)
	}
	if err == nil {
		err = p.Tell(ctx, x.job.ID, x.job.Asked, order)
	}
	return problem.Wrap(err)
}

// Resize sets the size of a process's terminal.
func (e *Engine) Resize(p *sandbox.Process, size client.Terminal) error {
	if err := checkTerminal(size); err != nil {
		return err
	}
	return problem.Wrap(p.Resize(size))
}
