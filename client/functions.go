package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
)

// A Function is a tool with what carries it out.
type Function struct {
	Tool
	// Call is given a JSON object that the code chose, whatever Parameters says. Several may run at once.
	// The code gets its value as JSON, or its error's text. Its context ends with the execution.
	Call func(ctx context.Context, arguments json.RawMessage) (any, error)
}

// NewFunction makes a tool whose parameters are the fields of the struct In, as encoding/json names them.
// Those with omitempty or omitzero are optional, and a `description` tag is shown to the code.
func NewFunction[In, Out any](name, description string, call func(context.Context, In) (Out, error)) Function {
	tool := Tool{Name: name, Description: description, Parameters: parametersOf(reflect.TypeFor[In]())}
	return Function{tool, func(ctx context.Context, arguments json.RawMessage) (any, error) {
		var in In
		decoder := json.NewDecoder(bytes.NewReader(arguments))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil {
			return nil, fmt.Errorf("the arguments of %s: %w", name, err)
		}
		return call(ctx, in)
	}}
}

// parametersOf writes the properties itself, as a map would lose their order.
func parametersOf(in reflect.Type) json.RawMessage {
	if in.Kind() != reflect.Struct {
		return nil
	}
	var properties []string
	required := []string{}
	for _, field := range reflect.VisibleFields(in) {
		tag := field.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		if !field.IsExported() || tag == "-" || field.Anonymous && name == "" {
			continue
		}
		if name = cmp.Or(name, field.Name); !strings.Contains(options, "omit") {
			required = append(required, name)
		}
		properties = append(properties, jsonOf(name)+":"+jsonOf(struct {
			Type        string `json:"type,omitempty"`
			Description string `json:"description,omitempty"`
		}{schemaType(field.Type), field.Tag.Get("description")}))
	}
	return fmt.Appendf(nil, `{"type":"object","properties":{%s},"required":%s}`, strings.Join(properties, ","), jsonOf(required))
}

func jsonOf(plain any) string {
	encoded, _ := json.Marshal(plain) // it is made of strings
	return string(encoded)
}

// schemaType is empty where any JSON may do.
func schemaType(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		return schemaType(t.Elem())
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return "string"
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return ""
	case zero.CanInt(), zero.CanUint():
		return "integer"
	case zero.CanFloat():
		return "number"
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return "string"
	}
	return map[reflect.Kind]string{
		reflect.String: "string", reflect.Bool: "boolean", reflect.Slice: "array", reflect.Array: "array", reflect.Map: "object", reflect.Struct: "object",
	}[t.Kind()]
}

// Functions are those of one call.
type Functions []Function

// Tools returns what a Request says of them.
func (all Functions) Tools() (tools []Tool) {
	for _, f := range all {
		tools = append(tools, f.Tool)
	}
	return tools
}

// Answer carries out a call, and gives send the result. If the server refuses that, the code gets an error with the cause.
func (all Functions) Answer(ctx context.Context, call ToolCall, send func(ToolResult) error) error {
	result := ToolResult{ID: call.ID}
	var err error
	if result.Value, err = all.call(ctx, call); err != nil {
		result.Error = new(strings.ToValidUTF8(err.Error(), "\uFFFD"))
	}
	err = send(result)
	refusal, _ := errors.AsType[*Problem](err)
	if refusal != nil && (refusal.Status == http.StatusBadRequest || refusal.Status == http.StatusRequestEntityTooLarge) {
		err = send(ToolResult{ID: call.ID, Error: new("the tool's answer was refused: " + refusal.Error())})
		refusal, _ = errors.AsType[*Problem](err)
	}
	if refusal != nil && refusal.Code == CodeConflict {
		return nil // the execution has ended, or an earlier try got through
	}
	return err
}

func (all Functions) call(ctx context.Context, call ToolCall) (value json.RawMessage, err error) {
	// Hostile arguments must not end the caller's process.
	defer func() {
		if cause := recover(); cause != nil {
			value, err = nil, fmt.Errorf("the tool panicked: %v", cause)
		}
	}()
	for _, f := range all {
		if f.Name != call.Name {
			continue
		}
		out, err := f.Call(ctx, call.Arguments)
		if err != nil {
			return nil, err
		}
		if value, err = json.Marshal(out); err != nil {
			return nil, fmt.Errorf("the tool's value is not JSON: %w", err)
		}
		return value, nil
	}
	return nil, errors.New("there is no such tool")
}
