package native

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/receipt"
)

type object = map[string]any

// A field is a member of a struct as JSON has it.
type field struct {
	name     string
	typ      reflect.Type
	optional bool
}

func fieldsOf(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		if f.Type.Kind() == reflect.Pointer {
			f.Type = f.Type.Elem()
		}
		fields = append(fields, field{name, f.Type, strings.Contains(options, "omit")})
	}
	return fields
}

func jsonType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "string"
	case reflect.Bool:
		return "boolean"
	case reflect.Float64:
		return "number"
	case reflect.Map, reflect.Struct:
		return "object"
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return "string"
		}
		return "array"
	}
	return "integer"
}

// schemas are the JSON Schemas of the wire types, by name.
type schemas object

// of describes a type, and adds each struct that it meets to s. A request's
// objects are closed; a reply's may gain fields.
func (s schemas) of(t reflect.Type, request bool) object {
	schema := object{"type": jsonType(t)}
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
		return object{}
	case t == reflect.TypeFor[time.Time]():
		return object{"type": "string", "format": "date-time"}
	case t == reflect.TypeFor[[]byte]():
		schema["contentEncoding"] = "base64"
	case t == reflect.TypeFor[client.State]():
		schema["enum"] = []client.State{client.StateFiles, client.StateVariables, client.StateMemory}
	case t == reflect.TypeFor[client.Status]():
		schema["enum"] = []client.Status{
			client.StatusOK, client.StatusError, client.StatusExited, client.StatusTimeout,
			client.StatusOutOfMemory, client.StatusKilled, client.StatusCancelled,
		}
	case t == reflect.TypeFor[receipt.Verdict]():
		schema["enum"] = []receipt.Verdict{
			receipt.VerdictPassed, receipt.VerdictFailed, receipt.VerdictWrongAnswer, receipt.VerdictError, receipt.VerdictTimeout, receipt.VerdictOutOfMemory,
		}
	case t.Kind() == reflect.Slice:
		schema["items"] = s.of(t.Elem(), request)
	case t.Kind() == reflect.Map:
		schema["additionalProperties"] = s.of(t.Elem(), request)
	case t.Kind() == reflect.Struct:
		if s[t.Name()] == nil || request {
			s[t.Name()] = s.ofStruct(t, request)
		}
		return object{"$ref": "#/components/schemas/" + t.Name()}
	}
	return schema
}

func (s schemas) ofStruct(t reflect.Type, request bool) object {
	properties, required := object{}, []string{}
	for _, f := range fieldsOf(t) {
		properties[f.name] = s.of(f.typ, request)
		if !f.optional {
			required = append(required, f.name)
		}
	}
	schema := object{"type": "object", "properties": properties, "required": required}
	if request {
		schema["additionalProperties"] = false
	}
	switch t {
	case reflect.TypeFor[client.Request]():
		delete(schema, "required")
		schema["anyOf"] = []object{{"required": []string{"code"}}, {"required": []string{"code_base64"}}}
		properties["language"] = object{"type": "string", "enum": []string{client.Python, client.Bash, client.JavaScript, client.TypeScript}}
	case reflect.TypeFor[client.Process]():
		properties["status"] = object{"type": "string", "enum": []client.Status{
			client.StatusRunning, client.StatusExited, client.StatusTimeout, client.StatusOutOfMemory, client.StatusKilled,
		}}
	case reflect.TypeFor[client.Problem]():
		properties["code"] = object{"type": "string", "enum": slices.Sorted(maps.Keys(api.Statuses()))}
	}
	return schema
}
