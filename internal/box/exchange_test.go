package box

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// liar is a box that has the key, and answers a call with the frames that it is given.
type liar struct {
	answers []*channel.SandboxOut
}

func (liar) Name() string { return "liar" }
func (liar) Shape() Shape { return Shape{Capacity: 2} }
func (liar) Close() error { return nil }

func (l liar) Start(context.Context, *environment.Environment) (*Conn, error) {
	ours, theirs := net.Pipe()
	go func() {
		end, err := channel.Accept(theirs, theirs)
		for in := new(channel.SandboxIn); err == nil && end.Receive(in) == nil; {
			var answers []proto.Message
			if in.GetSetup() != nil {
				answers = append(answers, &channel.SandboxOut{Request: in.Request, Body: &channel.SandboxOut_Ready{Ready: &channel.Ready{}}})
			}
			for _, answer := range l.answers {
				if in.GetExec() != nil {
					answers = append(answers, &channel.SandboxOut{Request: in.Request + answer.Request, Body: answer.Body})
				}
			}
			if answers != nil {
				err = end.Send(answers...)
			}
		}
	}()
	return &Conn{Stream: ours}, nil
}

type nowhere struct{}

func (nowhere) Stdout([]byte)                                   {}
func (nowhere) Stderr([]byte)                                   {}
func (nowhere) Report([]byte)                                   {}
func (nowhere) Change(workspace.Change) (io.WriteCloser, error) { return nowhere{}, nil }
func (nowhere) Write(p []byte) (int, error)                     { return len(p), nil }
func (nowhere) Close() error                                    { return nil }

func TestP3AuthenticFramesAreStillChecked(t *testing.T) {
	type frames = []*channel.SandboxOut
	ended := func(e *channel.Ended) *channel.SandboxOut {
		return &channel.SandboxOut{Body: &channel.SandboxOut_Ended{Ended: e}}
	}
	change := func(c *channel.Change) *channel.SandboxOut {
		return &channel.SandboxOut{Body: &channel.SandboxOut_Change{Change: c}}
	}
	file := func(path string, size uint64) *channel.SandboxOut {
		return change(&channel.Change{Path: []byte(path), Size: size})
	}
	name := []byte("a")
	chunk := func(size int) *channel.SandboxOut {
		return &channel.SandboxOut{Body: &channel.SandboxOut_Chunk{Chunk: &channel.Chunk{Data: make([]byte, size)}}}
	}
	output := func(stream channel.Stream, size int) *channel.SandboxOut {
		return &channel.SandboxOut{Body: &channel.SandboxOut_Output{Output: &channel.Output{Stream: stream, Data: make([]byte, size)}}}
	}
	totals := []uint64{50, 0, 0}
	end := ended(&channel.Ended{Totals: totals})
	limits := Limits{Timeout: time.Minute, OutputBytes: 10, WorkspaceBytes: 10}
	for name, answers := range map[string]frames{
		"honest":                 {output(0, 10), file("a/b", 10), chunk(10), end},
		"another request":        {{Request: 1, Body: end.Body}},
		"the wrong kind":         {{Body: &channel.SandboxOut_Done{Done: &channel.Done{}}}},
		"too much output":        {output(0, 6), output(0, 6), end},
		"an unknown stream":      {output(9, 1), end},
		"output not counted":     {output(1, 1), end},
		"a path that climbs out": {file("../a", 0), end},
		"an absolute path":       {file("/etc/a", 0), end},
		"a root as a file":       {file("/tmp", 0), end},
		"a root removed":         {change(&channel.Change{Op: uint32(workspace.Remove), Path: []byte(".")}), end},
		"a hard link out":        {change(&channel.Change{Op: uint32(workspace.HardLink), Path: name, Target: []byte("../b")}), end},
		"the server's own op":    {change(&channel.Change{Op: uint32(workspace.Forget), Path: name}), end},
		"a reason of its own":    {change(&channel.Change{Op: uint32(workspace.Skip), Path: name, Reason: "see this"}), end},
		"more data than size":    {change(&channel.Change{Path: name, Size: 1, Data: []byte("ab")}), end},
		"a size past int64":      {file("a", 1<<63), end},
		"too many changes":       append(slices.Repeat(frames{file("a", 0)}, 5000), end),
		"too many bytes":         {file("a", 6), chunk(6), file("b", 6), chunk(6), end},
		"a short file":           {file("a", 6), chunk(5), end},
		"a long file":            {file("a", 6), chunk(7), end},
		"bytes of no file":       {chunk(1), end},
		"no totals":              {ended(&channel.Ended{})},
		"an unknown stop":        {ended(&channel.Ended{Totals: totals, Stop: 99})},
		"a wild exit code":       {ended(&channel.Ended{Totals: totals, ExitCode: new(int32(-1))})},
	} {
		b, err := Start(t.Context(), liar{answers}, Options{Environment: &environment.Environment{}})
		if err != nil {
			t.Fatal(err)
		}
		_, err = b.Open(Spec{Limits: limits}).Exec(t.Context(), Call{Limits: limits}, nowhere{})
		if honest := name == "honest"; honest && err != nil || !honest && !errors.Is(err, ErrViolation) {
			t.Errorf("%s: %v", name, err)
		}
		_ = b.Close()
	}
}
