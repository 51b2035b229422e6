package mcp

import (
	"context"
	"encoding/json"
	"maps"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// droppingNulls takes a null argument for one that was left out. Models that
// must name every argument write that for the ones they do not want.
func droppingNulls(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
		if call, ok := req.(*sdk.CallToolRequest); ok && call.Params != nil {
			call.Params.Arguments = withoutNulls(call.Params.Arguments)
		}
		return next(ctx, method, req)
	}
}

func withoutNulls(object json.RawMessage) json.RawMessage {
	var members map[string]json.RawMessage
	if json.Unmarshal(object, &members) != nil {
		return object // the tool's schema refuses it
	}
	given := len(members)
	maps.DeleteFunc(members, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	if len(members) < given {
		object, _ = json.Marshal(members) // what was decoded can be encoded
	}
	return object
}
