package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/receipt"
)

// tenantProcesses bounds the buffers that one tenant's processes hold in the server.
const tenantProcesses = 1024

// pidLimit is above any pid that Linux gives.
const pidLimit = 1 << 22

// A Process runs in a memory sandbox, beside its cells and after the request
// that started it. Its start, its input and its end are entries in the chain.
type Process struct {
	ID   string // the execution of its first entry
	Note any    // its starter's own
	// PID never names another process of the sandbox. A new interpreter counts
	// from the start again, so a pid that may have been given out is replaced
	// by a number above all real ones.
	PID int

	sandbox *Sandbox
	running *box.Process
	input   admission.Turn // keeps the chain's order of input that of stdin

	mu       sync.Mutex
	watchers map[*Watcher]struct{}

	// Once done is closed:
	done chan struct{}
	end  *receipt.Receipt
	err  error
}

// A Watcher is given a process's output from when it began to watch. The process waits for it.
type Watcher struct {
	*Process
	output chan chunk
	left   chan struct{}
}

type chunk struct {
	stream string
	data   []byte
}

// Start runs a command. The caller holds the sandbox's turn, and must Follow the watcher.
func (s *Sandbox) Start(ctx context.Context, job *Job, command box.Command, note any) (*Watcher, error) {
	if !s.registry.countProcess(s, 1) {
		return nil, problem.Busy("the tenant has %d processes running: end some", tenantProcesses)
	}
	running, err := s.start(ctx, &job.Asked, command)
	if err != nil {
		s.registry.countProcess(s, -1)
		return nil, err
	}
	p := &Process{
		ID: job.ID, PID: running.PID, Note: note, sandbox: s, running: running,
		input: admission.NewTurn(), watchers: map[*Watcher]struct{}{}, done: make(chan struct{}),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.PID > s.lastPID {
		s.lastPID = p.PID
	} else {
		p.PID = pidLimit + int(s.chain.Sequence)
	}
	s.ranProcess = true
	s.noteInterpreter()
	s.processes[p] = struct{}{}
	s.running.Add(1)
	s.chain.Defer(p.newEntry(receipt.KindProcessStart, job.ID, job.Asked))
	var first *Watcher
	if err = s.flush(ctx); err == nil {
		first = p.Watch()
	} else {
		_ = running.Signal(syscall.SIGKILL) // nobody would know that it runs
	}
	go p.attend(job.Asked.Limits.OutputBytes)
	return first, err
}

func (s *Sandbox) start(ctx context.Context, asked *receipt.Requested, command box.Command) (*box.Process, error) {
	err := s.ready(ctx)
	if err == nil && s.lastPID == 0 {
		err = s.Update(ctx, time.Time{}, func(tags *Tags) error { tags.GavePIDs = true; return nil })
	}
	if err == nil {
		err = s.push(ctx, asked)
	}
	if err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx)
	command.KeepState = s.is(live)
	running, err := s.lease.Start(ctx, command)
	if errors.Is(err, box.ErrStateLost) {
		if err = s.replaceInterpreter(ctx); err == nil {
			err = s.push(ctx, asked)
		}
		if command.KeepState = s.is(live); err == nil {
			running, err = s.lease.Start(ctx, command)
		}
	}
	switch {
	case errors.Is(err, box.ErrBadPath):
		return nil, problem.Invalid("the working directory %.200s does not exist", command.Cwd)
	case errors.Is(err, box.ErrBadCommand):
		return nil, problem.Invalid("%v", err)
	case errors.Is(err, box.ErrNoProcess):
		return nil, problem.Busy("the command could not start: the sandbox is at its limit of processes")
	case isBroken(err):
		s.dropCopy(err)
	}
	return running, err
}

func (r *Registry) countProcess(s *Sandbox, n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := r.processes[s.owner.Tenant] + n
	if count > tenantProcesses {
		return false
	}
	if r.processes == nil {
		r.processes = map[string]int{}
	}
	if r.processes[s.owner.Tenant] = count; count == 0 {
		delete(r.processes, s.owner.Tenant)
	}
	return true
}

// Processes lists those that are running, oldest first.
func (s *Sandbox) Processes() []*Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.processes), func(a, b *Process) int { return a.running.PID - b.running.PID })
}

// hasWatcher reports whether anyone waits for a process. It needs mu.
func (s *Sandbox) hasWatcher() (watched bool) {
	for p := range s.processes {
		p.mu.Lock()
		watched = watched || len(p.watchers) > 0
		p.mu.Unlock()
	}
	return watched
}

func (p *Process) newEntry(kind receipt.Kind, id string, asked receipt.Requested) *ledger.Entry {
	n := ledger.NewEntry(kind, asked)
	if kind == receipt.KindProcessStart {
		n = newEntry(kind, id, asked, p.sandbox.lease)
	}
	n.Execution, n.Observed.Process = id, p.ID
	return n
}

