// Package door is what the doors for other products' protocols share.
package door

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/receipt"
)

// SmallBody bounds a request that carries neither code nor files.
const SmallBody = 1 << 20

// CodeBody bounds a request that carries code as JSON, whose escapes take up to six bytes.
func CodeBody(bounds engine.Bounds) int64 { return 6*bounds.CodeBytes + 2*SmallBody }

// Invalidf makes the problem of a request that is malformed, or asks for what is not supported.
func Invalidf(format string, args ...any) error {
	return api.Problemf(client.CodeInvalidRequest, format, args...)
}

// Read decodes a request's JSON body.
func Read(r *http.Request, limit int64, into any) error {
	return api.ReadJSON(r, limit, func(body []byte) error { return Decode(body, into) })
}

// Decode reads JSON as other products' servers do: nothing at all is an empty
// object, and unknown keys are ignored.
func Decode(data []byte, into any) error {
	if data = bytes.TrimSpace(data); len(data) == 0 {
		return nil
	}
	err := json.Unmarshal(data, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return Invalidf("%s cannot be this %s", cmp.Or(wrong.Field, "the request"), strings.Fields(wrong.Value)[0])
	}
	if err != nil {
		return Invalidf("the request cannot be read as JSON: %v", err)
	}
	return nil
}

// Bytes is base64 in JSON. Either alphabet is read, with or without padding.
type Bytes []byte

// UnmarshalText decodes base64.
func (b *Bytes) UnmarshalText(text []byte) (err error) {
	encoding := base64.RawStdEncoding
	if bytes.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	*b, err = encoding.AppendDecode([]byte{}, bytes.TrimRight(text, "=\r\n"))
	return err
}

// IsSet says whether an optional setting asks for anything.
func IsSet(setting any) bool {
	switch setting := setting.(type) {
	case map[string]any:
		for _, part := range setting {
			if IsSet(part) {
				return true
			}
		}
		return false
	case []any:
		return len(setting) > 0
	}
	return setting != nil && setting != false && setting != ""
}

// Timeout returns the seconds given to a call whose protocol cannot name them:
// what its clients expect, unless the operator has chosen otherwise.
func Timeout(settings engine.Settings, expected float64) float64 {
	if chosen := settings.Defaults.TimeoutSeconds; chosen != limits.Defaults().TimeoutSeconds {
		return chosen
	}
	return min(expected, settings.Max.TimeoutSeconds)
}

// Proof is what a reply carries for `sealbox verify`.
type Proof struct {
	Receipt receipt.Envelope `json:"receipt"`
	Result  *client.Result   `json:"sealbox_result,omitempty"`
}

// ProofOf returns a result's proof.
func ProofOf(res *client.Result) Proof { return Proof{res.Receipt, res} }

// Content returns the bytes of a file from a call with Detach, unless they were past the limit.
func Content(file client.OutputFile) (content []byte, ok bool) {
	if file.Size == 0 {
		return []byte{}, true
	}
	return file.Detached, int64(len(file.Detached)) == file.Size
}

// NewCall returns a call in a sandbox, with no longer a timeout than the sandbox allows.
func NewCall(caller api.Caller, in sandbox.Info, request client.Request) engine.Call {
	if most := in.Limits.TimeoutSeconds; most > 0 {
		request.Limits.TimeoutSeconds = min(request.Limits.TimeoutSeconds, most)
	}
	return engine.Call{Principal: caller.Principal, Sandbox: in.ID, Request: request}
}
