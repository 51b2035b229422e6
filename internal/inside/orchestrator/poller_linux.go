package orchestrator

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// poller waits on one sandbox's descriptors at once, without holding a thread.
type poller struct {
	fd     int
	file   *os.File
	raw    syscall.RawConn
	events [8]unix.EpollEvent
}

func newPoller() (p *poller, err error) {
	p = new(poller)
	if p.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, err
	}
	if p.file, err = pollable(p.fd, "poller"); err != nil {
		return nil, err
	}
	p.raw, err = p.file.SyscallConn()
	return p, err
}

func (p *poller) add(fd int, events uint32) error {
	return unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

func (p *poller) remove(fd int) {
	_ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil)
}

// until sets when wait is to give up. Any goroutine may call it.
func (p *poller) until(deadline time.Time) {
	_ = p.file.SetReadDeadline(deadline)
}

// wait returns the descriptors that are ready, or none once the deadline has passed.
func (p *poller) wait() (ready []unix.EpollEvent) {
	_ = p.raw.Read(func(uintptr) bool {
		n, _ := unix.EpollWait(p.fd, p.events[:], 0)
		ready = p.events[:max(n, 0)]
		return n > 0
	})
	return ready
}

func (p *poller) close() {
	_ = p.file.Close()
}
