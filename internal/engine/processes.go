package engine

import (
	"cmp"
	"context"
	"maps"
	"strconv"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// Start runs a call's code under bash as a process of a memory sandbox. It is
// judged and admitted as a call is, and holds no slot once it has started.
// The caller must Follow the watcher. note comes back in Processes.
func (e *Engine) Start(ctx context.Context, call Call, stdin bool, note any) (watcher *sandbox.Watcher, err error) {
	if err := memory.Of(ctx).Take(ctx, memory.Body, watcherBytes); err != nil {
		return nil, problem.Explain(err)
	}
	call.Request.Language = client.Bash
	x := e.newExecution(&call)
	x.noCell = true
	err = x.admitted(ctx, func(ctx context.Context) (err error) {
		if x.job.Asked.State != client.StateMemory {
			return errNoProcesses
		}
		variables := map[string]string{"OMP_NUM_THREADS": strconv.Itoa(x.guest.CPUs)} // as for a cell
		maps.Copy(variables, x.guest.Variables)
		watcher, err = x.sandbox.Start(ctx, &x.job, box.Command{
			Argv: []string{"bash", "-c", string(x.guest.Code)}, Variables: variables,
			Cwd: cmp.Or(x.guest.Cwd, channel.WorkspaceDir), Stdin: stdin, Limits: x.job.Asked.Limits,
		}, note)
		return err
	})
	return watcher, problem.Wrap(err)
}

// watcherBytes is the output that can wait in the server for a watcher who does not read.
const watcherBytes = 640 << 10

// Watch adds a watcher to a process that Processes has listed. The caller must Follow it.
func (e *Engine) Watch(ctx context.Context, process *sandbox.Process) (*sandbox.Watcher, error) {
	if err := memory.Of(ctx).Take(ctx, memory.Body, watcherBytes); err != nil {
		return nil, problem.Explain(err)
	}
	return process.Watch(), nil
}

var errNoProcesses = problem.Invalid("this needs a sandbox that keeps its processes, and this token's sandboxes do not")

// Processes lists those that run in a sandbox.
func (e *Engine) Processes(ctx context.Context, who Principal, id string) ([]*sandbox.Process, error) {
	s, state, err := e.open(ctx, who, id)
	if err != nil {
		return nil, problem.Explain(err)
	}
	defer s.Done()
	if state != client.StateMemory {
		return nil, errNoProcesses
	}
	return s.Processes(), nil
}

// Tell gives a process that Processes has listed its input, or a signal. It waits for no cell.
func (e *Engine) Tell(ctx context.Context, who Principal, id string, process *sandbox.Process, order sandbox.Order) error {
	x := e.newExecution(&Call{Principal: who, Sandbox: id, Request: client.Request{Language: client.Bash, StdinBase64: order.Stdin}})
	done, err := x.prepare(ctx)
	if err != nil {
		return problem.Explain(err)
	}
	defer done()
	if err = x.judge(ctx); err == nil {
		err = process.Tell(ctx, x.job.ID, x.job.Asked, order)
	}
	return problem.Wrap(err)
}
