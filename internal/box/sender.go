package box

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A sender sends the frames of one request, many to a write.
type sender struct {
	ctx      context.Context
	box      *Box
	exchange *exchange
	progress func()

	queued []proto.Message
	size   int
}

// errAnswered says that the box has failed the request, or ended, and wants no more of it.
var errAnswered = errors.New("the request has its answer")

func (s *sender) change(change workspace.Change, open func(workspace.Entry) (io.ReadCloser, error)) error {
	message := change.Message()
	in := &channel.SandboxIn{Body: &channel.SandboxIn_Change{Change: message}}
	if message.Size == 0 {
		return s.add(in, len(message.Path)+len(message.Target))
	}
	content, err := open(change.Entry)
	if err != nil {
		return err
	}
	message.Data = make([]byte, min(change.Size, channel.MaxChunk))
	if _, err = io.ReadFull(content, message.Data); err == nil {
		err = s.add(in, len(message.Path)+len(message.Data))
	}
	if err == nil {
		err = s.chunks(content, change.Size-int64(len(message.Data)))
	}
	return cmp.Or(err, content.Close())
}

func (s *sender) chunks(content io.Reader, size int64) error {
	// A full chunk is sent at once, so the next can have its buffer.
	buf := make([]byte, min(size, channel.MaxChunk))
	for size > 0 {
		data := buf[:min(size, channel.MaxChunk)]
		if _, err := io.ReadFull(content, data); err != nil {
			return err
		}
		if err := s.add(&channel.SandboxIn{Body: &channel.SandboxIn_Chunk{Chunk: &channel.Chunk{Data: data}}}, len(data)); err != nil {
			return err
		}
		size -= int64(len(data))
	}
	return nil
}

func (s *sender) add(in *channel.SandboxIn, size int) error {
	in.Request = s.exchange.number
	s.queued = append(s.queued, in)
	if s.size += size + 64; s.size < channel.MaxChunk {
		return nil
	}
	if !s.flush() {
		return errAnswered
	}
	select {
	case <-s.exchange.done:
		return errAnswered
	default:
		s.progress()
		return context.Cause(s.ctx)
	}
}

func (s *sender) flush() bool {
	sent := len(s.queued) == 0 || s.box.send(s.queued...)
	s.queued, s.size = nil, 0
	return sent
}
