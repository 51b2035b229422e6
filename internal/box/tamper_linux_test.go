package box_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/receipt"
)

// tap sits on a real box's stream. Once Setup is over, it passes the frames of
// one direction through a test's function.
type tap struct {
	io.ReadWriteCloser
	inward bool
	// tamper returns what to send in place of frame n, counted from 0. To end
	// the stream after that, it returns true.
	tamper func(t *tap, n int, frame []byte) (instead []byte, cut bool)

	mu      sync.Mutex
	frames  map[bool][][]byte // as first seen, by whether they were inward
	setup   uint64            // its stream
	keyed   bool
	pending bytes.Buffer
	cut     bool
}

func (t *tap) seen(inward bool, n int) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.frames[inward][n+1]
}

func (t *tap) pass(inward bool, frame []byte) ([]byte, bool) {
	var message channel.Frame
	_ = proto.Unmarshal(frame[4:len(frame)-channel.TagSize], &message) // it is as its sender made it
	t.mu.Lock()
	// Setup is the first stream, and counts as one frame however many it has.
	if t.setup = cmp.Or(t.setup, message.Stream); message.Stream == t.setup && len(t.frames[inward]) > 0 {
		t.mu.Unlock()
		return frame, false
	}
	t.frames[inward] = append(t.frames[inward], frame)
	n := len(t.frames[inward]) - 2
	t.mu.Unlock()
	if inward != t.inward || n < 0 || t.tamper == nil {
		return frame, false
	}
	return t.tamper(t, n, bytes.Clone(frame))
}

func readFrame(r io.Reader) ([]byte, error) {
	length := make([]byte, 4)
	if _, err := io.ReadFull(r, length); err != nil {
		return nil, err
	}
	frame := append(length, make([]byte, binary.BigEndian.Uint32(length)+channel.TagSize)...)
	_, err := io.ReadFull(r, frame[4:])
	return frame, err
}

func (t *tap) Write(p []byte) (int, error) {
	if !t.keyed {
		t.keyed = len(p) == channel.OpeningSize
		return t.ReadWriteCloser.Write(p)
	}
	for r := bytes.NewReader(p); r.Len() > 0; {
		frame, _ := readFrame(r)
		instead, _ := t.pass(true, frame)
		if _, err := t.ReadWriteCloser.Write(instead); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (t *tap) Read(p []byte) (int, error) {
	for t.pending.Len() == 0 && !t.cut {
		frame, err := readFrame(t.ReadWriteCloser)
		if err != nil {
			return 0, err
		}
		frame, t.cut = t.pass(false, frame)
		t.pending.Write(frame)
	}
	return t.pending.Read(p)
}

func (t *tap) attach(conn *box.Conn) {
	t.frames = map[bool][][]byte{}
	t.ReadWriteCloser, conn.Stream = conn.Stream, t
}

// A one-shot that prints is at least two frames each way: Exec and its call, then Output and Ended.
func TestP3NoTamperedFrameYieldsAResult(t *testing.T) {
	other := new(tap)
	run(t, open(t, start(t, other.attach), receipt.StateNone), script("print('unsafe')")).wantStdout(t, "unsafe\n")

	first := func(change func(t *tap, frame []byte) []byte) func(*tap, int, []byte) ([]byte, bool) {
		return func(t *tap, n int, frame []byte) ([]byte, bool) {
			if n == 0 {
				frame = change(t, frame)
			}
			return frame, false
		}
	}
	for name, tamper := range map[string]func(*tap, int, []byte) ([]byte, bool){
		"altered": func(_ *tap, _ int, frame []byte) ([]byte, bool) {
			return bytes.Replace(frame, []byte("unsafe"), []byte("  safe"), 1), false
		},
		"dropped":  first(func(*tap, []byte) []byte { return nil }),
		"repeated": first(func(_ *tap, frame []byte) []byte { return append(frame, frame...) }),
		"spliced":  first(func(t *tap, _ []byte) []byte { return other.seen(t.inward, 0) }),
		"reflected": first(func(t *tap, _ []byte) []byte {
			if t.inward {
				return t.seen(false, -1)
			}
			return t.seen(true, 0)
		}),
		"reordered": func(t *tap, n int, frame []byte) ([]byte, bool) {
			if n == 1 {
				return append(frame, t.seen(t.inward, 0)...), false
			}
			return frame[:min(n, 1)*len(frame)], false
		},
		"truncated":   func(_ *tap, _ int, frame []byte) ([]byte, bool) { return frame[:len(frame)-9], true },
		"all dropped": func(*tap, int, []byte) ([]byte, bool) { return nil, false },
	} {
		for direction, inward := range map[string]bool{"in": true, "out": false} {
			t.Run(name+"/"+direction, func(t *testing.T) {
				b := start(t, (&tap{inward: inward, tamper: tamper}).attach)
				call := script("print('unsafe')")
				if name == "all dropped" {
					call.Limits.TimeoutSeconds = 0.1
					b.SetPatience(100 * time.Millisecond)
				}
				outcome, err := open(t, b, receipt.StateNone).Exec(t.Context(), call, new(result))
				if !errors.Is(err, box.ErrViolation) || outcome != (box.Outcome{}) {
					t.Fatalf("%+v, %v", outcome, err)
				}
				<-b.Done()
				if _, err := open(t, b, receipt.StateNone).Exec(t.Context(), call, new(result)); !errors.Is(err, box.ErrViolation) {
					t.Fatalf("the box took another call: %v", err)
				}
			})
		}
	}
}
