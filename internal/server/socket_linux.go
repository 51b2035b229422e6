package server

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// holdLittleUnsent keeps the kernel from queueing megabytes for each client that does
// not read, which a cgroup counts as the server's. A listener's connections inherit it.
func holdLittleUnsent(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 64<<10) // a sandboxed kernel may lack it
	})
}
