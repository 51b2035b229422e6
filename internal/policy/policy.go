// Package policy judges what a caller sends before any of it reaches a box,
// by CEL rules and an optional outside scanner. It is a filter, not a wall:
// docs/policy.md has the file's format and what rules cannot see.
package policy

import (
	"context"
	"fmt"
	"io"

	"cel.dev/cel-go/common/types/ref"
)

// The kinds of input.
const (
	KindExecution = "execution"
	KindUpload    = "upload" // a file put into a kept workspace, with no code
)

// Input is what a policy judges. It must be the very bytes that are delivered.
type Input struct {
	Kind     string
	Language string
	Code     string
	Filename string
	Args     []string
	Stdin    []byte
	Env      map[string]string
	Files    []File
	Allow    []string // the rules of its way out
	Secrets  []string // by name
	Tools    []string // their names

	Tenant      string
	Subject     string
	State       string // none, files, variables or memory
	Environment string
}

// File is an upload.
type File struct {
	Path   string `cel:"path"`
	Size   int64  `cel:"size"`
	SHA256 string `cel:"sha256"` // lower-case hex
	// Open is called only if a rule or the webhook needs the content.
	Open func() (io.ReadCloser, error)

	text func() ref.Val // the content, as a rule reads it
}

// Decision is a policy's answer. The zero value refuses.
type Decision struct {
	Digest  string // of the policy that decided; empty where there is none
	Allowed bool

	Rule    string // the rule that refused, or WebhookRule
	Message string // for the caller
	// Failed says that the rule could not decide, which is a refusal too.
	Failed bool
	// Cause is why it failed. It may name the operator's hosts and files, so
	// it is for the log and not for the caller.
	Cause error
}

// Reason is a refusal as one sentence for the caller.
func (d Decision) Reason() string {
	if d.Message == "" {
		return fmt.Sprintf("refused by the policy rule %q", d.Rule)
	}
	return fmt.Sprintf("refused by the policy rule %q: %s", d.Rule, d.Message)
}

// Policy is one version of a policy file. It is safe for concurrent use.
type Policy struct {
	digest  string
	rules   []rule
	webhook *webhook
}

// Digest is the lower-case hex SHA-256 of the policy's file.
func (p *Policy) Digest() string { return p.digest }

// Judge tries the rules in the file's order and then the webhook. The first
// that refuses, or that fails to answer, decides.
func (p *Policy) Judge(ctx context.Context, in Input) Decision {
	if in.Kind == "" {
		in.Kind = KindExecution
	}
	seen := newFacts(in)
	decision := p.applyRules(ctx, seen)
	if decision.Allowed && p.webhook != nil {
		decision = p.webhook.ask(ctx, seen, p.digest)
	}
	decision.Digest = p.digest
	return decision
}
