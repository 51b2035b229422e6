package receipt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth bounds the nesting of a document that is verified.
const maxDepth = 128

// parse reads JSON into nil, bool, json.Number, string, []any and
// map[string]any. It refuses what libraries disagree about, and encoding/json
// lets pass: repeated keys, bytes that are not UTF-8, and lone surrogates.
func parse(data []byte) (any, error) {
	if !json.Valid(data) {
		return nil, fmt.Errorf("not JSON: %w", json.Unmarshal(data, new(struct{})))
	}
	p := parser{data: data}
	return p.value(0)
}

// A parser walks a document whose syntax is known to be valid.
type parser struct {
	data []byte
	at   int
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
			return nil, &MismatchError{"", "has a key that is not Unicode text"}
		}
		if _, seen := members[key]; seen {
			return nil, &MismatchError{member("", key), "appears twice"}
		}
		if members[key], err = p.value(depth + 1); err != nil {
			return nil, within(member("", key), err)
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
			return nil, within(element("", len(items)), err)
		}
		items = append(items, item)
	}
	p.at++
	return items, nil
}

func (p *parser) text() (string, error) {
	start, escaped := p.at, false
	for p.at++; p.data[p.at] != '"'; p.at++ {
		if p.data[p.at] != '\\' {
			continue
		}
		escaped = true
		if high := escapeAt(p.data[p.at:]); utf16.IsSurrogate(high) {
			p.at += len(`\uD800`)
			if utf16.DecodeRune(high, escapeAt(p.data[p.at:])) == utf8.RuneError {
				return "", &MismatchError{"", "has a lone surrogate"}
			}
		}
		p.at++
	}
	p.at++
	quoted := p.data[start:p.at]
	if !utf8.Valid(quoted) {
		return "", &MismatchError{"", "is not UTF-8"}
	}
	if !escaped {
		return string(quoted[1 : len(quoted)-1]), nil
	}
	var text string
	err := json.Unmarshal(quoted, &text)
	return text, err
}

// escapeAt returns the code unit of the \u escape that b starts with, or 0.
func escapeAt(b []byte) rune {
	if !bytes.HasPrefix(b, []byte(`\u`)) {
		return 0
	}
	unit, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(unit)
}
