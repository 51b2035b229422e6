package channel

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
)

func save() *Request { return &Request{Kind: &Request_Save{&Save{}}} }

func done() *Frame { return &Frame{Body: &Frame_Done{&Empty{}}} }

// connect returns a server's session past Setup, and the streams that reach its box.
func connect(t *testing.T) (*Session, chan *Stream) {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	server, box := NewSession(testEnd(near, near, 'o', 'i'), Server), NewSession(testEnd(far, far, 'i', 'o'), Box)
	server.phase, box.phase = serving, serving
	accepted := make(chan *Stream, 8)
	go server.Run(nil)                                              //nolint:errcheck // its streams fail with it
	go box.Run(func(s *Stream) error { accepted <- s; return nil }) //nolint:errcheck // likewise
	return server, accepted
}

func openOn(t testing.TB, s *Session) *Stream {
	stream, err := s.Open(save())
	if err != nil {
		t.Fatal(err)
	}
	stream.Flush()
	return stream
}

func TestAStreamThatIsNotReadHoldsUpNoOther(t *testing.T) {
	server, accepted := connect(t)
	stalled, stalledInBox := openOn(t, server), <-accepted
	sent := 0
	for stalledInBox.AwaitRoom(time.Now().Add(10 * time.Millisecond)) {
		n, _ := stalledInBox.Write(make([]byte, 1000))
		if sent += n; sent > 2*allowances[Box].window {
			t.Fatal("the window never closes")
		}
	}

	content := make([]byte, 3*allowances[Server].window)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	echo, echoInBox := openOn(t, server), <-accepted
	go func() {
		_ = echo.SendContent(bytes.NewReader(content), int64(len(content)))
		echo.Flush()
	}()
	go func() {
		_ = echoInBox.ReceiveContent(int64(len(content)), func(data []byte) { _, _ = echoInBox.Write(data) })
		_ = echoInBox.Answer(done())
	}()
	var got []byte
	if err := echo.ReceiveContent(int64(len(content)), func(data []byte) { got = append(got, data...) }); err != nil || !bytes.Equal(got, content) {
		t.Fatalf("%d of %d bytes came back: %v", len(got), len(content), err)
	}

	if err := stalled.ReceiveContent(int64(sent), func([]byte) {}); err != nil || !stalledInBox.AwaitRoom(time.Now().Add(time.Minute)) {
		t.Fatalf("reading did not open the window: %v", err)
	}
}

func TestAnAnswerOrACancelFreesASender(t *testing.T) {
	server, accepted := connect(t)
	for _, end := range []func(ours, theirs *Stream){
		func(_, theirs *Stream) { _ = theirs.Answer(done()) },
		func(ours, _ *Stream) { ours.Cancel() },
	} {
		ours := openOn(t, server)
		go end(ours, <-accepted)
		if _, err := ours.Write(make([]byte, 2*allowances[Server].window)); !errors.Is(err, ErrStopped) {
			t.Fatal(err)
		}
	}
}

// hear gives a session frames from a peer that has the key, and returns the error that ends it.
func hear(t testing.TB, side Side, at phase, sent []*Frame, first func(*Session)) (accepted int, err error) {
	s := NewSession(testEnd(bytes.NewReader(frames(t, sent...)), io.Discard, 'o', 'i'), side)
	if s.phase = at; first != nil {
		first(s)
	}
	err = s.Run(func(*Stream) error { accepted++; return nil })
	return accepted, err
}

func opening(stream uint64, request *Request) *Frame {
	return &Frame{Stream: stream, Body: &Frame_Open{request}}
}

