package e2b

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// commandStream is the reply to Start or Connect.
type commandStream struct {
	*stream
	r          *request
	terminal   bool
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
	if c.terminal {
		name = "pty"
	}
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

func (c *commandStream) finish(err error) error {
	return c.r.endStream(c.stream, object{"sealbox-execution": append([]string{}, c.executions...)}, err)
}

func late() error { return &refusal{"deadline_exceeded", "the command was killed at its time limit"} }

// follow streams a command's output and its end. A client that goes away leaves it running.
func (r *request) follow(p *sandbox.Process, offset int64) error {
	out := r.newCommandStream()
	defer out.end()
	out.executions, out.terminal = []string{p.ID}, p.AsStarted().Terminal
	end, err := r.service.Engine.Follow(r.Context(), p, offset, func() { out.started(p.PID) }, out.output)
	if end.Reason == sandbox.EndedWithSandbox {
		err = problem.ErrNoSandbox
	}
	if err != nil {
		return out.finish(err)
	}
	out.executions = append(out.executions, p.EndID())
	return out.conclude(&client.Result{Status: end.Status, ExitCode: end.ExitCode, Signal: end.Signal}, door.ProcessNotes(&end), -end.Signal)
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
	if err == nil && res.Status == client.StatusCancelled && r.wasKilled() {
		err = problem.ErrNoSandbox
	}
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
