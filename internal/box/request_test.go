package box

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// liar is a box that has the key, and answers a call with the frames that it is given.
type liar struct {
	answers []*channel.Frame
}

func (liar) Name() string { return "liar" }
func (liar) Shape() Shape { return Shape{Capacity: 2} }
func (liar) Close() error { return nil }

func (l liar) Start(context.Context, *environment.Environment) (*Conn, error) {
	ours, theirs := net.Pipe()
	go func() {
		end, err := channel.Accept(theirs, theirs)
		for err == nil {
			var in *channel.Frame
			var answers []*channel.Frame
			if in, err = end.Receive(); in.GetOpen().GetSetup() != nil {
				answers = append(answers, &channel.Frame{Stream: in.Stream, Body: &channel.Frame_Ready{Ready: &channel.Ready{}}})
			} else if in.GetOpen() != nil {
				for _, answer := range l.answers {
					answers = append(answers, &channel.Frame{Stream: in.Stream + answer.Stream, Body: answer.Body})
				}
			}
			if answers != nil {
				go end.Send(answers...) //nolint:errcheck // the next Receive fails too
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
	type frames = []*channel.Frame
	ended := func(e *channel.Ended) *channel.Frame {
		return &channel.Frame{Body: &channel.Frame_Ended{Ended: e}}
	}
	change := func(c *channel.Change) *channel.Frame {
		return &channel.Frame{Body: &channel.Frame_Change{Change: c}}
	}
	file := func(path string, size uint64) *channel.Frame {
		return change(&channel.Change{Path: []byte(path), Size: size})
	}
	name := []byte("a")
	chunk := func(size int) *channel.Frame {
		return &channel.Frame{Body: &channel.Frame_Data{Data: make([]byte, size)}}
	}
	output := func(pipe channel.Pipe, size int) *channel.Frame {
		return &channel.Frame{Body: &channel.Frame_Output{Output: &channel.Output{Pipe: pipe, Data: make([]byte, size)}}}
	}
	totals := []uint64{50, 0, 0}
	end := ended(&channel.Ended{Totals: totals})
	limits := receipt.Limits{TimeoutSeconds: 60, OutputBytes: 10, WorkspaceMiB: 1}
	ask := func(stream uint64) *channel.Frame {
		return &channel.Frame{Stream: stream, Body: &channel.Frame_Open{Open: &channel.Request{Kind: &channel.Request_Save{Save: &channel.Save{}}}}}
	}
	for name, answers := range map[string]frames{
		"honest":                 {output(0, 10), file("a/b", 10), chunk(10), end},
		"another request":        {{Stream: 2, Body: end.Body}},
		"a request of its own":   {ask(1), end},
		"credit for nothing":     {{Body: &channel.Frame_Credit{Credit: 1}}, end},
		"a cancel":               {{Body: &channel.Frame_Cancel{Cancel: &channel.Empty{}}}, end},
		"empty output":           {output(0, 0), end},
		"the wrong kind":         {{Body: &channel.Frame_Done{Done: &channel.Empty{}}}},
		"too much output":        {output(0, 6), output(0, 6), end},
		"an unknown pipe":        {output(9, 1), end},
		"output not counted":     {output(1, 1), end},
		"a path that climbs out": {file("../a", 0), end},
		"an absolute path":       {file("/etc/a", 0), end},
		"a root as a file":       {file("/tmp", 0), end},
		"a root removed":         {change(&channel.Change{Op: uint32(workspace.Remove), Path: []byte(".")}), end},
		"a hard link out":        {change(&channel.Change{Op: uint32(workspace.HardLink), Path: name, Target: []byte("../b")}), end},
		"the server's own op":    {change(&channel.Change{Op: uint32(workspace.Forget), Path: name}), end},
		"a reason of its own":    {change(&channel.Change{Op: uint32(workspace.Skip), Path: name, Reason: "see this"}), end},
		"more data than size":    {change(&channel.Change{Path: name, Size: 1}), chunk(2), end},
		"a size past int64":      {file("a", 1<<63), end},
		"too many changes":       append(slices.Repeat(frames{file("a", 0)}, 5000), end),
		"too many bytes":         {file("a", 6), chunk(6), file("b", 1<<20-5), end},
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
		if name == "too many bytes" && !strings.Contains(err.Error(), "past their limit") {
			t.Errorf("%s: %v", name, err)
		}
		_ = b.Close()
	}
}
