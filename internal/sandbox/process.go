package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"sync"
	"sync/atomic"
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

// pidLimit is above any pid that Linux gives.
const pidLimit = 1 << 22

// Why the server ends a process, besides the reasons for which variables are lost.
const (
	EndedWithSandbox = "sandbox_deleted"
	endedAtStop      = "server_stopped"
	endedUnrecorded  = "not_recorded"
)

// A Process runs in a memory sandbox, beside its cells and after the request
// that started it. Its start, its input and its end are entries in the chain.
type Process struct {
	ID string // the execution of its first entry
	// PID never names another process of the sandbox. A new copy counts from the
	// start again, so a pid that may have been given out is replaced by a number
	// above all real ones.
	PID int

	sandboxID, tenant string
	listed            client.Process // what never changes
	outputs           map[string]*heldOutput
	waiting           atomic.Int32 // callers, for its end
	live              atomic.Pointer[liveProcess]

	done chan struct{} // closed once it has ended
	end  *ledger.Entry // from then on

	// The table's lock guards these.
	endedAt    time.Time
	endedBytes int64
}

// A liveProcess is what a Process has only until its end is stored.
type liveProcess struct {
	*box.Process
	sandbox *Sandbox
	note    any
	input   admission.Turn // keeps the chain's order of input that of stdin
	given   givenInput
	// dismiss cancels wanted when the server kills the process. The cause is the reason for its receipt.
	wanted  context.Context
	dismiss context.CancelCauseFunc
}

// A Launch is a process to start.
type Launch struct {
	box.Command
	Shown    string // see client.Process.Command
	Followed bool   // see client.ProcessRequest.Followed
	Note     any    // its starter's own, which Process.Note returns
}

// Start runs a command, beside any cell that is running.
func (s *Sandbox) Start(ctx context.Context, job *Job, launch Launch) (p *Process, err error) {
	table := &s.registry.processes
	if err := table.reserve(s.owner.Tenant); err != nil {
		return nil, err
	}
	err = s.visit(ctx, func() error {
		running, err := s.start(ctx, job, launch.Command)
		if err == nil {
			p = s.adopt(job, launch, running)
		}
		return err
	})
	if err != nil {
		table.unreserve(s.owner.Tenant)
		return nil, err
	}
	if err := s.locked(func() error { return s.flush(ctx) }); err != nil {
		p.kill(endedUnrecorded) // nobody would know that it runs
		return nil, err
	}
	return p, nil
}

func (s *Sandbox) start(ctx context.Context, job *Job, command box.Command) (running *box.Process, err error) {
	if s.cell.Load() == nil {
		err = s.ready(ctx)
	}
	if err == nil && s.lastPID == 0 {
		err = s.Update(ctx, time.Time{}, func(tags *Tags) error { tags.GavePIDs = true; return nil })
	}
	try := func() {
		if err == nil {
			err = s.push(ctx, &job.Asked)
		}
		if command.KeepState = s.is(live); err == nil {
			s.permit(job)
			running, err = s.lease.Start(context.WithoutCancel(ctx), command)
		}
	}
	if try(); errors.Is(err, box.ErrStateLost) {
		err = s.replaceInterpreter(context.WithoutCancel(ctx), err)
		try()
	}
	switch {
	case errors.Is(err, box.ErrBadPath):
		return nil, problem.Invalid("the working directory %.200q does not exist", command.Cwd)
	case errors.Is(err, box.ErrBadCommand):
		return nil, problem.Invalid("%v", err)
	case errors.Is(err, box.ErrNoProcess):
		return nil, problem.Busy("the command could not start: the sandbox is at its limit of processes or of terminals")
	case isBroken(err):
		s.dropCopy(err)
	}
	return running, err
}

