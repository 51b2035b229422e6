package receipt

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
)

// A Tool is a function of the caller's that the code may call.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Parameters is the JSON Schema of an object. The order of its properties is that of positional arguments.
	Parameters json.RawMessage `json:"parameters,omitempty"`
	Async      bool            `json:"async,omitempty"` // Python code must await it
}

// ToolNames returns the names of some tools, in their order.
func ToolNames(tools []Tool) (names []string) {
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	return names
}

// ToolsDigest identifies a request's tools, or is "" if it has none.
func ToolsDigest(tools []Tool) string {
	if len(tools) == 0 {
		return ""
	}
	var list []any
	for _, tool := range tools {
		parameters, _ := parse(tool.Parameters) // null if there are none
		list = append(list, []any{tool.Name, tool.Description, parameters, tool.Async})
	}
	return jsonDigest(list)
}

// JSONDigest returns the JSON digest of a document.
func JSONDigest(document []byte) (string, error) {
	value, err := parse(document)
	return jsonDigest(value), err
}

// PortableJSON returns a document on one line, as every JSON library carries it unchanged, and
// its digest. It fails for one that is ambiguous or too deep, or has too large a number.
func PortableJSON(document []byte) (clean json.RawMessage, digest string, ok bool) {
	value, err := parse(document)
	if err != nil {
		return nil, "", false
	}
	before := jsonDigest(value)
	if value, ok = portableValue(value, 0); !ok {
		return nil, "", false
	}
	// Most need no change, and so keep the order of their keys.
	if digest = jsonDigest(value); digest == before {
		var compact bytes.Buffer
		err = json.Compact(&compact, document)
		return compact.Bytes(), digest, err == nil
	}
	clean, _ = portableForm(document)
	return clean, digest, true
}

// A ToolCall is one that the code made. If it was answered, it has a Value or an Error.
type ToolCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments_sha256"`       // a JSON digest
	Value     string `json:"value_sha256,omitempty"` // likewise
	Error     string `json:"error_sha256,omitempty"` // Digest of the text
}

// ListedToolCalls is the most that a receipt lists.
const ListedToolCalls = 100

// ToolCalls records those that were passed to the caller, in that order.
type ToolCalls struct {
	Count      int        `json:"count"`
	Listed     []ToolCall `json:"listed"`               // the first of them
	Unanswered []int      `json:"unanswered,omitempty"` // by place, from 0: the code ended before their answers came
	SHA256     string     `json:"sha256"`               // the JSON digest of the list of all
}

// RecordToolCalls returns the record of some calls, or nil if there are none.
func RecordToolCalls(calls []ToolCall) *ToolCalls {
	if len(calls) == 0 {
		return nil
	}
	record := &ToolCalls{Count: len(calls), Listed: slices.Clone(calls[:min(len(calls), ListedToolCalls)])}
	sum := sha256.New()
	sum.Write([]byte("["))
	for i, call := range calls {
		entry := map[string]any{"name": call.Name, "arguments_sha256": call.Arguments}
		switch {
		case call.Value != "":
			entry["value_sha256"] = call.Value
		case call.Error != "":
			entry["error_sha256"] = call.Error
		default:
			record.Unanswered = append(record.Unanswered, i)
		}
		sum.Write(appendCanonical(nil, entry))
	}
	sum.Write([]byte("]"))
	record.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return record
}

// CheckToolCalls returns a *MismatchError unless the code made just the calls
// that its caller saw, and was given no answer but the caller's.
func (r *Receipt) CheckToolCalls(seen []ToolCall) error {
	signed := r.Observed.ToolCalls
	if signed == nil && len(seen) == 0 {
		return nil
	}
	if signed == nil || signed.Count != len(seen) {
		return &MismatchError{"tool_calls", "in the receipt are not as many as were received"}
	}
	seen = slices.Clone(seen)
	for _, i := range signed.Unanswered {
		if 0 <= i && i < len(seen) {
			seen[i].Value, seen[i].Error = "", ""
		}
	}
	if own := RecordToolCalls(seen); own == nil || own.SHA256 != signed.SHA256 {
		return &MismatchError{"tool_calls", "in the receipt are not those that were received and answered"}
	}
	return nil
}