// attend passes the process's output on until its end, and records that.
func (p *Process) attend(outputLimit int64) {
	s, ctx := p.sandbox, context.Background()
	n := p.newEntry(receipt.KindProcessEnd, ids.New(), s.requested())
	var pumps sync.WaitGroup
	pumps.Go(func() { n.Observed.Stdout = p.pump(client.EventStdout, p.running.Stdout) })
	pumps.Go(func() { n.Observed.Stderr = p.pump(client.EventStderr, p.running.Stderr) })
	pumps.Wait()
	outcome, err := p.running.Wait()

	if err == nil { // else the loss of its box is in the chain
		seen := &n.Observed
		seen.ExitCode, seen.Signal, seen.Status = outcome.ExitCode, outcome.Signal, client.StatusExited
		if outcome.Stop == box.StopTimeout {
			seen.Status, seen.LimitHit = client.StatusTimeout, "timeout_seconds"
		} else if outcome.Signal != 0 {
			seen.Status = client.StatusKilled
		}
		Truncate(&seen.Truncated, client.EventStdout, outputLimit, outcome.StdoutTotal)
		Truncate(&seen.Truncated, client.EventStderr, outputLimit, outcome.StderrTotal)
		s.exchangeIfIdle(ctx)
		// Deferred, it is stored later if it cannot be now.
		err = s.locked(func() error { s.chain.Defer(n); return s.flush(ctx) })
	}
	s.mu.Lock()
	delete(s.processes, p)
	s.running.Add(-1)
	s.mu.Unlock()
	s.registry.countProcess(s, -1)
	p.end, p.err = &n.Receipt, problem.Wrap(err)
	close(p.done)
}

// pump gives a stream to the watchers, and returns its digest.
func (p *Process) pump(stream string, from io.Reader) string {
	sum, buf := sha256.New(), make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if sum.Write(buf[:n]); n > 0 {
			p.mu.Lock()
			watchers := slices.Collect(maps.Keys(p.watchers))
			p.mu.Unlock()
			for _, w := range watchers {
				select {
				case w.output <- chunk{stream, slices.Clone(buf[:n])}:
				case <-w.left:
				}
			}
		}
		if err != nil {
			return hex.EncodeToString(sum.Sum(nil))
		}
	}
}

// Watch adds a watcher, which the caller must Follow.
func (p *Process) Watch() *Watcher {
	w := &Watcher{p, make(chan chunk), make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers[w] = struct{}{}
	return w
}

// Follow delivers output until the process ends, and returns the receipt of
// that. If ctx ends first, the process runs on.
func (w *Watcher) Follow(ctx context.Context, deliver func(stream string, data []byte)) (*receipt.Receipt, error) {
	defer func() {
		close(w.left)
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watchers, w)
	}()
	for {
		select {
		case c := <-w.output:
			deliver(c.stream, c.data)
		case <-w.done:
			return w.end, w.err
		case <-ctx.Done():
			return nil, problem.Wrap(ctx.Err())
		}
	}
}

// ErrNoStdin is wrapped by the error for input that a process cannot be given.
var ErrNoStdin = errors.New("the command's stdin is closed: start it with the option stdin")

// tellPatience bounds an order's wait for earlier input to be read, or for a kill to take effect.
const tellPatience = 5 * time.Second

// An Order is one thing to tell a process.
type Order struct {
	Stdin  []byte
	Close  bool // its stdin
	Signal syscall.Signal
}

// Tell records an order that the policy has passed, and carries it out. It waits while stdin is full.
func (p *Process) Tell(ctx context.Context, id string, asked receipt.Requested, order Order) (err error) {
	n := p.newEntry(receipt.KindProcessInput, id, asked)
	if n.Observed.Signal = int(order.Signal); order.Signal != 0 {
		if err = p.sandbox.Record(ctx, n); err == nil {
			err = p.running.Signal(order.Signal)
		}
		if err == nil && order.Signal == syscall.SIGKILL {
			p.awaitEnd(ctx) // so that the next list does not have it
		}
		return err
	}
	patience, cancel := context.WithTimeout(ctx, tellPatience)
	defer cancel()
	if p.input.Take(patience) != nil {
		return problem.Busy("the command has not read what it was sent before")
	}
	defer p.input.Release()
	if p.running.Stdin == nil {
		return problem.Conflict(ErrNoStdin, "%v", ErrNoStdin)
	}
	if err := p.sandbox.Record(ctx, n); err != nil {
		return err
	}
	if _, err = p.running.Stdin.Write(order.Stdin); err == nil && order.Close {
		err, p.running.Stdin = p.running.Stdin.Close(), nil
	}
	if err != nil {
		return problem.Conflict(ErrNoStdin, "%v", ErrNoStdin)
	}
	return nil
}

func (p *Process) awaitEnd(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, tellPatience)
	defer cancel()
	select {
	case <-p.done:
	case <-ctx.Done():
	}
}
