package e2b

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/internal/api"
)

func (s *stream) sendLines(values ...any) {
	s.sendWith(func(w io.Writer) { writeLines(w, values...) })
}

// writeLines writes a line of JSON for each value but nil. A client that has gone cannot be told.
func writeLines(w io.Writer, values ...any) {
	buffered := bufio.NewWriterSize(w, 16<<10)
	for _, value := range values {
		if value != nil {
			_ = api.Encode(value).Write(&ascii{to: buffered, room: math.MaxInt})
			_ = buffered.WriteByte('\n')
		}
	}
	_ = buffered.Flush()
}

// ascii escapes the other characters of JSON, and fails past its room. The JavaScript
// client decodes each packet by itself, and would garble one that is split over two.
type ascii struct {
	to      io.Writer
	room    int
	escaped []byte
}

// Write must be given whole characters.
func (a *ascii) Write(p []byte) (int, error) {
	a.escaped = a.escaped[:0]
	for _, char := range string(p) {
		if char < utf8.RuneSelf {
			a.escaped = append(a.escaped, byte(char))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, char) {
			a.escaped = fmt.Appendf(a.escaped, `\u%04x`, unit)
		}
	}
	if a.room -= len(a.escaped); a.room < 0 {
		return 0, io.ErrShortWrite
	}
	_, err := a.to.Write(a.escaped)
	return len(p), err
}
