package guest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/channel"
)

func field(content []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(content))), content...)
}

func record(kind byte, fields ...string) []byte {
	var body []byte
	for _, f := range fields {
		body = append(body, field([]byte(f))...)
	}
	return append([]byte{recordMark, kind}, field(body)...)
}

// read feeds a report in pieces, through one buffer as a box does.
func read(data []byte, piece int) (report Report, streamed []Bundle) {
	r := Reader{OnDisplay: func(b Bundle) { streamed = append(streamed, b) }}
	buffer := make([]byte, piece)
	for part := range slices.Chunk(data, piece) {
		n := copy(buffer, part)
		if wrote, err := r.Write(buffer[:n]); wrote != n || err != nil {
			panic("Write failed")
		}
		clear(buffer)
	}
	return r.Report(), streamed
}

func whole() []byte {
	return slices.Concat(
		record('D', "text/html", "t", "<b>é</b>\n", "application/json", "j", `{ "n": 12345678901234567890 }`),
		record('V', "text/plain", "t", "42"),
		record('X', "KeyError", "'a\xff'", "line 2"),
		record('Q', "3"),
		record('E'),
	)
}

func TestReadsARecordOfEachKindInPiecesOfAnySize(t *testing.T) {
	want := Report{
		Ended: true, Exit: new(3),
		Exception: &Exception{"KeyError", "'a\uFFFD'", "line 2"},
		Value:     Bundle{"text/plain": []byte(`"42"`)},
		Displays:  []Bundle{{"text/html": []byte(`"<b>é</b>\n"`), "application/json": []byte(`{"n":12345678901234567890}`)}},
	}
	for piece := 1; piece <= len(whole()); piece++ {
		got, streamed := read(whole(), piece)
		if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(streamed, want.Displays) {
			t.Fatalf("in pieces of %d: got %+v, streamed %s", piece, got, streamed)
		}
	}
	if text, ok := client.Bundle(want.Displays[0]).Text("text/html"); !ok || text != "<b>é</b>\n" {
		t.Errorf("Text = %q, %v", text, ok)
	}
	if _, ok := client.Bundle(want.Displays[0]).Text("application/json"); ok {
		t.Error("Text took JSON for text")
	}
}

func TestAShortenedReportNeverReachesTheEnd(t *testing.T) {
	for size := range len(whole()) {
		if got, _ := read(whole()[:size], 7); got.Ended {
			t.Fatalf("%d bytes reached the end", size)
		}
	}
}

func TestABrokenRecordKeepsOnlyWhatCameBefore(t *testing.T) {
	for name, broken := range map[string][]byte{
		"text":              []byte(`{"status": "ok"}`),
		"unknown kind":      record('Z'),
		"too few fields":    record('X', "KeyError"),
		"half a form":       record('D', "text/plain", "t"),
		"too many forms":    record('D', slices.Repeat([]string{"a/b", "t", ""}, maxFormats+1)...),
		"exit code of 256":  record('Q', "256"),
		"field past record": append([]byte{recordMark, 'V'}, field([]byte{9, 0, 0, 0, 'x'})...),
		"endless record":    {recordMark, 'D', 0xff, 0xff, 0xff, 0xff},
	} {
		got, _ := read(slices.Concat(record('V', "text/plain", "t", "1"), broken, record('E')), 5)
		if want := (Report{Value: Bundle{"text/plain": []byte(`"1"`)}, Cut: true}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAnUnfitFormIsLeftOutAlone(t *testing.T) {
	for name, form := range map[string][]string{
		"deep JSON":        {"a/json", "j", strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1)},
		"broken JSON":      {"a/json", "j", `{"a": NaN}`},
		"JSON not UTF-8":   {"a/json", "j", "\"\xff\""},
		"unknown encoding": {"a/b", "x", ""},
		"header in type":   {"a/b\r\nSet-Cookie: x", "t", ""},
		"no type":          {"", "t", ""},
		"long type":        {"a/" + strings.Repeat("b", maxMIME), "t", ""},
		"text that swells": {"a/b", "t", strings.Repeat("\x00", channel.MaxReport/6+1)},
	} {
		got, _ := read(append(record('D', append(form, "text/plain", "t", "[[")...), record('E')...), 1<<20)
		want := Report{Ended: true, Cut: true, Displays: []Bundle{{"text/plain": []byte(`"[["`)}}}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %.200v", name, got)
		}
	}
}

func TestAFloodIsBounded(t *testing.T) {
	got, streamed := read(append(bytes.Repeat(record('D', "a/b", "t", "x"), 3*MaxDisplays), record('E')...), 4096)
	if len(got.Displays) != MaxDisplays || len(streamed) != MaxDisplays || !got.Cut || !got.Ended {
		t.Errorf("kept %d, streamed %d, cut %v, ended %v", len(got.Displays), len(streamed), got.Cut, got.Ended)
	}

	var r Reader
	_, _ = r.Write([]byte{recordMark, 'D', 0xff, 0xff, 0xff, 0xff})
	for chunk, i := make([]byte, 1<<20), 0; i < channel.MaxReport>>20+2; i++ {
		_, _ = r.Write(chunk)
	}
	if len(r.pending) > 0 || !r.Report().Cut {
		t.Errorf("holds %d bytes of a record that cannot end", len(r.pending))
	}
}

func FuzzReader(f *testing.F) {
	f.Add(whole(), uint8(3))
	f.Add(record('D', "a/json", "j", `["\"[", {"a": [1e999]}]`), uint8(0))
	f.Add(append(record('C'), "\x1eE\xff"...), uint8(200))
	f.Fuzz(func(t *testing.T, data []byte, piece uint8) {
		got, streamed := read(data, int(piece)+1)
		if once, _ := read(data, len(data)+1); !reflect.DeepEqual(got, once) || !reflect.DeepEqual(streamed, got.Displays) {
			t.Fatalf("the pieces changed the report: %+v, %+v", got, once)
		}
		if encoded, err := json.Marshal(got); err != nil || !utf8.Valid(encoded) {
			t.Fatalf("the report cannot be sent on: %v", err)
		}
	})
}
