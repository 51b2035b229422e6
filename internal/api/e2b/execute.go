package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/receipt"
)

const (
	linesType = "application/x-ndjson"
	// maxProof bounds the receipt's line, which clients take quadratic time to read.
	maxProof = 2 << 20
)

type executeRequest struct {
	Code      *string
	ContextID string `json:"context_id"`
	Language  string
	Variables map[string]string `json:"env_vars"`
	Nonce     string            // sealbox's own
}

type object = map[string]any

func (r *request) execute() error {
	var asked executeRequest
	if err := door.Read(r.Request, door.CodeBody(r.service.Engine.Settings().Bounds), &asked); err != nil {
		return err
	}
	call, err := r.cell(&asked)
	if err != nil {
		return err
	}
	out := &stream{w: r.w, mediaType: linesType}
	out.keepAlive([]byte(`{"type":"keepalive"}` + "\n"))
	defer out.end()
	lines := &wholeLines{send: func(event engine.Event) { out.sendLines(eventLine(event, call.Context != nil)) }}
	call.Events = lines.take
	res, err := r.service.Engine.Execute(r.Context(), call)
	switch lines.flush(); {
	case err != nil:
		return r.refuseCell(out.end(), err)
	case res.Status == client.StatusCancelled && r.wasKilled():
		panic(http.ErrAbortHandler) // a client asks /health why
	}
	out.sendLines(lastLines(res)...)
	return nil
}

func (r *request) cell(asked *executeRequest) (engine.Call, error) {
	switch {
	case asked.Code == nil:
		return engine.Call{}, door.Invalidf("code is required")
	case asked.ContextID != "" && asked.Language != "":
		return engine.Call{}, door.Invalidf("give context_id or language, not both")
	}
	in := defaultContext(languageNamed(asked.Language)) // the engine refuses a language that it lacks
	if asked.ContextID != "" {
		var err error
		if in, err = r.context(asked.ContextID); err != nil {
			return engine.Call{}, err
		}
	}
	call := r.newCall(client.Request{Code: *asked.Code, Language: in.Language, Env: asked.Variables, Nonce: asked.Nonce})
	if r.state == client.StateMemory {
		call.Context = &guest.Context{Name: in.ID, Folder: in.Folder}
		call.Request.Env["PWD"] = in.Folder // a shell then names it so, even where it is a link
	}
	return call, nil
}

// refuseCell gives the reason as the cell's error where it can, since the
// JavaScript client shows no more of an HTTP error than its status.
func (r *request) refuseCell(begun bool, err error) error {
	problem := api.ProblemOf(r.Context(), err)
	name := map[string]string{
		client.CodeInvalidRequest: "SealboxInvalidRequest", client.CodePolicyDenied: "SealboxPolicyDenied", client.CodeTooLarge: "SealboxTooLarge",
	}[problem.Code]
	switch {
	case name == "" && !begun:
		return err
	case name == "":
		panic(http.ErrAbortHandler) // the server's failure must not pass for the code's
	}
	r.w.Header().Set("Content-Type", linesType)
	writeLines(r.w, object{"type": "error", "name": name, "value": problem.Detail, "traceback": "", "sealbox_problem": problem}, object{"type": "end_of_execution"})
	return nil
}

// wasKilled says whether a call or a stream was ended for its sandbox's end, which follows at once.
func (r *request) wasKilled() bool {
	for range 100 {
		if _, err := r.service.Engine.Sandbox(r.Context(), r.caller.Principal, r.sandbox.ID); err != nil {
			return errors.Is(err, problem.ErrNoSandbox)
		}
		select {
		case <-r.Context().Done():
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return false
}

func eventLine(event engine.Event, guestCounts bool) any {
	count := func(n int) object { return object{"type": "number_of_executions", "execution_count": n} }
	switch event.Type {
	case client.EventStarted:
		if guestCounts {
			return nil
		}
		return count(1)
	case client.EventDisplay:
		var said struct{ Count int }
		if json.Unmarshal(event.Display[guest.CountType], &said) == nil {
			return count(said.Count)
		}
		return resultLine(event.Display, false)
	}
	return outputLine(event.Type, receipt.Text(event.Data))
}

func outputLine(stream, text string) object {
	return object{"type": stream, "text": text, "timestamp": time.Now().UTC().Format(time.RFC3339Nano)}
}

func lastLines(res *client.Result) (lines []any) {
	if len(res.Value) > 0 {
		lines = append(lines, resultLine(res.Value, true))
	}
	for _, note := range door.Notes(res) {
		if note != door.Stop(res) {
			lines = append(lines, outputLine("stderr", "[sealbox] "+note+"\n"))
		}
	}
	if e := exceptionOf(res); e.Name != "" {
		lines = append(lines, object{"type": "error", "name": e.Name, "value": e.Message, "traceback": e.Traceback})
	}
	proof := struct {
		Type string `json:"type"`
		door.Proof
	}{"receipt", door.ProofOf(res)}
	if api.Encode(proof).Write(&ascii{to: io.Discard, room: maxProof}) != nil {
		proof.Result = nil
	}
	return append(lines, proof, object{"type": "end_of_execution"})
}

// exceptionOf names every ending but the code's own last line.
func exceptionOf(res *client.Result) (e client.Exception) {
	if res.Error != nil {
		e = *res.Error
	}
	switch res.Status {
	case client.StatusOK:
	case client.StatusError:
		e.Name = cmp.Or(e.Name, "Exception")
	case client.StatusExited:
		e.Name, e.Message = "SystemExit", fmt.Sprint(door.ExitCode(res))
	case client.StatusTimeout:
		e.Name, e.Message = "TimeoutError", door.Stop(res)
	case client.StatusOutOfMemory:
		e.Name, e.Message = "MemoryError", door.Stop(res)
	default:
		e.Name, e.Message = "ExecutionStopped", door.Stop(res)
	}
	return e
}

func resultLine(bundle client.Bundle, isMain bool) object {
	result, extra := object{"type": "result", "is_main_result": isMain}, object{}
	for mediaType, form := range bundle {
		text, isText := bundle.Text(mediaType)
		switch mediaType {
		case "text/plain":
			if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
				text = text[1:last]
			}
			result["text"] = text
		case "application/json":
			result["json"] = form
		case guest.ChartType:
			result["chart"] = form
		case guest.ColumnsType:
			result["data"] = form
		case "text/html", "text/markdown", "text/latex", "image/png", "image/jpeg", "image/svg+xml", "application/pdf", "application/javascript":
			if _, subtype, _ := strings.Cut(mediaType, "/"); isText {
				result[strings.TrimSuffix(subtype, "+xml")] = text
			}
		default:
			extra[mediaType] = form
		}
	}
	if len(extra) > 0 {
		result["extra"] = extra
	}
	return result
}
