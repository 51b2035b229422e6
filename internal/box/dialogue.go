package box

import (
	"context"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// A Dialogue is the server's side of a call that goes both ways.
type Dialogue struct {
	// ReportBytes is how much longer than usual the report may be. It is above zero.
	ReportBytes int64
	// ToolWait is how long the guest may wait for tools, in all.
	ToolWait time.Duration
	// Answer runs beside the call, from when that is sent. It must return once ctx ends, which is with the call.
	Answer func(ctx context.Context, to *Guest)
}

// Beside returns a dialogue that is both of two. The other may be nil.
func (d *Dialogue) Beside(other *Dialogue) *Dialogue {
	if other == nil {
		return d
	}
	return &Dialogue{d.ReportBytes + other.ReportBytes, d.ToolWait + other.ToolWait, func(ctx context.Context, to *Guest) {
		var answering sync.WaitGroup
		answering.Go(func() { other.Answer(ctx, to) })
		d.Answer(ctx, to)
		answering.Wait()
	}}
}

// A Guest is the other side of a Dialogue.
type Guest struct{ request *request }

// Write sends the guest bytes, which follow its call. It waits for the guest to read them, and fails once the call is over.
func (g *Guest) Write(p []byte) (int, error) {
	defer g.request.stream.Flush()
	return g.request.stream.Write(p)
}

// Answer is like Write, for the guest's pipe of answers.
func (g *Guest) Answer(p []byte) {
	for len(p) > 0 {
		size := min(len(p), channel.MaxChunk)
		g.send(&channel.Frame{Body: &channel.Frame_ToolAnswer{ToolAnswer: p[:size]}})
		p = p[size:]
	}
}

// SetWaiting says whether the guest has called a tool that has yet to answer. Meanwhile only its processor time counts.
func (g *Guest) SetWaiting(waiting bool) {
	g.send(&channel.Frame{Body: &channel.Frame_ToolWaiting{ToolWaiting: waiting}})
}

// RestartClock gives the call so long from now, in place of what is left of its timeout.
func (g *Guest) RestartClock(left time.Duration) {
	g.request.box.expect(g.request, left)
	g.send(&channel.Frame{Body: &channel.Frame_RestartClock{RestartClock: uint64(left)}})
}

func (g *Guest) send(frame *channel.Frame) {
	_ = g.request.stream.Send(frame) // else the call is over
	g.request.stream.Flush()
}
