package mcp

import (
	"context"
	"errors"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
)

type executeInput struct {
	Code           string  `json:"code" jsonschema:"The code to run."`
	SandboxID      string  `json:"sandbox_id,omitempty" jsonschema:"A sandbox from create_sandbox to run it in."`
	Fresh          bool    `json:"fresh,omitempty" jsonschema:"Run it in a new sandbox that no earlier call has touched, and keep no variables. Use this for a check whose answer must be trusted. It overrides sandbox_id."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"Stop the code after this long. Usually 30 by default."`
	Language       string  `json:"language,omitempty" jsonschema:"python (the default) or bash."`
	Nonce          string  `json:"nonce,omitempty" jsonschema:"Text to bind into the call's signed receipt. Leave it out unless you were given one."`
}

func (t *tools) execute(ctx context.Context, in executeInput) (*sdk.CallToolResult, *executeOutput, error) {
	if in.TimeoutSeconds < 0 {
		return nil, nil, errors.New("timeout_seconds must be more than 0")
	}
	req := client.Request{
		Code:        in.Code,
		Language:    in.Language,
		Nonce:       in.Nonce,
		InlineFiles: new(false),
		Limits:      client.Limits{TimeoutSeconds: in.TimeoutSeconds},
	}
	var call Outcome
	var err error
	switch {
	case t.session != nil && in.Fresh:
		call, err = t.session.RunFresh(ctx, req)
	case in.Fresh || t.session == nil && in.SandboxID == "":
		req.Environment = t.options.Environment
		call.Result, err = t.service.Run(ctx, "", req)
	case t.inSession(in.SandboxID):
		call, err = t.session.Run(ctx, req)
	default:
		call.Sandbox = in.SandboxID
		call.Result, err = t.service.Run(ctx, in.SandboxID, req)
	}
	if err != nil {
		return nil, nil, err
	}
	if in.Fresh && in.SandboxID != "" {
		call.Notes = append(call.Notes, "sandbox_id was not used, as fresh=true always means a new sandbox.")
	}
	reply, structured := call.render()
	return reply, structured, nil
}
