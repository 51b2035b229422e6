package engine

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/receipt"
)

// judge applies the policy to a call.
func (x *execution) judge(ctx context.Context) error {
	if x.engine.config.Policy == nil {
		return nil
	}
	return x.engine.judge(ctx, x.sandbox, x.job.ID, &x.job.Asked, x.policyInput())
}

func (x *execution) policyInput() policy.Input {
	g := &x.guest
	in := policy.Input{
		Kind: policy.KindExecution, Language: string(g.Language), Code: string(g.Code),
		Filename: g.Name, Args: g.Argv, Stdin: g.Stdin, Env: g.Variables,
		Allow: x.job.Network.Rules().Strings(), Secrets: x.job.Network.SecretNames(), Tools: x.job.Asked.Tools,
	}
	for _, file := range x.job.Inputs {
		in.Files = append(in.Files, policy.File{
			Path: file.Path, Size: file.Size, SHA256: file.SHA256,
			Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(file.Content)), nil },
		})
	}
	return in
}

func (e *Engine) judgeUpload(ctx context.Context, s *sandbox.Sandbox, asked *receipt.Requested, files []policy.File) error {
	return e.judge(ctx, s, "", asked, policy.Input{Kind: policy.KindUpload, Files: files})
}

// judge notes the policy's decision in asked. A refusal is recorded, in the sandbox's chain if there is one.
func (e *Engine) judge(ctx context.Context, s *sandbox.Sandbox, execution string, asked *receipt.Requested, in policy.Input) error {
	in.Tenant, in.Subject, in.State, in.Environment = asked.Tenant, asked.Subject, string(asked.State), asked.Environment
	decision := e.config.Policy.Judge(ctx, in)
	if decision.Allowed {
		if decision.Digest != "" {
			asked.Policy = &receipt.Policy{Digest: decision.Digest, Decision: receipt.Allow}
		}
		return nil
	}
	if decision.Failed && ctx.Err() != nil {
		return context.Cause(ctx) // the rule was cut short, and refused nothing
	}
	asked.Policy = &receipt.Policy{Digest: decision.Digest, Decision: receipt.Deny, Rule: decision.Rule}
	refusal := problem.New(http.StatusForbidden, client.CodePolicyDenied, decision.Cause, "%s", decision.Reason())
	refusal.Problem.Rule = decision.Rule

	n, record := ledger.NewEntry(receipt.KindRefusal, *asked), e.ledger.Record
	if n.Execution = execution; s != nil {
		record = s.Record
	}
	if err := record(ctx, n); err != nil {
		e.config.Log.ErrorContext(ctx, "a refusal could not be recorded", "tenant", asked.Tenant, "rule", decision.Rule, "error", err)
		return refusal
	}
	e.config.Log.InfoContext(ctx, "the policy refused", "tenant", asked.Tenant, "rule", decision.Rule, "receipt", n.ID, "cause", decision.Cause)
	return n.Attach(refusal)
}
