package jsonstream

import (
	"bytes"
	"encoding/json"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

type inner struct {
	Text string `json:"text,omitempty"`
}

type sample struct {
	inner
	Bytes   []byte `json:"bytes,omitzero"`
	Hidden  []byte `json:"-"`
	Raw     map[string]json.RawMessage
	Any     any
	Next    *sample
	List    []string
	Time    time.Time
	private string
}

// pieces fails on a write that splits a character.
type pieces struct {
	bytes.Buffer
	t *testing.T
}

func (p *pieces) Write(piece []byte) (int, error) {
	if !utf8.Valid(piece) {
		p.t.Errorf("a piece of %d bytes is not UTF-8", len(piece))
	}
	return p.Buffer.Write(piece)
}

func FuzzItWritesWhatEncodingJSONWould(f *testing.F) {
	for _, seed := range []string{"", "a", "\x00\"\\<\n", "é😀\u2028x", "\xff\x80\x80\x80\x80", "😀\x80\x80a\xf0\x9f"} {
		f.Add(seed, uint16(3))
		f.Add(seed, uint16(20001))
	}
	f.Fuzz(func(t *testing.T, unit string, times uint16) {
		text := strings.Repeat(unit[:min(len(unit), 20)], int(times))
		var raw, want bytes.Buffer
		_ = encode(&raw, []string{text})
		leaf := sample{inner: inner{text}, Bytes: []byte(text), Hidden: []byte(text), List: []string{"short", text}, Time: time.Now(), private: text}
		leaf.Raw = map[string]json.RawMessage{"b": raw.Bytes(), "a": json.RawMessage("[\n" + raw.String() + "]"), "c": nil}
		value := leaf
		value.Next, value.Any = &leaf, map[string]any{"nested": Base64{leaf}, "nil": nil, "plain": leaf}

		document, err := New(value)
		if err != nil {
			t.Fatal(err)
		}
		got := &pieces{t: t}
		if err := document.Write(got); err != nil || encode(&want, value) != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
			t.Fatalf("%v: got %.300s\nwant %.300s", err, got, &want)
		}
		if document.Len() != int64(want.Len()) {
			t.Fatalf("Len is %d, want %d", document.Len(), want.Len())
		}
	})
}

func TestLongStringsAreNotCopied(t *testing.T) {
	const size = 8 << 20
	leaf := sample{inner: inner{strings.Repeat("\x01", size)}, Bytes: make([]byte, size)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	document, err := New(sample{Next: &leaf, Any: Base64{leaf}})
	if err != nil || document.Write(io.Discard) != nil {
		t.Fatal(err)
	}
	// The frames are all that is kept, whatever was allocated on the way.
	runtime.GC()
	runtime.ReadMemStats(&after)
	if kept := int64(after.HeapAlloc) - int64(before.HeapAlloc); kept > size/8 || document.Len() < 14*size {
		t.Fatalf("%d bytes are kept to write %d", kept, document.Len())
	}
}
