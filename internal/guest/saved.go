package guest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Saved variables are layers. Each is bytes that only a runner can read, and a
// list of keys: the names of its variables, and of its settings, which begin
// with "<". A guest loads and saves them with these records in its report:
//
//	A  asks for the layers
//	T  the code has ended, and saving begins
//	B  the next piece of a new layer
//	S  the layer is complete: "all" if it replaces the others, else ""; its keys, each once, joined by newlines
//
// Each A is answered where the call came from. For each layer, oldest first,
// that is a field with the keys that no later layer has, an eight-byte size and
// so many bytes. A size of 0 means that the layer is damaged. An empty field ends the answer.

// Bounds on what a guest says of its variables.
const (
	MaxKeys   = 10_000 // of all of a sandbox's layers
	maxKey    = 255
	MaxLost   = 1000
	maxReason = 1000
	maxPiece  = 1 << 20
)

// A Task is a call with no code, in a memory sandbox.
type Task string

// The tasks.
const (
	Save    Task = "save"
	Restore Task = "restore" // the first call of an interpreter
)

// Saved is what a guest is told of its sandbox's saved variables without asking.
type Saved struct {
	Task    Task
	Sandbox string // a layer that another saved has come by a fork
	Count   int64  // a number that no earlier call in the sandbox has had
	Keys    []string
	Bytes   int64 // of the layers
	Room    int64 // for all layers together
	Time    time.Duration
}

func (s *Saved) encode(h *header) {
	h.text("task", string(s.Task))
	h.text("sandbox", s.Sandbox)
	h.text("count", strconv.FormatInt(s.Count, 10))
	h.text("saved", strings.Join(s.Keys, "\n"))
	h.text("saved_bytes", strconv.FormatInt(s.Bytes, 10))
	h.text("save_room", strconv.FormatInt(s.Room, 10))
	h.text("save_seconds", strconv.FormatFloat(s.Time.Seconds(), 'f', -1, 64))
}

// A Keeper acts on the records A, T and B as they arrive. It must not wait for the guest.
type Keeper interface {
	Asked()
	Saving()
	Piece([]byte)
}

// Layer describes the one that a guest has sent.
type Layer struct {
	ReplacesAll bool
	Keys        []string // sorted, and each once
}

// Lost is a variable that could not be saved or loaded. Its text is valid UTF-8.
type Lost struct{ Name, Reason string }

// IsSetting tells the key of a setting from that of a variable.
func IsSetting(key string) bool { return strings.HasPrefix(key, "<") }

// LayerHead returns what comes before a layer's bytes, in the answer to an A.
func LayerHead(keys []string, size int64) []byte {
	joined := cmp.Or(strings.Join(keys, "\n"), "<")
	head := append(binary.LittleEndian.AppendUint32(nil, uint32(len(joined))), joined...)
	return binary.LittleEndian.AppendUint64(head, uint64(size))
}

// LayersEnd ends that answer.
const LayersEnd = "\x00\x00\x00\x00"

// savedRecord is record, for the kinds that need a Keeper.
func (r *Reader) savedRecord(kind byte, fields [][]byte) bool {
	switch {
	case r.Keeper == nil:
		return false
	case kind == 'A':
		r.Keeper.Asked()
	case kind == 'T':
		r.Keeper.Saving()
	case r.report.Layer != nil:
		return false
	case kind == 'B' && len(fields) == 1 && len(fields[0]) <= maxPiece:
		r.total -= len(fields[0]) // the keeper has a bound of its own
		r.Keeper.Piece(fields[0])
	case kind == 'S' && len(fields) == 2 && utf8.Valid(fields[1]):
		layer := &Layer{ReplacesAll: string(fields[0]) == "all"}
		// One past the bound is enough for the layer to be refused with the reason.
		for key := range bytes.FieldsFuncSeq(fields[1], func(c rune) bool { return c == '\n' }) {
			if len(key) > maxKey {
				return false
			}
			// Each is a copy, as a key is kept for long and the record may be large.
			if layer.Keys = append(layer.Keys, string(key)); len(layer.Keys) > MaxKeys {
				break
			}
		}
		slices.Sort(layer.Keys)
		if len(slices.Compact(slices.Clone(layer.Keys))) < len(layer.Keys) {
			return false
		}
		r.report.Layer = layer
	default:
		return false
	}
	return true
}

func (r *Reader) lose(name, reason []byte) {
	if r.report.LostTotal++; len(r.report.Lost) < MaxLost {
		r.report.Lost = append(r.report.Lost, Lost{text(name[:min(len(name), maxKey)]), text(reason[:min(len(reason), maxReason)])})
	}
}
