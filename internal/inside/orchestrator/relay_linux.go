package orchestrator

import (
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// This file carries a process's streams.

// relay sends what a pipe gives, until its end or its deadline. It reports whether a child still holds the pipe.
func (p *process) relay(pipe channel.Pipe, total *uint64) (leftOpen bool) {
	file, buf := p.outputs[pipe], make([]byte, 32<<10)
	send := func(from io.Reader) (err error) {
		for err == nil {
			var n int
			n, err = from.Read(buf)
			p.request.sendOutput(pipe, buf[:n], total, math.MaxUint64)
			p.request.Flush()
		}
		return err
	}
	if errors.Is(send(file), os.ErrDeadlineExceeded) {
		// Behind a slow reader, the process's own last output may still be in the pipe.
		rest := &io.LimitedReader{R: withoutWaiting{file}, N: pipeMost + 1}
		leftOpen = errors.Is(send(rest), unix.EAGAIN) || rest.N == 0
	}
	if !p.terminal() { // follow closes that
		_ = file.SetReadDeadline(time.Time{})
		go discard(file, buf)
	}
	return leftOpen
}

// withoutWaiting reads a pipe, and fails with EAGAIN if that is empty.
type withoutWaiting struct{ pipe *os.File }

func (w withoutWaiting) Read(buf []byte) (n int, err error) {
	control(w.pipe, func(fd int) { n, err = unix.Read(fd, buf) })
	if n > 0 {
		return n, nil
	}
	return 0, cmp.Or(err, io.EOF)
}

// control calls f with a file's descriptor, unless the file is nil or closed.
func control(file *os.File, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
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

// feed writes the request's data to stdin.
func (p *process) feed() {
	if !p.terminal() {
		defer p.stdin.Close()
	}
	for {
		frame, _ := p.request.Receive()
		if len(frame.GetData()) == 0 {
			return
		}
		p.write(frame.GetData())
	}
}
