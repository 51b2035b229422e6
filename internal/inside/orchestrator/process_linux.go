package orchestrator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
)

const (
	// lingerTime is how long an ended process's children may go on adding to its output.
	lingerTime = time.Second
	// execTime bounds the wait for a process's exec, as another process can stop it first.
	execTime = 5 * time.Second
	// forkTime bounds the wait for init. If a guest stops a process as init spawns it, init waits too, and its sandbox is ended.
	forkTime = 30 * time.Second
)

// process is a command that runs beside a sandbox's interpreter. Once forked it
// needs no lock of its sandbox.
type process struct {
	request request
	*channel.Start
	sandbox *sandbox
	parent  *initProcess
	pid     uint32

	stdin     *os.File   // nil if the command has none
	outputs   []*os.File // by channel.Pipe; a terminal's master is the only one, and stdin too
	startup   *os.File   // what the process says before its exec
	signaller *os.File   // the same socket afterwards, if the kernel makes no signals for its terminal
	// On this socket init sends the pid and then the ending, and takes signals.
	init *os.File

	// The sandbox's counters as it started.
	cpuStart            time.Duration
	oomKills, limitOOMs uint64

	stopped atomic.Int32 // the channel.Stop that it was killed for
}

func (p *process) terminal() bool { return p.Terminal != nil }

// start answers a Start between calls.
func (s *sandbox) start(r request) error {
	if !s.cells() {
		return errors.New("a process needs a memory sandbox")
	}
	if err := s.readyGuest(s.spec.Limits, r.Request.GetStart().KeepState); err != nil {
		return err
	}
	if s.guest.init.limit(s.spec.Limits) != nil {
		return errNoProcess
	}
	defer s.watchBetweenCalls()
	return s.fork(r)
}

// fork has init make a process, and leaves the rest of the answer to a goroutine.
func (s *sandbox) fork(r request) error {
	p := &process{request: r, Start: r.Request.GetStart(), sandbox: s, parent: s.guest.init}
	if p.Limits == nil || p.Size > channel.MaxCall || s.guest.init.dead {
		return errors.New("a process needs limits, a command of bounded size, and a live sandbox")
	}
	if err := p.fork(s.spec.Limits); err != nil {
		p.close()
		return err
	}
	s.guest.hasProcesses = true
	s.processes.Store(p, nil)
	s.running.Add(1)
	s.processSockets.Add(1)
	go func() {
		var ended *channel.Ended
		err := p.awaitExec()
		if err == nil {
			s.box.processes.Store(r.ID, p)
			ended = p.follow(s.processSockets.Done)
		} else {
			p.close()
			s.processSockets.Done()
		}
		s.box.processes.Delete(r.ID)
		s.processes.Delete(p)
		if s.running.Add(-1); err != nil {
			r.fail(err)
		} else {
			r.ended(ended)
		}
	}()
	return nil
}

func (p *process) close() {
	closeFiles(p.outputs...)
	closeFiles(p.stdin, p.startup, p.init)
}

func (p *process) fork(limits *channel.Limits) error {
	init := p.parent
	// Without a cgroup no limit holds init's own forks.
	used := init.sample(math.MaxUint64)
	if used.tasks > limits.Processes {
		return errNoProcess
	}
	p.cpuStart = used.cpu
	p.oomKills, p.limitOOMs = init.memoryKills()
	theirs, err := p.connect(init.platform())
	if err == nil {
		size := p.GetTerminal()
		err = init.command(order{
			Kind: forkProcess, Number: init.rlimit(limits), ScratchBytes: limits.WorkspaceBytes, Rows: uint16(size.GetRows()), Columns: uint16(size.GetColumns()),
		}, theirs...)
	}
	closeAll(theirs...)
	if err != nil {
		return fmt.Errorf("asking init for a process: %w", err)
	}
	if p.awaitPID(forkTime) != nil {
		init.refusedFork() // so that no call is told of this
		return errNoProcess
	}
	return nil
}

// awaitPID also takes the master of the process's terminal.
func (p *process) awaitPID(patience time.Duration) error {
	_ = p.init.SetReadDeadline(time.Now().Add(patience))
	defer p.init.SetReadDeadline(time.Time{}) //nolint:errcheck // the socket is pollable
	raw, err := p.init.SyscallConn()
	if err != nil {
		return err
	}
	var message []byte
	var master int
	err = raw.Read(func(fd uintptr) bool {
		message, master, err = receive(int(fd))
		return !errors.Is(err, unix.EAGAIN)
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.parent.kill()
	}
	if master > 0 {
		if p.stdin, err = pollable(master, "terminal"); err == nil {
			p.outputs = []*os.File{p.stdin}
		}
	}
	if _, unread := fmt.Sscan(string(message), &p.pid); unread != nil || len(p.outputs) == 0 {
		return errNoProcess
	}
	return err
}

// connect makes the process's descriptors, and returns init's ends in the order that processes.py expects.
func (p *process) connect(on platform) (theirs []int, err error) {
	keep := func(fd int, failed error) {
		if err = errors.Join(err, failed); failed == nil {
			theirs = append(theirs, fd)
		}
	}
	pair := func(ours, theirs int, failed error) (file *os.File) {
		if keep(theirs, failed); failed == nil {
			file, failed = pollable(ours, "process")
			err = errors.Join(err, failed)
		}
		return file
	}
	if !p.terminal() {
		if p.Stdin {
			read, write, failed := on.pipe()
			p.stdin = pair(write, read, failed)
		} else {
			keep(unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0))
		}
		p.outputs = []*os.File{pair(on.pipe()), pair(on.pipe())}
	}
	// Not a pipe, which another process could open through /proc to feign a failure.
	p.startup = pair(socketPair())
	keep(memoryFile("command", &content{request: p.request, left: int64(p.Size)}))
	p.init = pair(socketPair())
	return theirs, err
}

