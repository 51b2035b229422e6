package native

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
)

// readJSON reads a body of at most limit bytes into a struct, and returns the
// names of the fields that it gave a value. An empty body is an empty object.
func readJSON(r *http.Request, limit int64, into any) (given map[string]bool, err error) {
	body, err := api.ReadJSON(r, limit)
	if err != nil {
		return nil, err
	}
	if given, err = decodeStrictly(body, into); err != nil {
		return nil, api.Problemf(client.CodeInvalidRequest, "%v", err)
	}
	return given, nil
}

// decodeStrictly refuses what encoding/json lets pass and another reader might
// take differently: unknown and repeated names, names in another case, and
// text that it would replace. What is run must be what was sent.
func decodeStrictly(body []byte, into any) (given map[string]bool, err error) {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	object := bytes.TrimLeft(body, " \t\r\n")
	switch {
	case len(object) == 0:
		return nil, nil
	case object[0] != '{':
		return nil, errors.New("the body must be a JSON object")
	case !utf8.Valid(body):
		return nil, errors.New("the body is not UTF-8: send other bytes in a _base64 field")
	}
	if err := json.Unmarshal(body, into); err != nil {
		return nil, reword(err)
	}
	return (&checker{rest: object}).object(reflect.TypeOf(into).Elem(), "")
}

func reword(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("the body is not JSON: %w, at byte %d", err, syntax.Offset)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s must be %s, not %.40s", mismatch.Field, kindName(mismatch.Type), mismatch.Value)
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return fmt.Errorf("a _base64 field is not standard, padded base64: %w", err)
	}
	return err
}

func kindName(t reflect.Type) string {
	name := jsonType(t)
	if strings.ContainsAny(name[:1], "aio") {
		return "an " + name
	}
	return "a " + name
}

// A checker walks JSON that has already been decoded into the type at hand
// without error, so it need not look out for bad syntax.
type checker struct{ rest []byte }

// next skips separators and returns the byte that starts the next token.
func (c *checker) next() byte {
	for strings.IndexByte(" \t\r\n,:", c.rest[0]) >= 0 {
		c.rest = c.rest[1:]
	}
	return c.rest[0]
}

func (c *checker) value(t reflect.Type, path string) (err error) {
	switch first := c.next(); {
	case first == '"':
		_, err = c.text(path)
	case first == '{':
		_, err = c.object(t, path+".")
	case first == '[' && t.Elem().Kind() == reflect.Uint8:
		err = fmt.Errorf("%s must be a string, not array", path)
	case first == '[':
		for c.rest = c.rest[1:]; c.next() != ']'; {
			if c.next() == 'n' {
				return fmt.Errorf("%s holds null", path)
			}
			if err := c.value(t.Elem(), path); err != nil {
				return err
			}
		}
		c.rest = c.rest[1:]
	default:
		end := bytes.IndexAny(c.rest, ",]}")
		// To the types zero means the default, which whoever writes 0 does not expect.
		if strings.HasPrefix(path, "limits.") && isZero(c.rest[:end]) {
			err = fmt.Errorf("%s must be above zero: leave it out for the default", path)
		}
		c.rest = c.rest[end:]
	}
	return err
}

func isZero(token []byte) bool {
	number, err := strconv.ParseFloat(string(bytes.TrimSpace(token)), 64)
	return err == nil && number == 0
}

func (c *checker) object(t reflect.Type, prefix string) (given map[string]bool, err error) {
	given = map[string]bool{}
	for c.rest = c.rest[1:]; c.next() != '}'; {
		name, err := c.name()
		if err != nil {
			return nil, err
		}
		member := memberType(t, name)
		if member == nil {
			return nil, fmt.Errorf("unknown field %.100q", prefix+name)
		}
		if _, repeated := given[name]; repeated {
			return nil, fmt.Errorf("the field %.100q is given twice", prefix+name)
		}
		given[name] = c.next() != 'n'
		if t.Kind() == reflect.Map && !given[name] {
			return nil, fmt.Errorf("%.100q is null", prefix+name)
		}
		if err := c.value(member, prefix+name); err != nil {
			return nil, err
		}
	}
	c.rest = c.rest[1:]
	return given, nil
}

func (c *checker) name() (name string, err error) {
	quoted, err := c.text("a field's name")
	if err != nil {
		return "", err
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return string(quoted[1 : len(quoted)-1]), nil
	}
	err = json.Unmarshal(quoted, &name)
	return name, err
}

// text passes over a string, and returns it as it was written.
func (c *checker) text(path string) ([]byte, error) {
	end := 1
	for ; c.rest[end] != '"'; end++ {
		if c.rest[end] != '\\' {
			continue
		}
		if unit := escapedUnit(c.rest[end:]); utf16.IsSurrogate(unit) {
			if end += len(`\uXXXX`); utf16.DecodeRune(unit, escapedUnit(c.rest[end:])) == utf8.RuneError {
				return nil, fmt.Errorf("%.100s has half a surrogate pair: send bytes that are not text in a _base64 field", path)
			}
		}
		end++
	}
	quoted := c.rest[:end+1]
	c.rest = c.rest[end+1:]
	return quoted, nil
}

// escapedUnit returns the value of the \uXXXX that text starts with, or 0.
func escapedUnit(text []byte) rune {
	if text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	unit, _ := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(unit)
}

var memberTypes sync.Map // reflect.Type → map[string]reflect.Type

// memberType returns the type of a map's or a struct's member, or nil if it has none by that name.
func memberType(t reflect.Type, name string) reflect.Type {
	if t.Kind() == reflect.Map {
		return t.Elem()
	}
	known, ok := memberTypes.Load(t)
	if !ok {
		types := map[string]reflect.Type{}
		for _, f := range fieldsOf(t) {
			types[f.name] = f.typ
		}
		known, _ = memberTypes.LoadOrStore(t, types)
	}
	return known.(map[string]reflect.Type)[name]
}
