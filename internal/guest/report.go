package guest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// Bounds on a report, besides channel.MaxReport. What passes one is left out.
const (
	MaxDisplays = 1000
	maxFormats  = 32  // of one display
	maxMIME     = 255 // bytes of a MIME type
	maxDepth    = 64  // of nested JSON
)

const (
	recordMark = 0x1e
	recordHead = 6
)

// A Bundle is one object in several forms, by MIME type. Each form is valid,
// compact JSON in UTF-8: a string for text and for base64 images, and any value
// for JSON types.
type Bundle = map[string]json.RawMessage

// Exception is one that the code did not catch. Its text is valid UTF-8.
type Exception struct {
	Name      string
	Message   string
	Traceback string
}

// Report is what a guest says of its own call. The code can forge all of it,
// so what was observed from outside comes first.
type Report struct {
	// Ended says that the code reached its end. A bash script says so before
	// it starts, so a call is only "ok" if no exit code other than 0 was seen.
	Ended bool
	// Exception is also on stderr in a script, but not in a cell. A script
	// then exits with 1, or after KeyboardInterrupt dies of SIGINT.
	Exception *Exception
	// Exit is the code with which a cell left early while its interpreter
	// lived on: by SystemExit, or as bash that failed.
	Exit     *int
	Value    Bundle
	Displays []Bundle
	// Layer is set once a whole one has gone to the Keeper.
	Layer     *Layer
	Lost      []Lost
	LostTotal int64 // listed or not
	// Cut says that something is missing: it was malformed or past a bound.
	Cut bool
}

// A Reader parses a report as it arrives. No input is an error: it keeps the
// records before the first broken one. The zero value is ready for use.
type Reader struct {
	// OnDisplay, if set, is given each display from within Write.
	OnDisplay func(Bundle)
	// Keeper is set for a call that may load and save variables.
	Keeper Keeper
	// OnToolCall is set for a call with tools. If it returns false, the report ends there.
	OnToolCall func(ToolCall) bool
	// Room, if set, is asked for the memory that reading on will take. If it has none, the report ends there.
	Room func(bytes int64) bool

	// OnBroken, if set, is called when the report can be read no further.
	OnBroken func()

	granted int // of total
	report  Report
	pending []byte
	total   int
	broken  bool
}

// Write takes the next bytes of the report. It never fails, nor keeps p.
func (r *Reader) Write(p []byte) (int, error) {
	if r.broken {
		return len(p), nil
	}
	defer func() {
		if r.broken && r.OnBroken != nil {
			r.OnBroken()
		}
	}()
	kept := p[:min(len(p), channel.MaxReport-r.total)]
	r.total += len(kept)
	if r.broken = !r.grant(r.total); r.broken {
		return len(p), nil
	}
	r.pending = append(r.pending, kept...)
	for !r.broken && len(r.pending) >= recordHead {
		if r.pending[0] != recordMark {
			r.broken = true
			break
		}
		body, rest, whole := cutField(r.pending[2:])
		if !whole {
			// Left to append, a piece of a layer would be copied five times over.
			r.pending = slices.Grow(r.pending, max(min(int(binary.LittleEndian.Uint32(r.pending[2:])), maxPiece)+2*len(kept)-len(r.pending), 0))
			break
		}
		r.broken = !r.record(r.pending[1], body)
		r.pending = rest
	}
	if r.broken = r.broken || len(kept) < len(p); r.broken || len(r.pending) == 0 {
		r.pending = nil
	}
	return len(p), nil
}

// copies is how many times a report is held on its way into a result.
const copies = 3

// grant asks for the memory of a report of so many bytes.
func (r *Reader) grant(total int) bool {
	more := total - r.granted
	if more <= 0 || r.Room == nil {
		return true
	}
	r.granted = total
	return r.Room(copies * int64(more))
}

// Report returns what has been read so far.
func (r *Reader) Report() Report {
	report := r.report
	report.Cut = report.Cut || r.broken || len(r.pending) > 0
	return report
}

