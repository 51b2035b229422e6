package memory

import (
	"bytes"
	"unicode/utf8"
)

// OfText returns the most bytes that raw has as text, where one that is not UTF-8 becomes three.
func OfText(raw []byte) int64 {
	size := int64(len(raw))
	if utf8.Valid(raw) {
		return size
	}
	for len(raw) > 0 {
		char, length := utf8.DecodeRune(raw)
		if raw = raw[length:]; char == utf8.RuneError && length == 1 {
			size += 2
		}
	}
	return size
}

// OfJSON returns about how many bytes the maps, slices and values of some JSON
// take once it is decoded, besides its text. It also counts its commas outside strings.
func OfJSON(text []byte) (size int64, commas int) {
	const value, object = 64, 384
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case ',':
			size, commas = size+value, commas+1
		case '[', ':':
			size += value
		case '{':
			size += object
		case '"':
			i = endOfString(text, i)
		}
	}
	return size, commas
}

// endOfString returns where the string that begins at start has its closing quote.
func endOfString(text []byte, start int) int {
	for end := start; ; {
		next := bytes.IndexByte(text[end+1:], '"')
		if next < 0 {
			return len(text)
		}
		end += 1 + next
		backslashes := 0
		for text[end-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end
		}
	}
}
