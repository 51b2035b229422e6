package orchestrator

import (
	"errors"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// This file carries a process's streams.

// relay sends what a pipe gives, until its end or its deadline.
func (p *process) relay(pipe channel.Pipe, total *uint64) {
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
		_ = send(io.LimitReader(withoutWaiting{file}, pipeMost))
	}
	if p.terminal() {
		return // follow closes it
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
	if !p.terminal() {
		defer p.stdin.Close()
	}
	for {
		frame, _ := p.request.Receive()
		if len(frame.GetData()) == 0 {
			return
		}
		_, _ = p.stdin.Write(frame.GetData())
	}
}
