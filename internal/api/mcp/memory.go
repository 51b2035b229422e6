package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/internal/memory"
)

// The SDK holds each message whole, and copies it at each of its layers.
const (
	requestCopies = 6
	replyCopies   = 3
)

// sizeInSDK returns about how much memory the SDK takes for a body.
func sizeInSDK(body []byte) int64 {
	values, _ := memory.OfJSON(body)
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		values *= 8 // each message of a batch gets a goroutine at once
	}
	return requestCopies * (memory.OfText(body) + values)
}

// withoutContent takes a large file out of a call of write_file, so that the SDK does not copy it.
func withoutContent(body []byte) (rest []byte, content string) {
	const large = 1 << 20
	var call struct {
		Params struct {
			Name      string
			Arguments struct {
				Text   json.RawMessage `json:"content"`
				Base64 json.RawMessage `json:"content_base64"`
			}
		}
	}
	if len(body) < large || json.Unmarshal(body, &call) != nil || call.Params.Name != "write_file" {
		return body, ""
	}
	for _, quoted := range []json.RawMessage{call.Params.Arguments.Text, call.Params.Arguments.Base64} {
		// What is over half of the body cannot also be another argument.
		if len(quoted) > len(body)/2 && json.Unmarshal(quoted, &content) == nil {
			before, after, _ := bytes.Cut(body, quoted)
			return slices.Concat(before, []byte(`""`), after), content
		}
	}
	return body, ""
}

func chargingReplies(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, req)
		if err != nil {
			return result, err
		}
		encoded, _ := json.Marshal(result) // the SDK reports what cannot be encoded
		ctx = requestOf(ctx).ctx
		if err := memory.Of(ctx).Take(ctx, memory.Result, replyCopies*int64(len(encoded))); err != nil {
			// The error itself says to try again, which would run the code twice.
			return nil, errors.New("the request was carried out, but the server is short of memory for its reply, which was dropped")
		}
		return result, nil
	}
}
