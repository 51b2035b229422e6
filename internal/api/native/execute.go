package native

import (
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/receipt"
)

func execute(x *exchange, request *client.Request) (*client.Result, error) {
	if x.given["code"] == nil && x.given["code_base64"] == nil {
		return nil, door.Invalidf(`the field "code" is required`)
	}
	call := engine.Call{Principal: x.Principal, Sandbox: x.id(), Request: *request, IdempotencyKey: x.key}
	if !wantsEvents(x.r) {
		return x.Engine.Execute(x.r.Context(), call)
	}

	// The stream opens with its first event, so a refusal keeps its HTTP status.
	events := &eventStream{w: x.w}
	defer events.close()
	call.Events = func(event engine.Event) { events.send(event.Type, eventData(event)) }
	result, err := x.Engine.Execute(x.r.Context(), call)
	switch {
	case err == nil:
		events.send(client.EventResult, result)
	case events.opened():
		events.send(client.EventProblem, api.ProblemOf(x.r.Context(), err))
	default:
		return nil, err
	}
	x.answered = true
	return result, nil
}

func wantsEvents(r *http.Request) bool {
	for _, accept := range r.Header["Accept"] {
		for choice := range strings.SplitSeq(accept, ",") {
			if mediaType, _, _ := strings.Cut(choice, ";"); strings.EqualFold(strings.TrimSpace(mediaType), eventMediaType) {
				return true
			}
		}
	}
	return false
}

func eventData(event engine.Event) any {
	switch {
	case event.Type == client.EventStarted:
		return client.Started{ID: event.ID}
	case event.Type == client.EventDisplay:
		return event.Display
	case event.Type == client.EventToolCall:
		return event.ToolCall
	case utf8.Valid(event.Data):
		return client.Chunk{Text: string(event.Data)}
	}
	return client.Chunk{Text: receipt.Text(event.Data), Base64: event.Data}
}

func cancel(x *exchange, _ *nothing) (nothing, error) {
	return nothing{}, x.Engine.Cancel(x.r.Context(), x.scope, x.id())
}

func answerTool(x *exchange, result *client.ToolResult) (nothing, error) {
	return nothing{}, x.Engine.AnswerTool(x.r.Context(), x.Principal, x.id(), *result)
}