// adopt lists a process that the box has started, and defers its entry.
func (s *Sandbox) adopt(job *Job, launch Launch, running *box.Process) *Process {
	l := &liveProcess{Process: running, sandbox: s, note: launch.Note, input: admission.NewTurn()}
	l.given.sum, l.given.closed = sha256.New(), !launch.Stdin
	l.wanted, l.dismiss = context.WithCancelCause(context.Background())
	p := &Process{ID: job.ID, PID: running.PID, sandboxID: s.ID, tenant: s.owner.Tenant, outputs: map[string]*heldOutput{}, done: make(chan struct{})}
	p.live.Store(l)
	patience := firstReaderPatience
	if launch.Followed {
		patience = readerPatience
	}
	backlogs := &s.registry.backlogFiles
	countBacklog := func(files int) bool { return backlogs.add(p.tenant, files, mostBacklogFiles) }
	for _, stream := range []string{client.EventStdout, client.EventStderr} {
		p.outputs[stream] = &heldOutput{
			folder: s.registry.BlobDir, takeDisk: s.takeDisk, hurry: l.wanted.Done(),
			capacity: job.Asked.Limits.OutputBytes, expected: time.Now().Add(patience), backlog: backlog{count: countBacklog},
		}
	}
	if launch.Terminal != nil && !launch.Stdin {
		_ = running.Stdin.Send(l.wanted, []byte{endOfFile}) // if that fails, it has just ended
		running.Stdin = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.PID > s.lastPID {
		s.lastPID = p.PID
	} else {
		s.renumbered = max(s.renumbered+1, int(s.chain.Sequence))
		p.PID = pidLimit + s.renumbered
	}
	s.writesStay = true
	s.noteInterpreter()
	s.running.Add(1)
	first, last := newEntry(receipt.KindProcessStart, p.ID, job.Asked, s.lease), newEntry(receipt.KindProcessEnd, ids.New(), job.Asked, s.lease)
	first.Observed.Process, last.Observed.Process = p.ID, p.ID
	s.chain.Defer(first)
	p.listed = client.Process{ID: p.ID, PID: p.PID, Command: launch.Shown, Terminal: launch.Terminal != nil, StartedAt: first.Observed.Started}
	s.registry.processes.add(p)
	go p.attend(l, last)
	return p
}

// attend holds the process's output until its end, and records that in n.
func (p *Process) attend(l *liveProcess, n *ledger.Entry) {
	s, seen := l.sandbox, &n.Observed
	var stderr sync.WaitGroup
	stderr.Go(func() { seen.Stderr = hold(p.outputs[client.EventStderr], l.Stderr) })
	seen.Stdout = hold(p.outputs[client.EventStdout], l.Stdout)
	stderr.Wait()
	outcome, err := l.Wait()
	describeEnd(seen, outcome)
	n.Requested.Stdin, seen.StdinClosed = l.given.total()
	if err != nil {
		seen.Status, seen.Reason = client.StatusKilled, lostBox
	} else if why := context.Cause(l.wanted); why != nil && seen.Status == client.StatusKilled {
		seen.Reason = why.Error()
	}
	s.exchange(l.wanted)
	if s.cell.Load() == nil { // or else its result has them
		seen.Network = s.gateway.Load().Take()
	}
	// Deferred, it is stored later if it cannot be now.
	if s.locked(func() error { s.chain.Defer(n); return s.flush(context.Background()) }) == nil {
		p.live.Store(nil)
	}
	l.dismiss(nil)
	s.running.Add(-1)
	s.registry.processes.end(p)
	p.end = n
	close(p.done)
	for _, output := range p.outputs {
		output.end() // only now, so that whoever has read it all finds the process ended
	}
}

// hold copies a stream to its end, and returns its digest.
func hold(to *heldOutput, from io.Reader) string {
	sum := sha256.New()
	_, _ = io.Copy(io.MultiWriter(sum, to), from) // neither side fails
	return hex.EncodeToString(sum.Sum(nil))
}

func describeEnd(seen *receipt.Observed, outcome box.Outcome) {
	seen.ExitCode, seen.Signal, seen.Status = outcome.ExitCode, outcome.Signal, client.StatusExited
	seen.OutputLeftOpen = outcome.OutputLeftOpen
	if seen.Signal != 0 {
		seen.Status = client.StatusKilled
	}
	if status, limit := Stopped(outcome.Stop); status != "" {
		seen.Status, seen.LimitHit = status, limit
	}
	if outcome.Stop == box.StopServerMemory {
		seen.Reason = lostToMemory
	}
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Note returns what its starter gave it, while it runs.
func (p *Process) Note() any { return cmp.Or(p.live.Load(), new(liveProcess)).note }

// Wait returns once the process has ended, or ctx has.
func (p *Process) Wait(ctx context.Context) {
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case <-p.done:
	case <-ctx.Done():
	}
}

// AsStarted describes the process as one that runs.
func (p *Process) AsStarted() client.Process {
	info := p.listed
	info.Status, info.Output = client.StatusRunning, map[string]client.HeldOutput{}
	for stream, output := range p.outputs {
		info.Output[stream] = output.held()
	}
	return info
}

// Info describes the process as it is now. It fails for one whose end cannot be stored.
func (p *Process) Info(ctx context.Context) (client.Process, error) {
	running := p.Running()
	info := p.AsStarted()
	if running {
		return info, nil
	}
	if l := p.live.Load(); l != nil {
		if err := l.sandbox.locked(func() error { return l.sandbox.flush(ctx) }); err != nil {
			return info, problem.Wrap(err)
		}
		p.live.Store(nil)
	}
	seen := &p.end.Observed
	info.Status, info.ExitCode, info.Signal, info.LimitHit, info.Reason = seen.Status, seen.ExitCode, seen.Signal, seen.LimitHit, seen.Reason
	info.OutputLeftOpen, info.Network, info.Receipt = seen.OutputLeftOpen, seen.Network, &p.end.Envelope
	return info, nil
}

// EndID is the execution of its last entry, once it has ended.
func (p *Process) EndID() string { return p.end.Execution }

// Output opens one of its streams. ctx bounds the reader's waits.
func (p *Process) Output(ctx context.Context, query OutputQuery) (*OutputReader, error) {
	output := p.outputs[query.Stream]
	if output == nil {
		return nil, problem.Invalid("the stream %.40q is not known: use stdout or stderr", query.Stream)
	}
	return output.open(ctx, query)
}

func (p *Process) onDisk() int64 {
	return p.outputs[client.EventStdout].onDisk() + p.outputs[client.EventStderr].onDisk()
}

func (p *Process) free() {
	for _, output := range p.outputs {
		output.free()
	}
}

// kill ends a process for a reason of the server's. It does not wait.
func (p *Process) kill(reason string) {
	if l := p.live.Load(); l != nil && p.Running() {
		l.dismiss(errors.New(reason))
		go l.Signal(syscall.SIGKILL) //nolint:errcheck // if the box has failed, the process has ended
	}
}

// killProcesses kills all that run, and does not wait.
func (s *Sandbox) killProcesses(reason string) {
	for _, p := range s.Processes() {
		p.kill(reason)
	}
}

// endProcesses kills all that run, and waits for their entries. It needs the turn.
func (s *Sandbox) endProcesses(reason string) {
	ctx, cancel := context.WithTimeout(context.Background(), tellPatience)
	defer cancel()
	s.killProcesses(reason)
	for _, p := range s.Processes() {
		p.Wait(ctx)
	}
}

// hasWatcher reports whether a caller follows a running process or waits for its end. A new one may yet get such a caller.
func (s *Sandbox) hasWatcher() bool {
	for _, p := range s.Processes() {
		followed := p.outputs[client.EventStdout].hasReader() || p.outputs[client.EventStderr].hasReader()
		if p.Running() && (followed || p.waiting.Load() > 0 || time.Since(p.listed.StartedAt) < firstReaderPatience) {
			return true
		}
	}
	return false
}
