package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// This file carries connections to a sandbox's ports. None of it takes the
// sandbox's lock, as the cell that holds that may be the server.

// connectTime bounds the wait for init, and that for a listener whose queue is full.
const connectTime = 30 * time.Second

var (
	errNoListener = errors.New("nothing listens on it")
	errNoAccept   = errors.New("its server takes no more connections")
	errReset      = errors.New("its server broke the connection off")
)

// connect answers a Connect. A cancel is answered at once, whatever the guest does.
func (b *box) connect(r request, asked *channel.Connect) {
	// Without a network of its own, a sandbox's loopback would be the box's.
	if !slices.Contains(b.setup.Walls, channel.WallNetwork) || asked.Port == 0 || asked.Port > math.MaxUint16 {
		r.fail(errors.New("a connection needs a network namespace and a port"))
		return
	}
	ctx, end := context.WithCancelCause(context.Background())
	go func() {
		r.AwaitCancel()
		end(nil)
	}()
	go func() { end(b.carry(ctx, r, int(asked.Port))) }()
	<-ctx.Done()
	if why := context.Cause(ctx); errors.Is(why, context.Canceled) {
		r.done()
	} else {
		_ = r.Answer(&channel.Frame{Body: &channel.Frame_Failed{Failed: &channel.Failed{Reason: channel.Reason_REASON_UNREACHABLE, Message: why.Error()}}})
	}
}

// carry makes the connection, and returns once both directions have closed.
func (b *box) carry(ctx context.Context, r request, port int) error {
	var init *initProcess
	if open, found := b.open.Load(r.Request.Sandbox); found {
		init = open.(*sandbox).network.Load()
	}
	if init == nil {
		return errNoListener
	}
	socket, err := init.dial(ctx, unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
	if errors.Is(err, errNoListener) {
		socket, err = init.dial(ctx, unix.AF_INET6, &unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}})
	}
	if err != nil {
		return err
	}
	_ = r.Send(&channel.Frame{Body: &channel.Frame_Connected{Connected: &channel.Empty{}}})
	r.Flush()
	written := make(chan struct{})
	go func() {
		defer close(written)
		writeSocket(socket, r)
	}()
	if err := readSocket(socket, r); err != nil {
		return err
	}
	<-written
	return nil
}

// readSocket sends what the guest writes, and then empty data.
func readSocket(socket *os.File, r request) error {
	for buf := make([]byte, 64<<10); ; {
		n, err := socket.Read(buf)
		if err != nil && !errors.Is(err, io.EOF) {
			return errReset
		}
		err = r.Send(&channel.Frame{Body: &channel.Frame_Data{Data: buf[:n]}})
		if r.Flush(); n == 0 || err != nil {
			return nil
		}
	}
}

// writeSocket gives the guest the stream's data, and reports whether it got as far as empty data.
func writeSocket(socket *os.File, r request) bool {
	for {
		frame, _ := r.Receive()
		if _, isData := frame.GetBody().(*channel.Frame_Data); !isData {
			return false
		}
		if len(frame.GetData()) == 0 {
			control(socket, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) })
			return true
		}
		if _, err := socket.Write(frame.GetData()); err != nil {
			return false
		}
	}
}

// dial connects a socket of the sandbox's network. The end of ctx closes it.
func (p *initProcess) dial(ctx context.Context, family uint32, to unix.Sockaddr) (*os.File, error) {
	fd := p.newSocket(ctx, family)
	if fd == 0 {
		return nil, errNoListener
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	socket, err := pollable(fd, "port")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { closeFiles(socket) })
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	_ = socket.SetWriteDeadline(time.Now().Add(connectTime))
	// Asked again, connect says how the first attempt went.
	late := raw.Write(func(fd uintptr) bool {
		err = unix.Connect(int(fd), to)
		return !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EALREADY) && !errors.Is(err, unix.EINTR)
	})
	switch {
	case late != nil:
		return nil, errNoAccept
	case err != nil && !errors.Is(err, unix.EISCONN):
		return nil, errNoListener
	}
	return socket, socket.SetWriteDeadline(time.Time{})
}

// socketSource has init asked for one socket at a time, so that there is always
// room for its other commands, and for none once its control socket may be closed.
type socketSource struct {
	sync.Mutex
	closed bool
}

// close follows init's death, which ends any wait for it.
func (s *socketSource) close() {
	s.Lock()
	defer s.Unlock()
	s.closed = true
}

// newSocket has init make a socket. It returns 0 if init is gone or will not.
func (p *initProcess) newSocket(ctx context.Context, family uint32) (fd int) {
	p.sockets.Lock()
	defer p.sockets.Unlock()
	if p.sockets.closed || ctx.Err() != nil {
		return 0
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return 0
	}
	refused := p.command(order{Kind: makeSocket, Number: family}, theirs)
	closeAll(theirs)
	reply, err := pollable(ours, "socket")
	defer closeFiles(reply)
	if cmp.Or(refused, err) != nil {
		return 0
	}
	raw, err := reply.SyscallConn()
	if err != nil {
		return 0
	}
	_ = reply.SetReadDeadline(time.Now().Add(connectTime))
	_ = raw.Read(func(from uintptr) bool {
		_, fd, err = receive(int(from))
		return !errors.Is(err, unix.EAGAIN)
	})
	return fd
}
