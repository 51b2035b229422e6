package orchestrator

import (
	"errors"
	"io"
	"iter"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// changes yields those that follow a Write, each with its content. If they end early, failed says why.
func (r *request) changes(count uint64, failed *error) iter.Seq2[workspace.Change, io.Reader] {
	return func(yield func(workspace.Change, io.Reader) bool) {
		for range count {
			in, err := r.next()
			if err == nil && in.GetChange() == nil {
				err = errors.New("the server sent a chunk in the place of a change")
			}
			var change workspace.Change
			if err == nil {
				change, err = workspace.ParseChange(in.GetChange())
			}
			if *failed = err; err != nil || !yield(change, r.body(in.GetChange().Data, uint64(change.Size))) {
				return
			}
		}
	}
}

// sendChange is a tree.Send.
func (r *request) sendChange(change workspace.Change, content io.Reader) {
	message := change.Message()
	left := int64(message.Size)
	next := func() []byte {
		// If a process shortens the file, zeros make up the size announced.
		data := make([]byte, min(left, channel.MaxChunk))
		if left -= int64(len(data)); len(data) > 0 {
			_, _ = io.ReadFull(content, data)
		}
		return data
	}
	message.Data = next()
	r.queue(&channel.SandboxOut{Body: &channel.SandboxOut_Change{Change: message}}, len(message.Path)+len(message.Target)+len(message.Data))
	for left > 0 {
		data := next()
		r.queue(&channel.SandboxOut{Body: &channel.SandboxOut_Chunk{Chunk: &channel.Chunk{Data: data}}}, len(data))
	}
}
