// Package strictjson refuses the JSON that libraries disagree about, and
// encoding/json lets pass: repeated keys, bytes that are not UTF-8, and lone
// surrogates. Requests and results are both held to it.
package strictjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

const maxDepth = 128

// The reasons of an Error. Each is the rest of a sentence about its Path.
var (
	ErrRepeated  = errors.New("appears twice")
	ErrSurrogate = errors.New("has a lone surrogate")
	ErrNotUTF8   = errors.New("is not UTF-8")
	ErrBadKey    = errors.New("has a key that is not Unicode text")
)

// An Error says where valid JSON is ambiguous, and why.
type Error struct {
	Path   []any // keys and indices, from the top
	Reason error
}

func (e *Error) Error() string { return fmt.Sprintf("%v %v", e.Path, e.Reason) }
func (e *Error) Unwrap() error { return e.Reason }

// within puts a key or an index at the start of an Error's path.
func within(step any, err error) error {
	if e, ok := errors.AsType[*Error](err); ok {
		e.Path = append([]any{step}, e.Path...)
	}
	return err
}

// Parse reads JSON into nil, bool, json.Number, string, []any and map[string]any.
func Parse(data []byte) (any, error) {
	if !json.Valid(data) {
		return nil, fmt.Errorf("not JSON: %w", json.Unmarshal(data, new(struct{})))
	}
	return (&parser{data: data}).value(0)
}

// Unmarshal is a strict json.Unmarshal. It also returns the document's outline:
// what Parse would, but with every string value empty, as some are large.
func Unmarshal(data []byte, into any) (outline any, err error) {
	if err := json.Unmarshal(data, into); err != nil {
		return nil, err
	}
	return (&parser{data: data, outline: true}).value(0)
}

// A parser walks a document whose syntax is known to be valid.
type parser struct {
	data    []byte
	at      int
	outline bool
}

// next skips white space and separators, and returns the byte after them.
func (p *parser) next() byte {
	for {
		switch c := p.data[p.at]; c {
		case ' ', '\t', '\r', '\n', ',', ':':
			p.at++
		default:
			return c
		}
	}
}

func (p *parser) value(depth int) (any, error) {
	if depth > maxDepth {
		return nil, errors.New("the JSON is nested too deeply")
	}
	switch p.next() {
	case '{':
		return p.object(depth)
	case '[':
		return p.array(depth)
	case '"':
		if p.outline {
			return "", p.skipText()
		}
		return p.text()
	}
	word := p.data[p.at:]
	if end := bytes.IndexAny(word, ",]} \t\r\n"); end >= 0 {
		word = word[:end]
	}
	p.at += len(word)
	switch word[0] {
	case 'n':
		return nil, nil
	case 't', 'f':
		return word[0] == 't', nil
	}
	return json.Number(word), nil
}

func (p *parser) object(depth int) (any, error) {
	members := map[string]any{}
	for p.at++; p.next() != '}'; {
		key, err := p.text()
		if err != nil {
			return nil, &Error{Reason: ErrBadKey}
		}
		if _, seen := members[key]; seen {
			return nil, &Error{[]any{key}, ErrRepeated}
		}
		if members[key], err = p.value(depth + 1); err != nil {
			return nil, within(key, err)
		}
	}
	p.at++
	return members, nil
}

func (p *parser) array(depth int) (any, error) {
	items := []any{}
	for p.at++; p.next() != ']'; {
		item, err := p.value(depth + 1)
		if err != nil {
			return nil, within(len(items), err)
		}
		items = append(items, item)
	}
	p.at++
	return items, nil
}

func (p *parser) text() (string, error) {
	start := p.at
	if err := p.skipText(); err != nil {
		return "", err
	}
	quoted := p.data[start:p.at]
	if bytes.IndexByte(quoted, '\\') < 0 {
		return string(quoted[1 : len(quoted)-1]), nil
	}
	var text string
	err := json.Unmarshal(quoted, &text)
	return text, err
}

func (p *parser) skipText() error {
	data, at := p.data, p.at+1
	for ; data[at] != '"'; at++ {
		if data[at] != '\\' {
			continue
		}
		if high := escapeAt(data[at:]); utf16.IsSurrogate(high) {
			if at += len(`\uD800`); utf16.DecodeRune(high, escapeAt(data[at:])) == utf8.RuneError {
				return &Error{Reason: ErrSurrogate}
			}
		}
		at++
	}
	if !utf8.Valid(data[p.at:at]) {
		return &Error{Reason: ErrNotUTF8}
	}
	p.at = at + 1
	return nil
}

// escapeAt returns the code unit of the \u escape that b starts with, or 0.
func escapeAt(b []byte) rune {
	if !bytes.HasPrefix(b, []byte(`\u`)) {
		return 0
	}
	unit, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(unit)
}
