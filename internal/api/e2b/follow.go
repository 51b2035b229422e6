package e2b

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// A sandbox runs one call at a time, and a command must not keep it. So a
// command's stream is a series of polls, each of which gives way to any other
// call. Each is an execution, whose receipt covers the output that it brought.

// pollShare is how much of an errand's time a quiet poll waits, holding one of the server's slots.
const pollShare = 1.0 / 3

type commandEvent struct {
	Stdout, Stderr []byte
	End            *int // the exit code, or the signal's number below zero
	Late           bool // it was killed at its time limit
}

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
func (c *commandStream) started(pid uint32) {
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

func (c *commandStream) note(res *client.Result) {
	if res != nil {
		c.executions = append(c.executions[:min(len(c.executions), 1)], res.ID)
	}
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
	c.write(frame(flagEnd, last))
	return nil
}

func late() error { return &refusal{"deadline_exceeded", "the command was killed at its time limit"} }

// follow runs the errand that gives a command a watcher, and streams what that sees.
func (r *request) follow(watcher string, seconds float64, begin engine.Call) error {
	out := r.newCommandStream()
	defer out.end()
	said, res, err := r.ask(r.Context(), begin)
	if res == nil || said.PID == 0 && err != nil {
		return err
	}
	out.note(res)
	out.started(said.PID)
	end, err := out.poll(watcher, time.Now().Add(time.Duration((seconds+errandSeconds)*float64(time.Second))))
	switch {
	case end == nil:
		// A client that has gone leaves its command running. A limit does not.
		kill := ""
		if _, limited := errors.AsType[*refusal](err); limited {
			kill = "kill"
		}
		leave := r.errand(client.Request{Language: client.Bash}, "leave", watcher, kill)
		leave.Wait = true
		defer func() { _, _, _ = r.ask(context.WithoutCancel(r.Context()), leave) }()
	case end.Late:
		err = late()
	default:
		out.exited(*end.End) // only now, as the last poll has brought its files
	}
	return out.finish(err)
}

// poll streams a watcher's output until its command's end. The guest keeps the
// command's time; the deadline and the pause are for one that does not.
func (c *commandStream) poll(watcher string, deadline time.Time) (end *commandEvent, err error) {
	r, news := c.r, false
	call := r.errand(client.Request{Language: client.Bash}, "follow", watcher, fmt.Sprint(r.allowed(errandSeconds)*pollShare))
	call.Yield, call.Wait = true, true
	call.Events = func(event engine.Event) {
		said, _ := answerIn(event.Display)
		for _, e := range said.Events {
			c.output("stdout", e.Stdout)
			c.output("stderr", e.Stderr)
			if news = true; e.End != nil {
				end = &e
			}
		}
	}
	for end == nil && err == nil {
		var said answer
		var res *client.Result
		news = false
		said, res, err = r.ask(r.Context(), call)
		if c.note(res); res != nil && res.Status == client.StatusCancelled && said.Refusal == nil {
			err = r.Context().Err() // else it gave way
		}
		if end == nil && err == nil && time.Now().After(deadline) {
			err = late()
		}
		if !news {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return end, err
}

// runToEnd runs a command as one call, where no process outlives its call.
func (r *request) runToEnd(in *startRequest, asked client.Request, seconds float64) error {
	if in.Stdin {
		return needsMemory("a command's stdin")
	}
	if folder := absolute(in.Process.Folder); folder != home {
		asked.Code = "cd -- " + quoted(folder) + " || exit; " + asked.Code
	}
	call, err := r.newCall(asked)
	if err != nil {
		return err
	}
	out := r.newCommandStream()
	defer out.end()
	call.Request.Limits.TimeoutSeconds = seconds
	call.Events = func(event engine.Event) {
		if event.Type == client.EventStarted {
			out.started(1)
		}
		out.output(event.Type, event.Data)
	}
	res, err := r.service.Engine.Execute(r.Context(), call)
	if out.note(res); err != nil {
		return out.finish(err)
	}
	for _, note := range door.Notes(res) {
		out.output("stderr", []byte("[sealbox] "+note+"\n"))
	}
	if res.Status == client.StatusTimeout {
		return out.finish(late())
	}
	out.exited(door.ExitCode(res))
	return out.finish(nil)
}