// awaitExec waits until the process runs its program, or says why it will not.
func (p *process) awaitExec() error {
	_ = p.startup.SetReadDeadline(time.Now().Add(execTime))
	said := make([]byte, 500)
	switch n, _ := p.startup.Read(said); {
	case n == 0:
		closeFiles(p.startup)
		return nil
	case said[0] == 'T' && p.terminal():
		p.signaller = p.startup
		return p.signaller.SetReadDeadline(time.Time{})
	case said[0] == 'X':
		return fmt.Errorf("confining a process: %q", said[1:n])
	}
	return tree.ErrBadPath
}

// follow carries the process's streams until it has ended, and returns how it did.
func (p *process) follow(socketClosed func()) *channel.Ended {
	_ = p.request.Send(&channel.Frame{Body: &channel.Frame_Started{Started: p.pid}})
	p.request.Flush()
	started, ended := time.Now(), &channel.Ended{Totals: make([]uint64, len(channel.Pipe_name))}
	var relays sync.WaitGroup
	leftOpen := make([]bool, len(p.outputs))
	for pipe := range p.outputs {
		relays.Go(func() { leftOpen[pipe] = p.relay(channel.Pipe(pipe), &ended.Totals[pipe]) })
	}
	if p.stdin != nil {
		go p.feed()
	}
	defer time.AfterFunc(time.Duration(p.Limits.TimeoutNs), func() { p.stop(channel.Stop_STOP_TIMEOUT) }).Stop()
	message := make([]byte, 512)
	n, err := p.init.Read(message)
	if errors.Is(err, unix.ECONNRESET) {
		n, _ = p.init.Read(message) // init closed it with a signal unread
	}
	if closeFiles(p.init, p.signaller); !p.terminal() {
		closeFiles(p.stdin)
	}
	socketClosed()

	// Without a report, it was killed with its sandbox.
	ending, _ := parseEnding(message[:n])
	ending.describe(ended)
	if ending != nil {
		ended.CpuNs = uint64(ending.cpu)
	}
	ended.WallNs, ended.Stop = uint64(time.Since(started)), p.whyStopped(ended)
	for _, output := range p.outputs {
		_ = output.SetReadDeadline(time.Now().Add(lingerTime))
	}
	// Closing a terminal hangs up on its processes, so that waits for this one's end.
	if relays.Wait(); p.terminal() {
		closeFiles(p.stdin)
	}
	ended.OutputLeftOpen = slices.Contains(leftOpen, true) && p.signaller == nil // such a kernel never tells that a terminal is closed
	return ended
}

// whyStopped names the limit that ended a process, if one did.
func (p *process) whyStopped(ended *channel.Ended) channel.Stop {
	if why := cmp.Or(p.stopped.Load(), p.parent.killedFor.Load()); why != 0 && ended.Signal != 0 {
		return channel.Stop(why)
	}
	// This is how a shell tells of a child that was killed.
	const childKilled = 128 + int32(unix.SIGKILL)
	if ended.Signal != int32(unix.SIGKILL) && ended.GetExitCode() != childKilled {
		return channel.Stop_STOP_NONE
	}
	return p.parent.killedSince(p.oomKills, p.limitOOMs)
}

// limitProcesses ends those during whose life the sandbox has used more processor time than they may.
func (s *sandbox) limitProcesses(used time.Duration) {
	for key := range s.processes.Range {
		if p := key.(*process); uint64(max(used-p.cpuStart, 0)) > p.Limits.CpuNs {
			p.stop(channel.Stop_STOP_CPU)
		}
	}
}

func (p *process) stop(why channel.Stop) {
	if p.stopped.CompareAndSwap(0, int32(why)) {
		p.signal(unix.SIGKILL)
	}
}

// signal goes by way of init, which knows whether the pid is still this process's.
func (p *process) signal(number unix.Signal) {
	if number == unix.SIGCONT && p.sandbox.frozen.Load() {
		return // the thaw sends it
	}
	p.sandbox.signalled.Store(true)
	_, _ = p.init.Write([]byte{byte(number)})
}

func (b *box) signal(r request, signal *channel.Signal) {
	defer r.done()
	found, running := b.processes.Load(signal.Stream)
	switch p, _ := found.(*process); {
	case !running:
	case signal.Resize == nil:
		p.signal(unix.Signal(signal.Number))
	case p.terminal():
		p.resize(signal.Resize)
	}
}

// memoryFile returns a descriptor of a new file with this content.
func memoryFile(name string, content io.Reader) (int, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("making a file in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	if _, err := io.Copy(file, content); err != nil {
		return 0, err
	}
	return duplicate(fd)
}

// closeFiles passes over any that is nil or closed.
func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
