package client

import (
	"encoding/json"

	"github.com/sealbox-dev/sealbox/receipt"
)

// A Tool describes a function of the caller's that the code may call.
type Tool = receipt.Tool

// EventToolCall is the event whose data is a ToolCall.
const EventToolCall = "tool_call"

// A ToolCall waits for its ToolResult.
type ToolCall struct {
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"` // an object
}

// A ToolResult answers a ToolCall, with either a value or an error.
type ToolResult struct {
	ID    string          `json:"id"`
	Value json.RawMessage `json:"value,omitempty"`
	Error *string         `json:"error,omitempty"` // the message of the exception that the code gets
}
