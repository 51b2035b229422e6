package mcp

import (
	"cmp"
	"context"
	"errors"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
)

type executeInput struct {
	Code           string  `json:"code" jsonschema:"The code to run."`
	SandboxID      string  `json:"sandbox_id,omitempty" jsonschema:"The sandbox to run it in, as an earlier reply named it."`
	NewSandbox     bool    `json:"new_sandbox,omitempty" jsonschema:"Run it in a new sandbox that keeps variables and files. Pass the sandbox_id of the reply from then on."`
	Fresh          bool    `json:"fresh,omitempty" jsonschema:"Run it in a new sandbox that no earlier call has touched, and keep no variables. Use this for a check whose answer must be trusted. It overrides sandbox_id."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"Stop the code after this long. Usually 30 by default."`
	Language       string  `json:"language,omitempty" jsonschema:"python (the default), bash, or with Node.js javascript or typescript."`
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
	if !in.Fresh && in.Language != client.Bash {
		req.Tools = t.options.Functions
	}
	call, err := t.run(ctx, in, req)
	if err != nil {
		return nil, nil, err
	}
	if in.Fresh && in.SandboxID != "" {
		call.Notes = append(call.Notes, "sandbox_id was not used, as fresh=true always means a new sandbox.")
	}
	reply, structured := call.render()
	if t.sessions != nil || in.NewSandbox {
		name(reply, call.Sandbox)
	}
	return reply, structured, nil
}

// run runs a request where the tool's arguments say.
func (t *tools) run(ctx context.Context, in executeInput, req client.Request) (call Outcome, err error) {
	switch session := t.session(in.SandboxID); {
	case in.NewSandbox && (in.Fresh || in.SandboxID != ""):
		err = errors.New("new_sandbox cannot go with fresh or sandbox_id")
	case in.NewSandbox:
		return t.runInNew(ctx, req)
	case in.Fresh && t.sessions != nil:
		return cmp.Or(session, t.session("")).RunFresh(ctx, req)
	case session != nil:
		return session.Run(ctx, req)
	case in.Fresh || in.SandboxID == "":
		req.Environment = t.options.Environment
		call.Result, err = t.service.Run(ctx, "", req)
	default:
		call.Sandbox = in.SandboxID
		call.Result, err = t.service.Run(ctx, in.SandboxID, req)
	}
	return call, err
}

func (t *tools) runInNew(ctx context.Context, req client.Request) (Outcome, error) {
	if t.sessions != nil {
		return t.sessions.RunInNew(ctx, req)
	}
	made, err := t.service.CreateSandbox(ctx, client.SandboxRequest{Environment: t.options.Environment})
	if err != nil {
		return Outcome{}, err
	}
	res, err := t.service.Run(ctx, made.ID, req)
	if err != nil {
		_ = t.service.DeleteSandbox(context.WithoutCancel(ctx), made.ID) // no reply will name it
	}
	return Outcome{Result: res, Sandbox: made.ID}, err
}
