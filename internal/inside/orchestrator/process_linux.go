package orchestrator

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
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
	// killSession stands in for a signal's number, in a message to init.
	killSession = 0
)

// process is a command that runs beside a sandbox's interpreter. Once started it
// needs no lock of its sandbox.
type process struct {
	request request
	limits  *channel.Limits

	stdin   *os.File // nil if the command has none
	outputs [2]*os.File
	startup *os.File // what the process says before its exec
	// On this socket init sends the pid and then the ending, and takes signals.
	init *os.File
}

// start answers a Start as far as its pid, and leaves the rest to a goroutine.
func (s *sandbox) start(r request) error {
	start := r.Request.GetStart()
	if !s.cells() || start.Limits == nil || start.Size > channel.MaxCall {
		return errors.New("a process needs a memory sandbox, limits, and a command of bounded size")
	}
	if err := s.readyGuest(s.spec.Limits, start.KeepState); err != nil {
		return err
	}
	p := &process{request: r, limits: start.Limits}
	pid, err := p.fork(s.guest.init, s.spec.Limits)
	if err == nil {
		err = p.awaitExec()
	}
	if err != nil {
		closeFiles(p.stdin, p.outputs[0], p.outputs[1], p.startup, p.init)
		return err
	}
	s.box.processes.Store(r.ID, p)
	_ = r.Send(&channel.Frame{Body: &channel.Frame_Started{Started: pid}})
	r.Flush()
	s.processes.Add(1)
	s.processSockets.Add(1)
	s.watchBetweenCalls()
	go func() {
		ended := p.follow(s.processSockets.Done)
		s.box.processes.Delete(r.ID)
		s.processes.Add(-1)
		r.ended(ended)
	}()
	return nil
}

// fork has init make the process, and returns its pid in the sandbox.
func (p *process) fork(init *initProcess, limits *channel.Limits) (pid uint32, err error) {
	// Without a cgroup no limit holds init's own forks.
	if init.limit(limits) != nil || init.sample(math.MaxUint64).tasks > limits.Processes {
		return 0, errNoProcess
	}
	theirs, err := p.connect(init.platform())
	if err == nil {
		err = init.command(forkProcess, 0, init.rlimit(limits), limits.WorkspaceBytes, theirs...)
	}
	closeAll(theirs...)
	if err != nil {
		return 0, fmt.Errorf("asking init for a process: %w", err)
	}
	_ = p.init.SetReadDeadline(time.Now().Add(time.Minute))
	defer p.init.SetReadDeadline(time.Time{}) //nolint:errcheck // the socket is pollable
	buf := make([]byte, 16)
	n, _ := p.init.Read(buf)
	if _, err := fmt.Sscan(string(buf[:n]), &pid); err != nil {
		init.limitsHit() // so that the next call is not told of this
		return 0, errNoProcess
	}
	return pid, nil
}

// connect makes the process's descriptors, and returns init's ends in the order that init.py expects.
func (p *process) connect(on platform) (theirs []int, err error) {
	keep := func(fd int, failed error) {
		if err = errors.Join(err, failed); failed == nil {
			theirs = append(theirs, fd)
		}
	}
	pair := func(file **os.File, ours, theirs int, failed error) {
		if keep(theirs, failed); failed == nil {
			*file, failed = pollable(ours, "process")
			err = errors.Join(err, failed)
		}
	}
	start := p.request.Request.GetStart()
	if start.Stdin {
		read, write, failed := on.pipe()
		pair(&p.stdin, write, read, failed)
	} else {
		keep(unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0))
	}
	for i := range p.outputs {
		read, write, failed := on.pipe()
		pair(&p.outputs[i], read, write, failed)
	}
	// Not a pipe, which another process could open through /proc to feign a failure.
	ours, childs, failed := socketPair()
	pair(&p.startup, ours, childs, failed)
	keep(memoryFile("command", &content{request: p.request, left: int64(start.Size)}))
	ours, inits, failed := socketPair()
	pair(&p.init, ours, inits, failed)
	return theirs, err
}

