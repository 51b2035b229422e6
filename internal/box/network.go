package box

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// A Network is a sandbox's way out. All that it is given is the guest's own, and unchecked.
type Network interface {
	// Listeners are the addresses on its loopback that lead out. They never change.
	Listeners() []netip.AddrPort
	// Authority is a certificate in PEM for its guests to trust, or empty.
	Authority() string
	// Answer returns the reply to a DNS query, or nil.
	Answer(query []byte) []byte
	// Carry serves a connection to one of the listeners, to its end. The guest sees a
	// good end only after the connection's CloseWrite. Without that it is reset.
	Carry(listener netip.AddrPort, guest net.Conn)
}

// grantNetwork lets the box ask for the sandbox's way out, and returns what it is told of that.
func (s *Sandbox) grantNetwork() *channel.Network {
	network := s.spec.Network
	if network == nil {
		return nil
	}
	s.box.networks.Store(s.id, network)
	told := &channel.Network{Authority: network.Authority()}
	for _, address := range network.Listeners() {
		told.Listeners = append(told.Listeners, address.String())
	}
	return told
}

// accept takes a stream that the box has opened.
func (b *Box) accept(stream *channel.Stream) error {
	// The channel forgets a stream at its answer, which a box that has stopped reading can hold up.
	if b.answering.Add(1) > 2*channel.MaxBoxStreams {
		return channel.Violation("the box does not read its answers")
	}
	guest := b.guestOf(stream)
	go func() {
		defer b.answering.Add(-1)
		// A sandbox that has just been closed may still ask.
		if network, granted := b.networks.Load(stream.Request.Sandbox); granted {
			serveWayOut(network.(Network), stream, guest)
		}
		if guest != nil {
			_ = guest.Close()
		}
		_ = stream.Answer(&channel.Frame{Body: &channel.Frame_Done{Done: &channel.Empty{}}}) // else the box has ended
	}()
	return nil
}

// guestOf returns the guest's side of a stream's connection, or nil if it has none.
func (b *Box) guestOf(stream *channel.Stream) net.Conn {
	switch dial := stream.Request.GetDial(); {
	case dial == nil:
	case dial.Socket == 0:
		return newOutgoing(stream)
	case b.conn.TakeSocket != nil:
		if socket := b.conn.TakeSocket(dial.Socket); socket != nil {
			_ = socket.SetLinger(0)
			return handedOver{socket}
		}
	}
	return nil
}

func serveWayOut(network Network, stream *channel.Stream, guest net.Conn) {
	switch dial, query := stream.Request.GetDial(), stream.Request.GetLookup().GetQuery(); {
	case dial == nil && len(query) <= channel.MaxQuery:
		_, _ = stream.Write(network.Answer(query)) // else the box has ended
	case guest != nil && int64(dial.Listener) < int64(len(network.Listeners())):
		network.Carry(network.Listeners()[dial.Listener], guest)
	}
}

// handedOver is the accepted end of a guest's TCP connection. Closing it resets the connection, unless CloseWrite came first.
type handedOver struct{ *net.TCPConn }

func (h handedOver) CloseWrite() error { return errors.Join(h.SetLinger(-1), h.TCPConn.CloseWrite()) }

var errBrokenOff = errors.New("the guest broke the connection off")

// outgoing is a connection that a guest has made. Its reads come through a pipe, for the sake of deadlines.
type outgoing struct {
	net.Conn
	sender
	whole atomic.Bool // the guest has closed its side in good order
}

func newOutgoing(stream *channel.Stream) *outgoing {
	from, to := net.Pipe()
	o := &outgoing{Conn: from, sender: sender{stream}}
	go func() {
		defer to.Close()
		for {
			frame, _ := stream.Receive()
			data, isData := frame.GetBody().(*channel.Frame_Data)
			if !isData || len(data.Data) == 0 {
				o.whole.Store(isData)
				return
			}
			if _, err := to.Write(data.Data); err != nil {
				return
			}
		}
	}()
	return o
}

func (o *outgoing) Read(p []byte) (int, error) {
	n, err := o.Conn.Read(p)
	if errors.Is(err, io.EOF) && !o.whole.Load() {
		err = errBrokenOff
	}
	return n, err
}

func (o *outgoing) Write(p []byte) (int, error) { return o.sender.Write(p) }

// Close ends any Read or Write. It never waits for the box.
func (o *outgoing) Close() error {
	o.stream.Stop()
	return o.Conn.Close()
}