// record takes in one record, and says whether it was well formed.
func (r *Reader) record(kind byte, body []byte) bool {
	fields, ok := splitFields(body)
	switch {
	case !ok:
		return false
	case kind == 'D' && len(fields)%3 == 0:
		r.display(fields)
	case kind == 'V' && len(fields)%3 == 0:
		r.report.Value = r.bundle(fields)
	case kind == 'X' && len(fields) == 3:
		r.report.Exception = &Exception{text(fields[0]), text(fields[1]), text(fields[2])}
	case kind == 'Q' && len(fields) == 1:
		code, err := strconv.ParseUint(string(fields[0]), 10, 8)
		if err != nil {
			return false
		}
		r.report.Exit = new(int(code))
	case kind == 'C':
		r.report.Cut = true
	case kind == 'E':
		r.report.Ended = true
	case kind == 'L' && len(fields) == 2:
		r.lose(fields[0], fields[1])
	case kind == 'O' && len(fields) == 3:
		return r.toolRecord(fields, recordHead+len(body))
	default:
		return r.savedRecord(kind, fields)
	}
	return true
}

func (r *Reader) display(fields [][]byte) {
	if len(r.report.Displays) == MaxDisplays {
		r.report.Cut = true
		return
	}
	bundle := r.bundle(fields)
	if bundle == nil {
		return
	}
	r.report.Displays = append(r.report.Displays, bundle)
	if r.OnDisplay != nil {
		r.OnDisplay(bundle)
	}
}

// bundle returns the forms that are fit to pass on, or nil if none is.
func (r *Reader) bundle(fields [][]byte) Bundle {
	var bundle Bundle
	for ; len(fields) > 0; fields = fields[3:] {
		// Escapes can make text six times longer, so that growth counts too.
		var form json.RawMessage
		if least := r.total + 5*controls(fields[2]); least <= channel.MaxReport && r.grant(least) {
			form = encodeForm(string(fields[1]), fields[2])
		}
		growth := max(len(form)-len(fields[2]), 0)
		if form == nil || !validMIME(fields[0]) || r.total+growth > channel.MaxReport || !r.grant(r.total+growth) {
			r.report.Cut = true
			continue
		}
		r.total += growth
		if bundle == nil {
			bundle = Bundle{}
		}
		bundle[string(fields[0])] = form
	}
	return bundle
}

func encodeForm(encoding string, content []byte) json.RawMessage {
	var form bytes.Buffer
	switch {
	case encoding == "t":
		encoder := json.NewEncoder(&form)
		encoder.SetEscapeHTML(false)
		if encoder.Encode(text(content)) != nil {
			return nil
		}
		return bytes.TrimSuffix(form.Bytes(), []byte("\n"))
	case encoding == "j" && utf8.Valid(content) && shallow(content) && json.Compact(&form, content) == nil:
		return form.Bytes()
	}
	return nil
}

// controls counts the bytes that JSON writes as six.
func controls(content []byte) (n int) {
	for _, b := range content {
		if b < ' ' && b != '\n' && b != '\t' && b != '\r' {
			n++
		}
	}
	return n
}

// shallow says whether JSON nests little enough for any client's parser.
func shallow(content []byte) bool {
	depth, quoted := 0, false
	for i := 0; i < len(content) && depth <= maxDepth; i++ {
		switch b := content[i]; {
		case b == '"':
			quoted = !quoted
		case quoted && b == '\\':
			i++
		case !quoted && (b == '[' || b == '{'):
			depth++
		case !quoted && (b == ']' || b == '}'):
			depth--
		}
	}
	return depth <= maxDepth
}

func validMIME(name []byte) bool {
	odd := func(c rune) bool { return c <= ' ' || c > '~' || c == '"' || c == '\\' }
	return len(name) <= maxMIME && bytes.IndexByte(name, '/') > 0 && !bytes.ContainsFunc(name, odd)
}

func text(b []byte) string { return strings.ToValidUTF8(string(b), "\uFFFD") }

func cutField(b []byte) (field, rest []byte, whole bool) {
	if len(b) < 4 {
		return nil, nil, false
	}
	size, b := binary.LittleEndian.Uint32(b), b[4:]
	if uint64(size) > uint64(len(b)) {
		return nil, nil, false
	}
	return b[:size], b[size:], true
}

func splitFields(body []byte) (fields [][]byte, ok bool) {
	for len(body) > 0 {
		var field []byte
		if field, body, ok = cutField(body); !ok || len(fields) == 3*maxFormats {
			return nil, false
		}
		fields = append(fields, field)
	}
	return fields, true
}
