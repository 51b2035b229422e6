package guest

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/sealbox-dev/sealbox/receipt"
)

// A call's field "tools" is the JSON of Tools. The guest calls one with this record in its report:
//
//	O  a number of the guest's choice, in decimal; the tool's name; its arguments, as a JSON object
//
// Answers come in any order on a pipe of their own, descriptor 6. Each is a line of
// four parts with spaces between: the key, that number, an AnswerKind, and JSON. A cell
// can end while one is on its way. So each also begins with a newline, and a
// runner passes over a line that lacks its call's key.

// Tools is what a guest is told of the caller's tools.
type Tools struct {
	Key      string         `json:"key"`
	Offered  []receipt.Tool `json:"offered"`
	InFlight int            `json:"in_flight"` // the most calls that may be without an answer; one more breaks the report
	Bytes    int            `json:"bytes"`     // the most that one call's arguments may have
}

// An AnswerKind says what an answer's JSON is.
type AnswerKind byte

// The kinds.
const (
	Returned AnswerKind = 'v' // the tool's value
	Raised   AnswerKind = 'e' // the text of its error
	Refused  AnswerKind = 'r' // the text of why the server did not pass the call on
)

// A ToolCall is a guest's word, unchecked. Its Arguments must not be kept.
type ToolCall struct {
	Number    uint64
	Name      string
	Arguments []byte
}

// Answer returns the line that answers a call. The content must have no newline.
func (t *Tools) Answer(number uint64, kind AnswerKind, content []byte) []byte {
	return fmt.Appendf(make([]byte, 0, len(content)+100), "\n%s %d %c %s\n", t.Key, number, kind, content)
}

func (t *Tools) encode(h *header) {
	encoded, _ := json.Marshal(t) // its schemas have been checked
	h.text("tools", string(encoded))
}

const maxToolName = 255

func (r *Reader) toolRecord(fields [][]byte, size int) bool {
	number, err := strconv.ParseUint(string(fields[0]), 10, 64)
	if r.OnToolCall == nil || err != nil || len(fields[1]) > maxToolName {
		return false
	}
	r.total -= size // OnToolCall has bounds of its own
	return r.OnToolCall(ToolCall{number, text(fields[1]), fields[2]})
}
