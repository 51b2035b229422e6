package receipt

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

const (
	differs  = "does not match the receipt"
	missing  = "is missing"
	unsigned = "is not covered by the receipt"
)

// An object is a parsed JSON object under examination. Each member is taken
// once, and end objects to any that is left. The first error sticks.
type object struct {
	path    string
	members map[string]any
	err     *error
}

func objectAt(path string, value any, err *error) object {
	members, ok := value.(map[string]any)
	if !ok && *err == nil {
		*err = &MismatchError{path, "is not a JSON object"}
	}
	return object{path, members, err}
}

func (o object) fail(key, reason string) {
	if *o.err == nil {
		*o.err = &MismatchError{member(o.path, key), reason}
	}
}

func (o object) require(ok bool, key string) {
	if !ok {
		o.fail(key, differs)
	}
}

func (o object) take(key string) any {
	value, ok := o.members[key]
	if !ok {
		o.fail(key, missing)
	}
	delete(o.members, key)
	return value
}

func (o object) object(key string) object {
	return objectAt(member(o.path, key), o.take(key), o.err)
}

func (o object) text(key string) string {
	text, ok := o.take(key).(string)
	if !ok {
		o.fail(key, "is not a string")
	}
	return text
}

func (o object) bytes(key string) []byte {
	data, ok := decodeBase64(o.text(key))
	if !ok {
		o.fail(key, "is not base64")
	}
	return data
}

func (o object) list(key string) []any {
	items, ok := o.take(key).([]any)
	if !ok {
		o.fail(key, "is not a list")
	}
	return items
}

// equal takes a member that must be the JSON of want.
func (o object) equal(key string, want any) {
	encoded, _ := json.Marshal(want) // it came from a receipt's JSON
	expected, _ := parse(encoded)
	o.compare(key, expected)
}

func (o object) compare(key string, expected any) {
	members, nested := expected.(map[string]any)
	if !nested {
		o.require(bytes.Equal(appendCanonical(nil, o.take(key)), appendCanonical(nil, expected)), key)
		return
	}
	inner := o.object(key)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		inner.compare(name, members[name])
	}
	inner.end()
}

// equalIf is equal for a member that is there only on a condition.
func (o object) equalIf(present bool, key string, want any) {
	if present {
		o.equal(key, want)
	}
}

func (o object) end() {
	if len(o.members) > 0 {
		o.fail(slices.Min(slices.Collect(maps.Keys(o.members))), unsigned)
	}
}
