package client

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const eventStream = "text/event-stream"

// A stream hands a call's events to the caller, and remembers the output that
// it passed on, to hold it against the signed result.
type stream struct {
	call           Call
	stdout, stderr relay
	tools          *toolRunner
	execution      string
}

type relay struct {
	name   string
	to     io.Writer
	passed []byte
}

func newStream(call Call, tools *toolRunner) *stream {
	return &stream{call: call, tools: tools, stdout: relay{name: EventStdout, to: call.Stdout}, stderr: relay{name: EventStderr, to: call.Stderr}}
}

// result reads a response up to its result, and returns that unverified.
func (s *stream) result(resp *http.Response) ([]byte, error) {
	if !strings.HasPrefix(resp.Header.Get("Content-Type"), eventStream) {
		return io.ReadAll(resp.Body)
	}
	lines := bufio.NewReader(resp.Body)
	for {
		name, data, err := readEvent(lines)
		if err != nil {
			return nil, fmt.Errorf("the stream ended without a result: %w", err)
		}
		if name == EventResult {
			_, _ = io.CopyN(io.Discard, lines, 4096) // a body read to its end frees the connection
			return data, nil
		}
		if err := s.handle(name, data); err != nil {
			return nil, err
		}
	}
}

func readEvent(lines *bufio.Reader) (name string, data []byte, err error) {
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return "", nil, err
		}
		line = bytes.TrimRight(line, "\r\n")
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch {
		case len(line) == 0 && data != nil:
			return name, data, nil
		case string(field) == "event":
			name = string(value)
		case string(field) == "data" && data == nil:
			data = value
		case string(field) == "data":
			data = append(append(data, '\n'), value...)
		}
	}
}

func (s *stream) handle(name string, data []byte) error {
	switch {
	case name == EventProblem:
		return with(data, func(p Problem) error { return &p })
	case name == EventStdout:
		return with(data, s.stdout.pass)
	case name == EventStderr:
		return with(data, s.stderr.pass)
	case name == EventStarted:
		return with(data, s.start)
	case name == EventToolCall:
		return with(data, func(call ToolCall) error { return s.tools.start(s.execution, call) })
	case name == EventDisplay && s.call.Display != nil:
		return with(data, func(b Bundle) error { s.call.Display(b); return nil })
	}
	return nil
}

func (s *stream) start(e Started) error {
	if s.execution = e.ID; s.call.Started != nil {
		s.call.Started(e.ID)
	}
	return nil
}

func with[Event any](data []byte, use func(Event) error) error {
	var event Event
	if err := json.Unmarshal(data, &event); err != nil {
		return fmt.Errorf("reading an event: %w", err)
	}
	return use(event)
}

func (r *relay) pass(c Chunk) error {
	if r.to == nil {
		return nil
	}
	raw := c.Bytes()
	r.passed = append(r.passed, raw...)
	_, err := r.to.Write(raw)
	return err
}

func (s *stream) finish(res *Result) error {
	stdout, stderr := res.Output()
	return errors.Join(s.stdout.finish(stdout), s.stderr.finish(stderr))
}

// finish passes on what was not streamed, as when an answer is a repeat.
func (r *relay) finish(signed []byte) error {
	rest, ok := bytes.CutPrefix(signed, r.passed)
	if !ok {
		return unverified(fmt.Errorf("the streamed %s differs from the signed one", r.name))
	}
	if r.to == nil || len(rest) == 0 {
		return nil
	}
	_, err := r.to.Write(rest)
	return err
}
