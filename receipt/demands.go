package receipt

import (
	"cmp"
	"errors"
	"fmt"
)

// Demands tie a receipt to the request that the verifier has in mind. A valid
// signature alone shows only that the server ran something for someone.
// An empty or nil field demands nothing.
type Demands struct {
	Code      string // digests, as in Requested
	Stdin     string
	Variables string
	Arguments *string
	Verb      *string
	Cwd       *string
	Tools     *string // a ToolsDigest
	Tests     string  // a Checks.Digest

	Stdout, Stderr string // digests, as in Observed

	SandboxVariables *string // a digest, or "" for a sandbox with no env

	Files     []File // each must be among the input files, with this path and digest
	OnlyFiles bool   // and there must be no others

	Language    string
	Environment string
	Limits      Limits  // none in force may be looser
	Nonce       *string // a pointer to "" demands that there is none
	Subject     *string
	Sandbox     *string
	Network     *Network // no other rule or secret may have been in force
	Fresh       bool
	// SelfContained demands a new process that was given no saved variables. Its sandbox's files were still inputs.
	SelfContained bool
}

// Check returns a *MismatchError for the first demand that r does not meet.
func (r *Receipt) Check(d Demands) error {
	asked := &r.Requested
	for _, c := range []struct {
		field string
		want  *string
		got   string
	}{
		{"nonce", d.Nonce, asked.Nonce},
		{"code", given(d.Code), asked.Code},
		{"stdin", given(d.Stdin), asked.Stdin},
		{"stdout", given(d.Stdout), r.Observed.Stdout},
		{"stderr", given(d.Stderr), r.Observed.Stderr},
		{"env", given(d.Variables), asked.Variables},
		{"sandbox_env", d.SandboxVariables, asked.SandboxVariables},
		{"args", d.Arguments, asked.Arguments},
		{"cwd", d.Cwd, asked.Cwd},
		{"tools", d.Tools, asked.ToolsSHA256},
		{"tests", given(d.Tests), asked.Tests},
		{"verb", d.Verb, asked.Verb},
		{"language", given(d.Language), asked.Language},
		{"environment", given(d.Environment), asked.Environment},
		{"subject", d.Subject, asked.Subject},
		{"sandbox", d.Sandbox, asked.Sandbox},
	} {
		if c.want != nil && *c.want != c.got {
			return &MismatchError{c.field, fmt.Sprintf("is not the one demanded: the receipt has %q, not %q", c.got, *c.want)}
		}
	}
	if err := d.checkFiles(asked.Files); err != nil {
		return err
	}
	if d.Network != nil {
		if err := checkNetwork(asked.Network, *d.Network); err != nil {
			return err
		}
	}
	for name := range LimitNames() {
		if got, want := asked.Limits.Get(name), d.Limits.Get(name); want > 0 && (got == 0 || got > want) { // zero is no limit
			return &MismatchError{"limits", "in force were looser than those demanded"}
		}
	}
	if d.Fresh && (r.Kind != KindExecution && r.Kind != KindGrading || !r.Observed.Fresh) {
		return &MismatchError{"fresh", "was demanded, but the call is not fresh: " + r.whyNotFresh()}
	}
	if why := r.whyNotSelfContained(); d.SelfContained && why != "" {
		return &MismatchError{"self_contained", "was demanded, but " + why}
	}
	return nil
}

func given(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func (r *Receipt) whyNotFresh() string {
	switch {
	case r.Kind != KindExecution:
		return fmt.Sprintf("the receipt records a %s", r.Kind)
	case Connected(r.Observed.Network):
		return "it made a connection"
	case r.Observed.ToolCalls != nil:
		return "it called its caller's tools, whose answers earlier code may have shaped"
	case r.Observed.Previous != "":
		return "earlier code may have shaped it (the receipt before is " + r.Observed.Previous + ")"
	}
	return "earlier code may have shaped it"
}

func (r *Receipt) whyNotSelfContained() string {
	switch state := r.Requested.State; {
	case r.Kind != KindExecution:
		return fmt.Sprintf("the receipt records a %s", r.Kind)
	case state != StateNone && state != StateFiles && state != StateVariables:
		return fmt.Sprintf("the call ran in a process that earlier calls have used: its state is %q", state)
	case r.Observed.Inherited:
		return "the call loaded the variables of earlier calls"
	}
	return ""
}

func (d Demands) checkFiles(inputs []File) error {
	digests := make(map[string]string, len(inputs))
	for _, f := range inputs {
		digests[f.Path] = f.SHA256
	}
	demanded := make(map[string]bool, len(d.Files))
	for _, f := range d.Files {
		demanded[f.Path] = true
		if digest, ok := digests[f.Path]; !ok {
			return &MismatchError{"files", fmt.Sprintf("of the request do not include %q", f.Path)}
		} else if digest != f.SHA256 {
			return &MismatchError{"files", fmt.Sprintf("of the request include %q, but with other content", f.Path)}
		}
	}
	for _, f := range inputs {
		if d.OnlyFiles && !demanded[f.Path] {
			return &MismatchError{"files", fmt.Sprintf("of the request include %q, which was not sent", f.Path)}
		}
	}
	return nil
}

// CheckChain checks that opened receipts, oldest first, are an unbroken stretch
// of one sandbox's history. It is the whole history up to the last of them if
// the first has neither a Previous nor a Parent. A fork's history goes on from
// its parent's, up to the receipt that its first entry names.
func CheckChain(chain []*Receipt) error {
	if len(chain) == 0 {
		return errors.New("a chain needs a receipt")
	}
	for i := 1; i < len(chain); i++ {
		if reason := breakBetween(chain[i-1], chain[i]); reason != "" {
			return &MismatchError{"chain", fmt.Sprintf("breaks between receipts %d and %d: %s", i, i+1, reason)}
		}
	}
	return nil
}

func breakBetween(before, after *Receipt) string {
	a, b := &before.Requested, &after.Requested
	switch {
	case a.Sandbox == "" || b.Sandbox == "":
		return "a one-shot belongs to no chain"
	case after.Kind == KindForked && after.Observed.Parent == before.ID:
	case after.Kind == KindForked && after.Observed.ParentSandbox == a.Sandbox:
		return "the fork was not made at that receipt, but at " + cmp.Or(after.Observed.Parent, "its parent's start")
	case a.Sandbox != b.Sandbox || a.Tenant != b.Tenant || a.Subject != b.Subject:
		return "they are of different sandboxes"
	case after.Observed.Sequence <= before.Observed.Sequence:
		return "they are repeated or out of order"
	case after.Observed.Previous != before.ID:
		return "the previous receipt, " + after.Observed.Previous + ", is missing"
	}
	return ""
}