func TestABoxAsksOnlyForTheWayOutAndSetupComesFirstAndOnce(t *testing.T) {
	kinds := new(Request).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	for i := range kinds.Len() {
		request := new(Request)
		request.ProtoReflect().Mutable(kinds.Get(i))
		for _, at := range []phase{fresh, settingUp, serving} {
			wayOut := request.GetDial() != nil || request.GetLookup() != nil
			if n, err := hear(t, Server, at, []*Frame{opening(2, request)}, nil); (n == 1) != (wayOut && at == serving) || n == 0 && !errors.Is(err, ErrViolation) {
				t.Errorf("a box asked for %s in phase %d: %v", kinds.Get(i).Name(), at, err)
			}
			permitted := serving
			if request.GetSetup() != nil {
				permitted = fresh
			}
			if n, err := hear(t, Box, at, []*Frame{opening(3, request)}, nil); (n == 1) != (at == permitted && !wayOut) {
				t.Errorf("the server asked for %s in phase %d: %v", kinds.Get(i).Name(), at, err)
			}
		}
	}
}

func TestABoxIsHeldToItsAllowance(t *testing.T) {
	request := &Request{Kind: &Request_Dial{&Outbound{}}}
	var many []*Frame
	for i := range uint64(MaxBoxStreams + 9) {
		many = append(many, opening(2*i+2, request))
	}
	for name, c := range map[string]struct {
		sent     []*Frame
		accepted int
	}{
		"too many streams":       {many, allowances[Box].streams},
		"a number used twice":    {[]*Frame{opening(2, request), opening(2, request)}, 1},
		"the server's number":    {[]*Frame{opening(5, request)}, 0},
		"its own answer":         {[]*Frame{opening(2, request), {Stream: 2, Body: done().Body}}, 1},
		"bytes past the window":  {slices.Repeat([]*Frame{output(3, make([]byte, MaxChunk))}, 3), 0},
		"frames past the window": {slices.Repeat([]*Frame{output(3, nil)}, 5000), 0},
		"more after the answer":  {[]*Frame{{Stream: 3, Body: done().Body}, output(3, nil)}, 0},
	} {
		if n, err := hear(t, Server, serving, c.sent, func(s *Session) { openOn(t, s) }); n != c.accepted || !errors.Is(err, ErrViolation) {
			t.Errorf("%s: %d streams, then %v", name, n, err)
		}
	}
}

// Whatever a box with the key sends, the server holds a bounded amount, in order, and every stream ends.
func FuzzSession(f *testing.F) {
	request := &Request{Kind: &Request_Dial{&Outbound{}}}
	for _, seed := range [][]*Frame{
		{output(3, []byte("a")), {Stream: 3, Body: done().Body}, {Body: &Frame_Ping{&Empty{}}}},
		{opening(2, request), {Stream: 2, Body: &Frame_Data{[]byte("b")}}, {Stream: 2, Body: &Frame_Cancel{&Empty{}}}},
		{{Stream: 5, Body: &Frame_Credit{1}}, {Body: &Frame_Refusal{"no"}}},
	} {
		var script []byte
		for _, frame := range seed {
			encoded, _ := proto.Marshal(frame)
			script = append(append(script, byte(len(encoded)), 0), encoded...)
		}
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		// Each step is a length, a number of repeats, and a frame.
		var sent []*Frame
		for len(script) >= 2 && len(sent) < 6000 {
			end, frame := min(2+int(script[0]), len(script)), new(Frame)
			if proto.Unmarshal(script[2:end], frame) == nil {
				sent = append(sent, slices.Repeat([]*Frame{frame}, 1+int(script[1])*int(script[1])/16)...)
			}
			script = script[end:]
		}
		var ours []*Stream
		n, err := hear(t, Server, serving, sent, func(s *Session) { ours = append(ours, openOn(t, s), openOn(t, s)) })
		if n > allowances[Box].streams || !errors.Is(err, io.EOF) && !errors.Is(err, ErrViolation) {
			t.Fatalf("%d streams, then %v", n, err)
		}
		for _, stream := range ours {
			if stream.unread > allowances[Box].window+1024 {
				t.Fatalf("a stream holds %d bytes", stream.unread)
			}
			answered := false
			for frame, err := stream.Receive(); err == nil; frame, err = stream.Receive() {
				if answered || frame.Stream != stream.ID {
					t.Fatalf("stream %d was given %v", stream.ID, frame)
				}
				answered = frame.IsAnswer()
			}
		}
	})
}
