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
	"github.com/sealbox-dev/sealbox/internal/inside/tree"
)

// request is one request in progress: its parts in, and its answers out.
type request struct {
	end    *channel.End
	number uint64
	ctx    context.Context
	cancel context.CancelFunc
	parts  chan *channel.SandboxIn // its changes and chunks

	queued      []proto.Message
	queuedBytes int
}

func (r *request) deliver(part *channel.SandboxIn) {
	select {
	case r.parts <- part:
	case <-r.ctx.Done():
	}
}

func (r *request) next() (*channel.SandboxIn, error) {
	select {
	case part := <-r.parts:
		return part, nil
	case <-r.ctx.Done():
		return nil, r.ctx.Err()
	}
}

// body returns size bytes: first, and then the request's next chunks.
func (r *request) body(first []byte, size uint64) io.Reader {
	return &body{r, first, size - uint64(len(first))}
}

type body struct {
	request *request
	unread  []byte
	left    uint64
}

func (b *body) Read(p []byte) (int, error) {
	if len(b.unread) == 0 {
		if b.left == 0 {
			return 0, io.EOF
		}
		part, err := b.request.next()
		if err != nil {
			return 0, err
		}
		if b.unread = part.GetChunk().GetData(); len(b.unread) == 0 || uint64(len(b.unread)) > b.left {
			return 0, errors.New("the server sent other bytes than it announced")
		}
		b.left -= uint64(len(b.unread))
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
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

var errStateLost = errors.New("the interpreter has died")

func (r *request) fail(err error) {
	failed := &channel.Failed{Message: strings.ToValidUTF8(err.Error(), "?")}
	switch {
	case errors.Is(err, unix.ENOSPC) && errors.Is(err, tree.ErrWriting):
		failed.Reason = channel.Reason_REASON_NO_SPACE
	case errors.Is(err, tree.ErrBadPath), errors.Is(err, unix.ENAMETOOLONG):
		failed.Reason = channel.Reason_REASON_BAD_PATH
	case errors.Is(err, errStateLost):
		failed.Reason = channel.Reason_REASON_STATE_LOST
	}
	r.send(&channel.SandboxOut{Body: &channel.SandboxOut_Failed{Failed: failed}})
}