// awaitExec waits until the process runs its program, or says why it will not.
func (p *process) awaitExec() error {
	defer p.startup.Close()
	_ = p.startup.SetReadDeadline(time.Now().Add(execTime))
	said := make([]byte, 500)
	switch n, _ := p.startup.Read(said); {
	case n == 0:
		return nil
	case said[0] == 'X':
		return fmt.Errorf("confining a process: %q", said[1:n])
	}
	return tree.ErrBadPath
}

// follow carries the process's streams until it has ended, and returns how it did.
func (p *process) follow(socketClosed func()) *channel.Ended {
	started, ended := time.Now(), &channel.Ended{Totals: make([]uint64, len(channel.Pipe_name))}
	var relays sync.WaitGroup
	for pipe := range p.outputs {
		relays.Go(func() { p.relay(channel.Pipe(pipe), &ended.Totals[pipe]) })
	}
	if p.stdin != nil {
		go p.feed()
	}
	timeout := time.AfterFunc(time.Duration(p.limits.TimeoutNs), func() { p.signal(killSession) })
	message := make([]byte, 512)
	n, err := p.init.Read(message)
	if errors.Is(err, unix.ECONNRESET) {
		n, _ = p.init.Read(message) // init closed it with a signal unread
	}
	late := !timeout.Stop()
	closeFiles(p.stdin, p.init)
	socketClosed()

	// Without a report, it was killed with its interpreter or its sandbox.
	ending, _ := parseEnding(message[:n])
	ending.describe(ended)
	if ended.WallNs = uint64(time.Since(started)); late && ended.Signal != 0 {
		ended.Stop = channel.Stop_STOP_TIMEOUT
	}
	for _, output := range p.outputs {
		_ = output.SetReadDeadline(time.Now().Add(lingerTime))
	}
	relays.Wait()
	return ended
}

// relay sends what a pipe gives, until its end or its deadline.
func (p *process) relay(pipe channel.Pipe, total *uint64) {
	file, buf := p.outputs[pipe], make([]byte, 32<<10)
	send := func(from io.Reader) (err error) {
		for err == nil {
			var n int
			n, err = from.Read(buf)
			p.request.sendOutput(pipe, buf[:n], total, p.limits.OutputBytes)
			p.request.Flush()
		}
		return err
	}
	if errors.Is(send(file), os.ErrDeadlineExceeded) {
		// Behind a slow reader, the process's own last output may still be in the pipe.
		_ = send(io.LimitReader(withoutWaiting{file}, pipeMost))
	}
	_ = file.SetReadDeadline(time.Time{})
	go discard(file, buf)
}

// withoutWaiting reads a pipe that ends as soon as it is empty.
type withoutWaiting struct{ pipe *os.File }

func (w withoutWaiting) Read(buf []byte) (n int, err error) {
	if raw, err := w.pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buf) })
	}
	if n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}

// discard empties a pipe for as long as a child holds it, so that the child neither
// blocks nor gets SIGPIPE. It pauses, as no limit of the sandbox's bounds this work.
func discard(pipe *os.File, buf []byte) {
	defer pipe.Close()
	for {
		if _, err := pipe.Read(buf); err != nil {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// feed writes the request's data to stdin. What the process will not read is dropped.
func (p *process) feed() {
	defer p.stdin.Close()
	for {
		frame, _ := p.request.Receive()
		if len(frame.GetData()) == 0 {
			return
		}
		_, _ = p.stdin.Write(frame.GetData())
	}
}

// signal goes by way of init, which knows whether the pid is still this process's.
func (p *process) signal(number byte) {
	_, _ = p.init.Write([]byte{number})
}

func (b *box) signal(r request, signal *channel.Signal) {
	if p, running := b.processes.Load(signal.Stream); running {
		p.(*process).signal(byte(signal.Number))
	}
	r.done()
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
