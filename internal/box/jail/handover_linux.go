package jail

import (
	"encoding/binary"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// This file takes the sockets that a box hands over. channel.Outbound says when it does.

func newHandover() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "handover"), os.NewFile(uintptr(fds[1]), "handover"), nil
}

// TakeSocket returns the TCP socket that has been handed over with a number, or nil. It never
// waits. Those before it are closed: the box could not open a stream for them.
func (j *Jail) TakeSocket(number uint64) *net.TCPConn {
	for {
		sent, file := j.nextSocket()
		if file == nil {
			return nil
		}
		conn, err := net.FileConn(file)
		if _ = file.Close(); err != nil {
			return nil
		}
		if tcp, isTCP := conn.(*net.TCPConn); isTCP && sent == number {
			return tcp
		}
		_ = conn.Close()
	}
}

func (j *Jail) nextSocket() (number uint64, file *os.File) {
	// There is room for one descriptor, and the kernel closes any others.
	record, attached := make([]byte, 8), make([]byte, unix.CmsgLen(4))
	if raw, err := j.handover.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if _, size, _, _, err := unix.Recvmsg(int(fd), record, attached, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC); err == nil && size == len(attached) {
				file = os.NewFile(uintptr(binary.NativeEndian.Uint32(attached[unix.CmsgLen(0):])), "guest")
			}
		})
	}
	return binary.NativeEndian.Uint64(record), file
}
