package native

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/receipt/strictjson"
)

// readJSON reads a body of at most limit bytes into a struct, and returns the
// body's fields, each nil unless it has a value. An empty body is an empty object.
func readJSON(r *http.Request, limit int64, into any) (given object, err error) {
	err = api.ReadJSON(r, limit, func(body []byte) (err error) {
		if given, err = decodeStrictly(body, into); err != nil {
			return door.Invalidf("%v", err)
		}
		return nil
	})
	return given, err
}

// decodeStrictly refuses what encoding/json lets pass and another reader might
// take differently: unknown and repeated names, names in another case, and
// text that it would replace. What is run must be what was sent.
func decodeStrictly(body []byte, into any) (given object, err error) {
	start := bytes.TrimLeft(body, " \t\r\n")
	switch {
	case len(start) == 0:
		return nil, nil
	case start[0] != '{':
		return nil, errors.New("the body must be a JSON object")
	case !utf8.Valid(body):
		return nil, errors.New("the body is not UTF-8: send other bytes in a _base64 field")
	}
	outline, err := strictjson.Unmarshal(body, into)
	if err != nil {
		return nil, reword(err)
	}
	return outline.(object), checkFields(outline, reflect.TypeOf(into).Elem(), "")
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
	fault, ok := errors.AsType[*strictjson.Error](err)
	if !ok {
		return err
	}
	var path string
	for _, step := range fault.Path {
		if name, ok := step.(string); ok {
			path = join(path, name)
		}
	}
	switch {
	case errors.Is(err, strictjson.ErrRepeated):
		return fmt.Errorf("the field %.100q is given twice", path)
	case errors.Is(err, strictjson.ErrBadKey):
		path = "a field's name"
	}
	return fmt.Errorf("%.100s has half a surrogate pair: send bytes that are not text in a _base64 field", path)
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func kindName(t reflect.Type) string {
	name := jsonType(t)
	if strings.ContainsAny(name[:1], "aio") {
		return "an " + name
	}
	return "a " + name
}

// checkFields holds an outline against the type that its JSON was decoded into.
func checkFields(outline any, t reflect.Type, path string) error {
	if t == reflect.TypeFor[json.RawMessage]() {
		return nil
	}
	switch outline := outline.(type) {
	case json.Number:
		// To the types zero means the default, which whoever writes 0 does not expect.
		if number, _ := outline.Float64(); number == 0 && strings.HasPrefix(path, "limits.") {
			return fmt.Errorf("%s must be above zero: leave it out for the default", path)
		}
	case []any:
		if t.Elem().Kind() == reflect.Uint8 {
			return fmt.Errorf("%s must be a string, not array", path)
		}
		for _, item := range outline {
			if item == nil {
				return fmt.Errorf("%s holds null", path)
			}
			if err := checkFields(item, t.Elem(), path); err != nil {
				return err
			}
		}
	case object:
		names := slices.AppendSeq(make([]string, 0, len(outline)), maps.Keys(outline))
		slices.Sort(names) // so that one body always gets one message
		for _, name := range names {
			value, member, path := outline[name], memberType(t, name), join(path, name)
			if member == nil {
				return fmt.Errorf("unknown field %.100q", path)
			}
			if t.Kind() == reflect.Map && value == nil {
				return fmt.Errorf("%.100q is null", path)
			}
			if err := checkFields(value, member, path); err != nil {
				return err
			}
		}
	}
	return nil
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
