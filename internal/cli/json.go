package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

func printJSON(w io.Writer, value any) error {
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return printASCII(w, document.Bytes())
}

// printASCII prints a JSON document with all but ASCII escaped. A shell that
// decodes what it redirects, as Windows PowerShell does, then cannot alter it.
func printASCII(w io.Writer, document []byte) error {
	out := bufio.NewWriter(w) // its first error sticks until Flush
	for rest := bytes.TrimSpace(document); len(rest) > 0; {
		plain := bytes.IndexFunc(rest, func(r rune) bool { return r >= utf8.RuneSelf })
		if plain < 0 {
			_, _ = out.Write(rest)
			break
		}
		_, _ = out.Write(rest[:plain])
		r, size := utf8.DecodeRune(rest[plain:])
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
		rest = rest[plain+size:]
	}
	_ = out.WriteByte('\n')
	return out.Flush()
}
