package engine

import (
	"context"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/tools"
	"github.com/sealbox-dev/sealbox/receipt"
)

// checkToolsCall refuses tools in a call whose caller could not answer them.
func checkToolsCall(call *Call) error {
	switch {
	case len(call.Request.Tools) == 0:
	case call.Events == nil:
		return problem.Invalid("tools need a streamed call, as their calls come as events: send Accept: text/event-stream")
	case call.IdempotencyKey != "":
		return problem.Invalid("a call with tools cannot have an idempotency key: it ends when its caller goes away, and only that caller can check its answers")
	}
	return nil
}

// offerTools completes a call that has any.
func (x *execution) offerTools(offered []client.Tool) error {
	if len(offered) == 0 {
		return nil
	}
	if err := tools.Check(offered, string(x.guest.Language)); err != nil {
		return err
	}
	x.job.Asked.Tools, x.job.Asked.ToolsSHA256 = receipt.ToolNames(offered), receipt.ToolsDigest(offered)
	x.tools = tools.NewBroker(offered)
	return nil
}

// connectTools lets the guest call the tools, until the function that it returns is called.
func (x *execution) connectTools(ctx context.Context) (disconnect func(sandbox.Run)) {
	if x.tools == nil {
		return func(sandbox.Run) {}
	}
	x.guest.Tools, x.job.Dialogue = x.tools.Begin(tools.Links{
		Announce: x.output.feed.toolCall, Take: x.output.meter.take, Release: memory.Of(ctx).Release, Yield: x.engine.gate.Yield,
	}, x.job.Asked.Limits.ToolWait())
	x.output.report.OnToolCall = x.tools.Called
	return func(run sandbox.Run) {
		seen := run.Observed()
		// A tool can keep what earlier code told it, and answer with that.
		seen.ToolCalls = x.tools.End()
		seen.Fresh = seen.Fresh && seen.ToolCalls == nil
	}
}

func (f *feed) toolCall(call client.ToolCall) {
	f.change(func() { f.pending = append(f.pending, Event{Type: client.EventToolCall, ToolCall: call}) })
}

// AnswerTool gives an owner's running call the answer to one of its calls of a tool.
func (e *Engine) AnswerTool(ctx context.Context, who Principal, execution string, result client.ToolResult) error {
	switch x, err := e.running(ctx, who, execution); {
	case err != nil:
		return err
	case x == nil:
		return tools.ErrEnded
	case x.tools == nil:
		return problem.NotFound(nil, "the execution has no tools")
	default:
		return x.tools.Answer(ctx, result)
	}
}
