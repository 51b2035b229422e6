package channel

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/proto"
)

var testKey = bytes.Repeat([]byte{7}, keySize)

func testEnd(in io.Reader, out io.Writer, inward, outward byte) *End {
	end, _ := newEnd(in, out, testKey, inward, outward) // the key has the right size
	return end
}

func output(stream uint64, data []byte) *Frame {
	return &Frame{Stream: stream, Body: &Frame_Output{Output: &Output{Data: data}}}
}

// frames returns what a box with the test key would write.
func frames(t testing.TB, messages ...*Frame) []byte {
	t.Helper()
	var wire bytes.Buffer
	if err := testEnd(nil, &wire, 'i', 'o').Send(messages...); err != nil {
		t.Fatal(err)
	}
	return wire.Bytes()
}

// receiveAll returns the messages that a server accepts, and the error that stops it.
func receiveAll(wire []byte) (accepted []*Frame, err error) {
	end := testEnd(bytes.NewReader(wire), nil, 'o', 'i')
	for {
		out, err := end.Receive()
		if err != nil {
			return accepted, err
		}
		accepted = append(accepted, out)
	}
}

func TestMessagesArriveAsSent(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	var sent []*Frame
	for request := range uint64(50) {
		data := make([]byte, random.Uint64()%MaxChunk>>(request%18))
		_, _ = random.Read(data)
		sent = append(sent, output(request, data))
	}
	got, err := receiveAll(frames(t, sent...))
	if !errors.Is(err, io.EOF) || len(got) != len(sent) {
		t.Fatalf("%d of %d messages, then %v", len(got), len(sent), err)
	}
	for i := range sent {
		if !proto.Equal(got[i], sent[i]) {
			t.Fatalf("message %d differs", i)
		}
	}
}

func TestEveryFlippedBitAndEveryCutIsAViolation(t *testing.T) {
	wire := frames(t, output(1, []byte("safe")))
	for i := range 8 * len(wire) {
		flipped := bytes.Clone(wire)
		flipped[i/8] ^= 1 << (i % 8)
		if got, err := receiveAll(flipped); len(got) > 0 || !errors.Is(err, ErrViolation) {
			t.Fatalf("bit %d: %v, %v", i, got, err)
		}
	}
	for size := 1; size < len(wire); size++ {
		if got, err := receiveAll(wire[:size]); len(got) > 0 || !errors.Is(err, ErrViolation) {
			t.Fatalf("cut at %d: %v, %v", size, got, err)
		}
	}
}

func TestAnEndRefusesItsOwnFrames(t *testing.T) {
	var wire bytes.Buffer
	end := testEnd(&wire, &wire, 'o', 'i')
	if err := end.Send(output(1, nil)); err != nil {
		t.Fatal(err)
	}
	if _, err := end.Receive(); !errors.Is(err, ErrViolation) {
		t.Fatal(err)
	}
}

func TestTheFirstErrorSticks(t *testing.T) {
	wire := frames(t, output(1, nil), output(2, nil))
	wire[lengthSize] ^= 1
	end := testEnd(bytes.NewReader(wire), nil, 'o', 'i')
	for range 2 {
		if _, err := end.Receive(); !errors.Is(err, ErrViolation) {
			t.Fatal(err)
		}
	}
}

func TestAnOversizedFrameIsRefusedUnread(t *testing.T) {
	body := bytes.NewReader(make([]byte, 2*MaxFrame))
	in := io.MultiReader(bytes.NewReader([]byte{0, 0x10, 0, 1}), body)
	if _, err := testEnd(in, nil, 'o', 'i').Receive(); !errors.Is(err, ErrViolation) || body.Len() < 2*MaxFrame {
		t.Fatalf("%v, with %d bytes left unread", err, body.Len())
	}
	if testEnd(nil, io.Discard, 'i', 'o').Send(output(1, make([]byte, MaxFrame))) == nil {
		t.Fatal("an oversized message was sent")
	}
}

// Whatever the bytes, a server accepts only the start of what the box sent.
func FuzzReceive(f *testing.F) {
	sent := []*Frame{output(1, []byte("a")), output(2, nil), output(1, []byte("bc"))}
	wire := frames(f, sent...)
	first := len(frames(f, sent[0]))
	for _, seed := range [][]byte{nil, wire, wire[first:], wire[:first+3], append(wire[:first:first], wire...), {255, 255, 255, 255}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := receiveAll(data)
		if !errors.Is(err, io.EOF) && !errors.Is(err, ErrViolation) {
			t.Fatal(err)
		}
		for i := range got {
			if i >= len(sent) || !proto.Equal(got[i], sent[i]) {
				t.Fatalf("accepted %v", got[i])
			}
		}
	})
}
