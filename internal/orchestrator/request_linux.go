package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// request is one request in progress: its chunks in, and its answers out.
type request struct {
	end    *channel.End
	number uint64
	ctx    context.Context
	cancel context.CancelFunc
	chunks chan []byte

	queued      []proto.Message
	queuedBytes int
}

func (r *request) deliver(chunk []byte) {
	select {
	case r.chunks <- chunk:
	case <-r.ctx.Done():
	}
}

// receive writes the request's next size bytes to w.
func (r *request) receive(w io.Writer, size uint64) error {
	for size > 0 {
		select {
		case chunk := <-r.chunks:
			if uint64(len(chunk)) > size {
				return errors.New("the server sent more bytes than it announced")
			}
			if _, err := w.Write(chunk); err != nil {
				return err
			}
			size -= uint64(len(chunk))
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
	}
	return nil
}

// queue holds an answer of about size bytes back, so that a short call costs one write.
func (r *request) queue(out *channel.SandboxOut, size int) {
	out.Request = r.number
	r.queued = append(r.queued, out)
	if r.queuedBytes += size + 64; r.queuedBytes >= 64<<10 {
		r.flush()
	}
}

func (r *request) flush() {
	if len(r.queued) == 0 {
		return
	}
	if err := r.end.Send(r.queued...); err != nil {
		die(fmt.Errorf("writing to the channel: %w", err))
	}
	r.queued, r.queuedBytes = nil, 0
}

func (r *request) send(out *channel.SandboxOut) {
	r.queue(out, 0)
	r.flush()
}

func (r *request) done() {
	r.send(&channel.SandboxOut{Body: &channel.SandboxOut_Done{Done: &channel.Done{}}})
}

var (
	errBadPath   = errors.New("the path cannot be used in a workspace")
	errWriting   = errors.New("writing to the workspace")
	errStateLost = errors.New("the interpreter has died")
)

func (r *request) fail(err error) {
	failed := &channel.Failed{Message: strings.ToValidUTF8(err.Error(), "?")}
	switch {
	case errors.Is(err, unix.ENOSPC) && errors.Is(err, errWriting):
		failed.Reason = channel.Reason_REASON_NO_SPACE
	case errors.Is(err, errBadPath), errors.Is(err, unix.ENAMETOOLONG):
		failed.Reason = channel.Reason_REASON_BAD_PATH
	case errors.Is(err, errStateLost):
		failed.Reason = channel.Reason_REASON_STATE_LOST
	}
	r.send(&channel.SandboxOut{Body: &channel.SandboxOut_Failed{Failed: failed}})
}
