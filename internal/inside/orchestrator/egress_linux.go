package orchestrator

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// This file carries a guest's look-ups and connections to the server, unread. The server decides on each.

const (
	// mostDials keeps one guest from taking all of its box's streams. The server allows fewer, and says so.
	mostDials = 320
	// lastWords is how long what an ended script has sent gets to reach its host.
	lastWords = time.Second
)

// egress holds the sockets that network.py has made on a guest's loopback. A nil one does nothing.
type egress struct {
	sandbox   *sandbox
	peer      int      // network.py's, until it has replied
	covered   []string // files that it has mounted over
	resolver  *os.File
	listeners []*os.File

	accepting sync.Mutex // held until a new connection is counted
	open      atomic.Int32
}

// withEgress returns nil if the sandbox has no way out.
func (s *sandbox) withEgress() *sandbox {
	if s.spec.Network == nil {
		return nil
	}
	return s
}

// order returns the descriptor from which network.py learns what to open.
func (e *egress) order() (theirs int, err error) {
	want := e.sandbox.spec.Network
	// Without a network of its own, a sandbox's loopback would be the box's.
	if !slices.Contains(e.sandbox.box.setup.Walls, channel.WallNetwork) || len(want.Listeners) > channel.MaxListeners {
		return 0, errors.New("a way out needs a network namespace, and a bounded list")
	}
	if e.peer, theirs, err = socketPair(); err != nil {
		return 0, err
	}
	order := fmt.Appendf(nil, "%s:53 %s\n%s", channel.ResolverAddress, strings.Join(want.Listeners, " "), want.Authority)
	if _, err := unix.Write(e.peer, order); err != nil {
		closeAll(theirs)
		return 0, err
	}
	return theirs, nil
}

// start takes the reply, which was sent before the guest had any code, and serves the sockets.
func (e *egress) start() error {
	count := 1 + len(e.sandbox.spec.Network.Listeners)
	reply, attached := make([]byte, 1<<16), make([]byte, unix.CmsgSpace(4*count))
	n, size, _, _, err := unix.Recvmsg(e.peer, reply, attached, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	closeAll(e.peer)
	if e.peer = 0; err != nil {
		return fmt.Errorf("opening the way out: %w", err)
	}
	e.covered = strings.Split(string(reply[:n]), "\x00")[1:]
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(attached[:size]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	for _, fd := range fds {
		socket, failed := pollable(fd, "egress")
		e.listeners, err = append(e.listeners, socket), cmp.Or(err, failed)
	}
	if err != nil || len(fds) != count {
		return errors.Join(errors.New("the way out lacks sockets"), err)
	}
	e.resolver, e.listeners = e.listeners[0], e.listeners[1:]
	go whenReadable(e.resolver, e.lookUp)
	for i, listener := range e.listeners {
		go whenReadable(listener, func(fd int) bool { return e.accept(fd, i) })
	}
	return nil
}

// whenReadable calls take until the socket is closed. take reports whether there was anything.
func whenReadable(socket *os.File, take func(fd int) bool) {
	for raw, err := socket.SyscallConn(); err == nil; {
		err = raw.Read(func(fd uintptr) bool { return take(int(fd)) })
	}
}

// ask opens a stream to the server.
func (e *egress) ask(asked *channel.Request) (request, error) {
	asked.Sandbox = e.sandbox.id
	stream, err := e.sandbox.box.session.Open(asked)
	if err == nil {
		stream.Flush()
	}
	return request{stream}, err
}

// lookUp has the server answer one datagram. One at a time is enough, as the server asks nobody else.
func (e *egress) lookUp(fd int) bool {
	query := make([]byte, channel.MaxQuery)
	n, from, err := unix.Recvfrom(fd, query, 0)
	if err != nil {
		return !errors.Is(err, unix.EAGAIN)
	}
	r, err := e.ask(&channel.Request{Kind: &channel.Request_Lookup{Lookup: &channel.Lookup{Query: query[:n]}}})
	for err == nil {
		var frame *channel.Frame
		if frame, err = r.Receive(); len(frame.GetData()) > 0 {
			_ = unix.Sendto(fd, frame.GetData(), 0, from) // the guest will ask again
		}
	}
	return true
}

// accept takes one connection.
func (e *egress) accept(listening, listener int) bool {
	e.accepting.Lock()
	defer e.accepting.Unlock()
	fd, _, err := unix.Accept4(listening, unix.SOCK_CLOEXEC)
	if err != nil {
		return errors.Is(err, unix.ECONNABORTED) || errors.Is(err, unix.EINTR)
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	socket, err := pollable(fd, "dial")
	if err != nil {
		return true
	}
	if e.open.Load() >= mostDials {
		reset(socket)
		return true
	}
	e.open.Add(1)
	go func() {
		defer e.open.Add(-1)
		e.carry(socket, listener)
	}()
	return true
}

// carry returns once the server has answered.
func (e *egress) carry(socket *os.File, listener int) {
	r, err := e.dial(socket, listener)
	switch {
	case err != nil:
		reset(socket)
	case r.Request.GetDial().Socket != 0:
		closeFiles(socket)
	default:
		go func() {
			if readSocket(socket, r) != nil {
				r.Cancel()
			}
		}()
		if !writeSocket(socket, r) {
			reset(socket)
			r.Cancel()
		}
	}
	for err == nil {
		_, err = r.Receive()
	}
	closeFiles(socket)
}

// dial opens a connection's stream. If it can, it first hands the socket over, so that its bytes need not pass through the channel.
func (e *egress) dial(socket *os.File, listener int) (request, error) {
	b, outbound := e.sandbox.box, &channel.Outbound{Listener: uint32(listener)}
	b.handing.Lock() // the server takes sockets in the order of their streams
	defer b.handing.Unlock()
	if b.setup.Handover {
		control(socket, func(fd int) {
			number := b.lastName.Add(1)
			if unix.Sendmsg(channel.HandoverFD, binary.NativeEndian.AppendUint64(nil, number), unix.UnixRights(fd), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) == nil {
				outbound.Socket = number
			}
		})
	}
	return e.ask(&channel.Request{Kind: &channel.Request_Dial{Dial: outbound}})
}

// reset closes a socket so that the guest cannot take what it has read for the whole.
func reset(socket *os.File) {
	control(socket, func(fd int) { _ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) })
	closeFiles(socket)
}

// finish follows the end of a script, which may have sent something without waiting for an answer.
func (e *egress) finish() {
	if e == nil {
		return
	}
	for i, listener := range e.listeners {
		control(listener, func(fd int) {
			for e.accept(fd, i) {
			}
		})
	}
	for late := time.Now().Add(lastWords); e.open.Load() > 0 && time.Now().Before(late); {
		time.Sleep(200 * time.Microsecond)
	}
}

// close follows the end of the guest. Its connections end with it, or when the server ends them.
func (e *egress) close() {
	if e == nil {
		return
	}
	closeAll(e.peer)
	closeFiles(append(e.listeners, e.resolver)...)
	if e.sandbox.box.platform.private() {
		return
	}
	for _, file := range e.covered {
		if err := unix.Unmount(file, unix.MNT_DETACH); err != nil {
			die(fmt.Errorf("uncovering %s: %w", file, err))
		}
	}
}
