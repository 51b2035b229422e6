package client

import (
	"iter"
	"math"
	"slices"
)

// An Output is a stretch of stdout or stderr, or one display.
type Output struct {
	Type    string // EventStdout, EventStderr or EventDisplay
	Bytes   []byte
	Display Bundle
}

// Outputs yields stdout, stderr and the displays in the order in which the code made them.
func (e *Execution) Outputs() iter.Seq[Output] {
	return func(yield func(Output) bool) {
		stdout, stderr := e.Output()
		streams, displays := map[string][]byte{EventStdout: stdout, EventStderr: stderr}, e.Displays
		rest := []Part{{Type: EventStdout, Bytes: math.MaxInt64}, {Type: EventStderr, Bytes: math.MaxInt64}}
		for _, part := range slices.Concat(e.Order, rest, slices.Repeat([]Part{{Type: EventDisplay}}, len(displays))) {
			output, stream := Output{Type: part.Type}, streams[part.Type]
			if n := min(part.Bytes, int64(len(stream))); n > 0 {
				output.Bytes, streams[part.Type] = stream[:n:n], stream[n:]
			} else if part.Type == EventDisplay && len(displays) > 0 {
				output.Display, displays = displays[0], displays[1:]
			} else {
				continue
			}
			if !yield(output) {
				return
			}
		}
	}
}
