package box

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// An UnreachableError says why a port took no connection, or broke one off. The box lives.
type UnreachableError string

func (e UnreachableError) Error() string { return string(e) }

// A Connection is a TCP connection to a port on a sandbox's loopback. It is
// flow-controlled both ways, and holds up nothing else.
type Connection struct {
	sender
	request *request
	from    *io.PipeReader

	// An open connection may be quiet for ever, so its answer is due only once it is closed.
	mu      sync.Mutex
	makeDue func() // nil once it has been called, or the answer has come
}

// connectChunk is the most in one frame, which keeps what waits in a box close to the window.
const connectChunk = 64 << 10

// Connect may be called beside the sandbox's requests. ctx bounds only the connecting.
func (s *Sandbox) Connect(ctx context.Context, port uint16) (*Connection, error) {
	r, err := s.box.ask(&channel.Request{Sandbox: s.id, Kind: &channel.Request_Connect{Connect: &channel.Connect{Port: uint32(port)}}})
	if err != nil {
		return nil, err
	}
	from, to := io.Pipe()
	c := &Connection{sender: sender{r.stream}, request: r, from: from, makeDue: s.box.excuse(r)}
	r.stream.Flush()
	connected := make(chan error, 2)
	go func() {
		err := c.receive(to, func() { connected <- nil })
		connected <- err
		to.CloseWithError(err)
	}()
	select {
	case err = <-connected:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// receive takes the box's frames up to its answer, and returns what a later Read is told.
func (c *Connection) receive(to *io.PipeWriter, connected func()) error {
	var open, closed bool
	for {
		frame, err := c.request.stream.Receive()
		data, isData := frame.GetBody().(*channel.Frame_Data)
		switch {
		case err != nil, frame.GetDone() != nil, frame.GetFailed() != nil:
			return c.conclude(frame, err)
		case !open && frame.GetConnected() != nil:
			open = true
			connected()
		case !open || closed || !isData:
			return c.conclude(frame, channel.Violation("a frame is out of place in a connection"))
		case len(data.Data) == 0:
			closed = true
			to.Close()
		default:
			_, _ = to.Write(data.Data) // after Close it is dropped
		}
	}
}

func (c *Connection) conclude(answer *channel.Frame, err error) error {
	c.mu.Lock()
	c.makeDue = nil
	c.mu.Unlock()
	err = c.request.conclude(answer, err)
	switch failed := answer.GetFailed(); {
	case err == nil:
		return net.ErrClosed
	case errors.Is(err, ErrFailed) && failed.GetReason() == channel.Reason_REASON_UNREACHABLE:
		return UnreachableError(printable(failed.Message))
	}
	return err
}

// Read returns io.EOF only if the guest has closed its side in good order.
func (c *Connection) Read(p []byte) (int, error) { return c.from.Read(p) }

// A sender is the half of a connection that leads to the guest, whichever side has opened it.
type sender struct{ stream *channel.Stream }

func (s sender) Write(p []byte) (n int, err error) {
	defer s.stream.Flush()
	for err == nil && n < len(p) {
		if s.stream.Cancelled() {
			return n, channel.ErrStopped
		}
		var sent int
		sent, err = s.stream.Write(p[n:min(len(p), n+connectChunk)])
		n += sent
	}
	return n, err
}

// CloseWrite tells the guest that no more will come. It may go on sending.
func (s sender) CloseWrite() error {
	defer s.stream.Flush()
	return s.stream.Send(&channel.Frame{Body: &channel.Frame_Data{Data: []byte{}}})
}

// Close ends any Read or Write. It never waits for the box.
func (c *Connection) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.makeDue != nil {
		c.makeDue()
		c.makeDue = nil
		go c.request.stream.Cancel()
	}
	return c.from.Close()
}
