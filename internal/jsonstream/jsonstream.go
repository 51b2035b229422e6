// Package jsonstream writes JSON without building it whole, which can take six
// times the memory of the value.
//
// encoding/json still decides the form. It is given a copy of the value in which
// a random mark stands for each long string, and those are encoded as they are written.
package jsonstream

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"reflect"
	"unicode/utf8"
)

const (
	// smallValue is the bytes of strings up to which a value is simply encoded.
	smallValue = 8 << 10
	// longString is the length from which a string of a larger value is left out of the frame.
	longString = 256
	pieceBytes = 8 << 10

	// A mark is a secret and an index. Each is a multiple of three bytes, and so has base64 of its own.
	secretBytes, indexBytes = 12, 6
)

// Base64 is encoded as a string: the base64 of its value's JSON. Put it in a field of type any.
type Base64 struct{ Value any }

// A Document is a value's JSON, with HTML's characters as they are. The value must not change.
type Document struct {
	frame  []byte
	secret []byte // nil if the frame is all
	parts  []any  // by index: string, []byte, json.RawMessage or *Document
	err    error
}

// New prepares a value for writing.
func New(value any) (*Document, error) {
	d := &Document{}
	if v := reflect.ValueOf(value); weigh(v) > smallValue {
		d.secret = make([]byte, secretBytes)
		_, _ = rand.Read(d.secret) // never fails
		value = d.marked(v).Interface()
	}
	var frame bytes.Buffer
	if err := encode(&frame, value); err != nil {
		return nil, err
	}
	d.frame = frame.Bytes()
	return d, d.err
}

func encode(to *bytes.Buffer, value any) error {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	to.Truncate(to.Len() - len("\n"))
	return nil
}

// MarshalJSON serves a value that is small enough to be encoded whole.
func (b Base64) MarshalJSON() ([]byte, error) {
	var inner bytes.Buffer
	if err := encode(&inner, b.Value); err != nil {
		return nil, err
	}
	return json.Marshal(inner.Bytes())
}

// mark returns the bytes whose base64 stands for a part.
func (d *Document) mark(part any) []byte {
	d.parts = append(d.parts, part)
	return binary.BigEndian.AppendUint32(append(bytes.Clone(d.secret), 0, 0), uint32(len(d.parts)-1))
}

// each passes on the frame's stretches, as json.RawMessage, and the parts between them.
func (d *Document) each(visit func(part any) error) error {
	rest := d.frame
	for start := base64.StdEncoding.AppendEncode([]byte(`"`), d.secret); d.secret != nil; {
		before, after, found := bytes.Cut(rest, start)
		if !found {
			break
		}
		length := base64.StdEncoding.EncodedLen(indexBytes)
		index, _ := base64.StdEncoding.AppendDecode(nil, after[:length])
		if err := visit(json.RawMessage(before)); err != nil {
			return err
		}
		if err := visit(d.parts[binary.BigEndian.Uint32(index[2:])]); err != nil {
			return err
		}
		rest = after[length+len(`"`):]
	}
	return visit(json.RawMessage(rest))
}

// Len returns the bytes that Write writes.
func (d *Document) Len() int64 {
	var length counter
	_ = d.each(func(part any) error {
		switch part := part.(type) {
		case []byte:
			length += counter(base64.StdEncoding.EncodedLen(len(part)) + len(`""`))
		case *Document:
			length += counter(base64.StdEncoding.EncodedLen(int(part.Len())) + len(`""`))
		default:
			return writePart(&length, part)
		}
		return nil
	})
	return int64(length)
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// Write writes the JSON, on one line that it does not end. It does so in small pieces, which split no character.
func (d *Document) Write(w io.Writer) error {
	return d.each(func(part any) error { return writePart(w, part) })
}

func writePart(w io.Writer, part any) (err error) {
	if raw, ok := part.(json.RawMessage); ok {
		return inPieces(raw, func(piece json.RawMessage) error { return write(w, piece) })
	}
	if err := write(w, quote); err != nil {
		return err
	}
	encoder := base64.NewEncoder(base64.StdEncoding, w)
	switch part := part.(type) {
	case string:
		var quoted bytes.Buffer
		err = inPieces(part, func(piece string) error {
			quoted.Reset()
			_ = encode(&quoted, piece) // a string always encodes
			return write(w, quoted.Bytes()[1:quoted.Len()-1])
		})
	case []byte:
		err = write(encoder, part)
	case *Document:
		err = part.Write(encoder)
	}
	if err == nil {
		err = encoder.Close()
	}
	if err == nil {
		err = write(w, quote)
	}
	return err
}

var quote = []byte(`"`)

func write(w io.Writer, p []byte) error {
	_, err := w.Write(p)
	return err
}

func inPieces[T string | json.RawMessage](text T, visit func(T) error) error {
	for len(text) > 0 {
		end := min(len(text), pieceBytes)
		for end < len(text) && end < pieceBytes+utf8.UTFMax && !utf8.RuneStart(text[end]) {
			end++
		}
		if err := visit(text[:end]); err != nil {
			return err
		}
		text = text[end:]
	}
	return nil
}
