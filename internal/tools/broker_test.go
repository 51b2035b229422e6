package tools

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A bench is a broker with no guest and no caller, and a budget of memory.
type bench struct {
	*Broker
	announced  []client.ToolCall
	held, room int64
}

func newBench() *bench {
	b := &bench{Broker: NewBroker([]client.Tool{{Name: "echo"}}), room: 1 << 40}
	b.Begin(Links{
		Announce: func(call client.ToolCall) { b.announced = append(b.announced, call) },
		Take: func(bytes int64) bool {
			b.held += bytes
			return b.held <= b.room
		},
		Release: func(bytes int64) { b.held -= bytes },
	}, 0)
	return b
}

func (b *bench) call(arguments string) bool {
	return b.Called(guest.ToolCall{Number: 1, Name: "echo", Arguments: []byte(arguments)})
}

func (b *bench) wantRefusal(t *testing.T, arguments, cause string) {
	t.Helper()
	b.call(arguments)
	if _, got := b.next(); len(b.announced) > 0 || !bytes.Contains(got.line, []byte(cause)) {
		t.Errorf("%d calls were passed on, and the guest was told %q, not %q", len(b.announced), got.line, cause)
	}
}

func TestCallsPastABoundAreRefused(t *testing.T) {
	b := newBench()
	b.wantRefusal(t, `{"a":"`+strings.Repeat("x", MaxArgumentBytes)+`"}`, "its arguments are above")
	b.total = maxTotalBytes - 1
	b.wantRefusal(t, "{}", "the arguments of all calls")
	b.total, b.calls = 0, make([]receipt.ToolCall, MaxCalls)
	b.wantRefusal(t, "{}", "100000 times")
}

func TestRefusalsThatAreNeverReadAreBounded(t *testing.T) {
	b := newBench()
	for range 2 * MaxInFlight {
		b.call("[]")
	}
	if len(b.outbox) != MaxInFlight {
		t.Errorf("%d answers are held", len(b.outbox))
	}
}

func TestArgumentsAreChargedUntilTheyAreAnswered(t *testing.T) {
	b, arguments := newBench(), `{"a":"`+strings.Repeat("x", 1<<20)+`"}`
	if !b.call(arguments) || b.held < 1<<20 {
		t.Fatalf("%d bytes are charged", b.held)
	}
	close(b.ended) // so that Answer waits for no guest
	if err := b.Answer(context.Background(), client.ToolResult{ID: b.announced[0].ID, Error: new("no")}); err != nil || b.held != entryBytes {
		t.Errorf("%d bytes are still charged: %v", b.held, err)
	}
	if b.room = 1 << 20; b.call(arguments) || len(b.announced) != 1 {
		t.Error("a call was passed on that there is no memory for")
	}
}

func record(fields ...string) []byte {
	var body []byte
	for _, field := range fields {
		body = append(binary.LittleEndian.AppendUint32(body, uint32(len(field))), field...)
	}
	return append(binary.LittleEndian.AppendUint32([]byte("\x1eO"), uint32(len(body))), body...)
}

func FuzzToolCalls(f *testing.F) {
	for _, arguments := range []string{`{"a": 1}`, " {\n\"a\": [0.10000000000000000001, 1e999]}", "{\r\n}", `{"a": "\ud800"}`, `{"a":1,"a":2}`, "7", ""} {
		f.Add(record("1", "echo", "{}"), arguments)
	}
	f.Add(bytes.Repeat(record("-1", "other", "{}"), 2), `{"a": 0.10000000000000000001}`)
	f.Fuzz(func(t *testing.T, raw []byte, arguments string) {
		b := newBench()
		report := guest.Reader{OnToolCall: b.Called}
		_, _ = report.Write(append(record("2", "echo", arguments), raw...))
		var seen []receipt.ToolCall
		for _, call := range b.announced {
			digest, err := receipt.JSONDigest(call.Arguments)
			if err != nil || call.Name != "echo" || call.Arguments[0] != '{' || bytes.ContainsAny(call.Arguments, "\r\n") {
				t.Fatalf("the caller was sent %s(%q): %v", call.Name, call.Arguments, err)
			}
			seen = append(seen, receipt.ToolCall{Name: call.Name, Arguments: digest})
		}
		if len(b.outbox)+len(seen) > MaxInFlight {
			t.Fatalf("%d calls are in flight", len(b.outbox)+len(seen))
		}
		signed := receipt.Receipt{Observed: receipt.Observed{ToolCalls: b.End()}}
		if err := signed.CheckToolCalls(seen); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	for _, value := range []string{"null", "[1,\n2]", "\"\u2028\"", `{"a":1,"a":2}`, "{"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		_, content, signed, err := encode(t.Context(), client.ToolResult{Value: json.RawMessage(value)})
		if digest, _ := receipt.JSONDigest(content); err == nil && (digest != signed.Value || bytes.ContainsAny(content, "\r\n\u2028\u2029")) {
			t.Fatalf("the guest is sent %q for %q", content, value)
		}
	})
}
