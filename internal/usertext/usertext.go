// Package usertext reads text as people's editors and shells save it.
package usertext

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode drops a byte order mark, and turns the UTF-16 that one announces into
// UTF-8. Anything else is returned as it is, for its parser to judge.
func Decode(saved []byte) []byte {
	if len(saved) == 0 || saved[0] < 0xef {
		return saved // it has no mark, and a large request is spared a copy
	}
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), saved) // neither decoder fails
	return text
}
