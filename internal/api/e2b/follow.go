package e2b

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// commandStream is the reply to Start or Connect.
type commandStream struct {
	*stream
	r          *request
	executions []string // the first and the last, whose receipts are the ends of its part of the chain
}

func (r *request) newCommandStream() *commandStream {
	return &commandStream{stream: &stream{w: r.w, mediaType: streamType}, r: r}
}

func eventFrame(kind string, event object) []byte {
	return frame(flagMessage, object{"event": object{kind: event}})
}

// started sets the keepalive going, as a client takes the first event for the start.
func (c *commandStream) started(pid int) {
	c.send(eventFrame("start", object{"pid": pid}))
	c.keepAlive(eventFrame("keepalive", object{}))
}

func (c *commandStream) output(name string, data []byte) {
	if len(data) > 0 {
		c.send(eventFrame("data", object{name: data}))
	}
}

func (c *commandStream) exited(code int) {
	end := object{"exitCode": code, "exited": true, "status": fmt.Sprint("exit status ", code)}
	if code < 0 {
		end = object{"exitCode": -1, "exited": false, "status": fmt.Sprint("signal: ", syscall.Signal(-code))}
	}
	if code != 0 {
		end["error"] = end["status"]
	}
	c.send(eventFrame("end", end))
}

// finish ends the stream, or returns the error if it has not begun.
func (c *commandStream) finish(err error) error {
	if !c.end() {
		return err
	}
	last := object{"metadata": object{"sealbox-execution": append([]string{}, c.executions...)}}
	if err != nil {
		last["error"], _ = refusalOf(api.ProblemOf(c.r.Context(), err), err)
	}
	_, _ = c.w.Write(frame(flagEnd, last))
	return nil
}

func late() error { return &refusal{"deadline_exceeded", "the command was killed at its time limit"} }

// follow streams a command's output and its end. A client that goes away leaves it running.
func (r *request) follow(watcher *sandbox.Watcher) error {
	out := r.newCommandStream()
	defer out.end()
	out.executions = []string{watcher.ID}
	out.started(watcher.PID)
	end, err := watcher.Follow(r.Context(), out.output)
	if err != nil {
		return out.finish(err)
	}
	out.executions = append(out.executions, end.Execution)
	seen := end.Observed
	for _, name := range slices.Sorted(maps.Keys(seen.Truncated)) {
		out.output("stderr", fmt.Appendf(nil, "\n[sealbox] Only the first %d bytes of %s were kept.\n", seen.Truncated[name].Kept, name))
	}
	return out.conclude(&client.Result{Status: seen.Status, ExitCode: seen.ExitCode, Signal: seen.Signal}, nil, -seen.Signal)
}

// runToEnd runs a command as one call, where no process outlives its call.
func (r *request) runToEnd(call engine.Call, stdin bool) error {
	if stdin {
		return needsMemory("a command's stdin")
	}
	out := r.newCommandStream()
	defer out.end()
	call.Events = func(event engine.Event) {
		if event.Type == client.EventStarted {
			out.started(1)
		}
		out.output(event.Type, event.Data)
	}
	res, err := r.service.Engine.Execute(r.Context(), call)
	if err != nil {
		return out.finish(err)
	}
	out.executions = []string{res.ID}
	return out.conclude(res, door.Notes(res), 0)
}

// conclude ends a stream as its command ended. A code other than zero takes the place of the result's.
func (c *commandStream) conclude(res *client.Result, notes []string, code int) error {
	for _, note := range notes {
		c.output("stderr", []byte("[sealbox] "+note+"\n"))
	}
	if res.Status == client.StatusTimeout {
		return c.finish(late())
	}
	c.exited(cmp.Or(code, door.ExitCode(res)))
	return c.finish(nil)
}
