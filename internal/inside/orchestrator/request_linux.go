package orchestrator

import (
	"errors"
	"io"
	"iter"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// request is a stream, which the server has opened unless it leads out. An error in sending on it
// means that the channel has failed, which ends the box, so none is checked.
type request struct{ *channel.Stream }

// changes yields those that follow a Write, each with its content. If they end early, failed says why.
func (r request) changes(failed *error) iter.Seq2[workspace.Change, io.Reader] {
	return func(yield func(workspace.Change, io.Reader) bool) {
		for range r.Request.GetWrite().Changes {
			frame, err := r.Receive()
			if err == nil && frame.GetChange() == nil {
				err = errors.New("the server sent something else in the place of a change")
			}
			var change workspace.Change
			if err == nil {
				change, err = workspace.ParseChange(frame.GetChange())
			}
			if *failed = err; err != nil || !yield(change, &content{request: r, left: change.Size}) {
				return
			}
		}
	}
}

// content reads a file that the server is sending.
type content struct {
	request request
	unread  []byte
	left    int64
}

func (c *content) Read(p []byte) (n int, err error) {
	if len(c.unread) == 0 {
		if c.left == 0 {
			return 0, io.EOF
		}
		c.unread, err = c.request.ReceiveData(c.left)
		c.left -= int64(len(c.unread))
	}
	n = copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, err
}

// sendChange is a tree.Send.
func (r request) sendChange(change workspace.Change, content io.Reader) {
	message := change.Message()
	_ = r.Send(&channel.Frame{Body: &channel.Frame_Change{Change: message}})
	if message.Size > 0 {
		_ = r.SendContent(padded{content}, change.Size)
	}
}

// padded goes on with zeros, so that a file has the size announced even if a process shortens it.
type padded struct{ io.Reader }

func (p padded) Read(buf []byte) (int, error) {
	n, _ := io.ReadFull(p.Reader, buf)
	clear(buf[n:])
	return len(buf), nil
}

// sendOutput counts what a pipe gave in total, and sends as much as is within the limit.
func (r request) sendOutput(pipe channel.Pipe, data []byte, total *uint64, limit uint64) {
	if *total < limit && len(data) > 0 {
		_ = r.Send(&channel.Frame{Body: &channel.Frame_Output{Output: &channel.Output{Pipe: pipe, Data: data[:min(uint64(len(data)), limit-*total)]}}})
	}
	*total += uint64(len(data))
}

func (r request) done() {
	_ = r.Answer(&channel.Frame{Body: &channel.Frame_Done{Done: &channel.Empty{}}})
}

func (r request) ended(ended *channel.Ended) {
	_ = r.Answer(&channel.Frame{Body: &channel.Frame_Ended{Ended: ended}})
}

var (
	errStateLost      = errors.New("the interpreter has died")
	errNewInterpreter = errors.New("the interpreter has died, and there is a new one")
	errNoProcess      = errors.New("the sandbox is at its limit of processes")
	errCallEnded      = errors.New("the call has ended")
)

func (r request) fail(err error) {
	failed := &channel.Failed{Message: strings.ToValidUTF8(err.Error(), "?")}
	switch {
	case errors.Is(err, unix.ENOSPC) && errors.Is(err, tree.ErrWriting):
		failed.Reason = channel.Reason_REASON_NO_SPACE
	case errors.Is(err, tree.ErrBadPath), errors.Is(err, unix.ENAMETOOLONG):
		failed.Reason = channel.Reason_REASON_BAD_PATH
	case errors.Is(err, errStateLost):
		failed.Reason = channel.Reason_REASON_STATE_LOST
	case errors.Is(err, errNewInterpreter):
		failed.Reason = channel.Reason_REASON_NEW_INTERPRETER
	case errors.Is(err, errCallEnded):
		failed.Reason = channel.Reason_REASON_CALL_ENDED
	case errors.Is(err, errNoProcess):
		failed.Reason = channel.Reason_REASON_NO_PROCESS
	}
	_ = r.Answer(&channel.Frame{Body: &channel.Frame_Failed{Failed: failed}})
}
