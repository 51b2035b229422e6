package orchestrator

import (
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

const (
	bufferSize = channel.MaxChunk
	// pipeMost is the most that an unprivileged guest can make a pipe hold.
	pipeMost = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func plainPipe() (read, write int, err error) {
	var ends [2]int
	err = unix.Pipe2(ends[:], unix.O_CLOEXEC)
	return ends[0], ends[1], err
}

func pipeGivenTo(uid int) (read, write int, err error) {
	if read, write, err = plainPipe(); err == nil && uid != 0 {
		_ = unix.Fchown(write, uid, uid)
	}
	return read, write, err
}

// feed writes as much of the call as the pipe takes.
func (c *call) feed() {
	n, err := unix.Write(c.guest.call, c.unsent)
	c.unsent = c.unsent[max(n, 0):]
	if len(c.unsent) == 0 || err != nil && !errors.Is(err, unix.EAGAIN) {
		c.stopFeeding()
	} else if !c.polling {
		c.polling = c.guest.init.poller.add(c.guest.call, unix.EPOLLOUT) == nil
	}
}

func (c *call) stopFeeding() {
	if c.polling {
		c.guest.init.poller.remove(c.guest.call)
	}
	c.unsent, c.polling = nil, false
}

// read passes on what one stream holds, within its limit, and returns how much that was.
func (c *call) read(fd int) int {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	n, _ := unix.Read(fd, buf[:])
	if n <= 0 {
		return 0
	}
	pipe, limit := channel.Pipe(slices.Index(c.guest.streams[:], fd)), c.limits.OutputBytes
	if pipe == channel.Pipe_PIPE_REPORT {
		limit = channel.MaxReport + c.dialogueBytes
	}
	c.request.sendOutput(pipe, buf[:n], &c.ended.Totals[pipe], limit)
	if pipe == channel.Pipe_PIPE_REPORT && c.dialogueBytes > 0 {
		c.request.Flush() // the guest may be waiting for an answer
	}
	return n
}

// drain reads what the streams held as the call ended, and little more: a
// process in the background may never stop writing.
func (c *call) drain() {
	for _, fd := range c.guest.streams {
		for drained, n := 0, 1; n > 0 && drained < pipeMost; drained += n {
			n = c.read(fd)
		}
	}
}
