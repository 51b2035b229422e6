package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// A proof is what verify established.
type proof struct {
	Verified bool     `json:"verified"`
	Each     bool     `json:"each,omitempty"` // they were not checked as a chain
	Demands  []string `json:"demands"`
	Caution  string   `json:"caution,omitempty"` // what the demands leave open
	Receipts []*saved `json:"receipts"`
}

type disproof struct {
	Verified bool   `json:"verified"`
	Error    string `json:"error"`
	Field    string `json:"field,omitempty"`
}

func disproofOf(err error) disproof {
	d := disproof{Error: err.Error()}
	if mismatch, ok := errors.AsType[*receipt.MismatchError](err); ok {
		d.Field = mismatch.Field
	}
	return d
}

func (p *proof) print(w io.Writer) error {
	var lines []string
	for _, s := range p.Receipts {
		lines = append(lines, s.describe()...)
	}
	if first := p.Receipts[0].Receipt.Observed; p.Each {
		lines = append(lines, fmt.Sprintf("each: %d checked one by one, which says nothing of their order or of any that are missing", len(p.Receipts)))
	} else if len(p.Receipts) > 1 {
		from := "the sandbox's start"
		if first.Previous != "" {
			from = fmt.Sprintf("entry %d; the receipt before it is %s", first.Sequence, first.Previous)
		} else if first.Parent != "" {
			from = "a fork; the parent's receipt before it is " + first.Parent
		}
		lines = append(lines, fmt.Sprintf("chain: %d receipts, unbroken from %s", len(p.Receipts), from))
	}
	if len(p.Demands) > 0 {
		lines = append(lines, "demands met: "+strings.Join(p.Demands, ", "))
	} else {
		lines = append(lines, "no demands were made: --code and --nonce show that this answers your request")
	}
	if p.Caution != "" {
		lines = append(lines, "caution: "+p.Caution)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(w, printable(line)); err != nil {
			return err
		}
	}
	return nil
}

func (s *saved) describe() []string {
	r, asked, seen := s.Receipt, &s.Receipt.Requested, &s.Receipt.Observed
	lines := []string{fmt.Sprintf("%s: verified: %s", s.File, coverage[s.Checked])}
	add := func(when bool, label, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf("  %-9s", label)+fmt.Sprintf(format, args...))
		}
	}
	ran := r.Kind == receipt.KindExecution
	add(s.Stdout != "", "stdout", "%s is the signed stdout", s.Stdout)
	add(s.foreign, "caution", "the rest of the reply is NOT checked; --json prints what is")
	add(s.Checked == checkedProcess, "caution", "its command, pid, start and sizes are NOT checked; --code, --arg, --stdout and --stderr make demands")
	add(true, "receipt", "%s", r.ID)
	add(true, "key", "%s", r.KeyID)
	add(true, "records", "%s at %s", strings.TrimSpace(string(r.Kind)+" "+r.Execution), seen.Finished.Format(time.RFC3339))
	add(asked.Subject == "", "owner", "tenant %q", asked.Tenant)
	add(asked.Subject != "", "owner", "tenant %q, subject %q", asked.Tenant, asked.Subject)
	add(asked.Sandbox != "", "sandbox", "%s (%s), entry %d", asked.Sandbox, asked.State, seen.Sequence)
	add(seen.ParentSandbox != "" && seen.Parent != "", "parent", "%s, at its receipt %s", seen.ParentSandbox, seen.Parent)
	add(seen.ParentSandbox != "" && seen.Parent == "", "parent", "%s, at its start", seen.ParentSandbox)
	add(asked.Snapshot != "", "snapshot", "%s", asked.Snapshot)
	add(asked.Code != "", "code", "%s (%s)", asked.Code, asked.Language)
	add(seen.Process != "", "process", "%s", seen.Process)
	add(asked.Arguments != "", "args", "%s", asked.Arguments)
	add(asked.Verb != "", "through", "%s", asked.Verb)
	add(asked.Cwd != "", "cwd", "%q", asked.Cwd)
	add(asked.SandboxVariables != "", "env", "%s (the sandbox's own)", asked.SandboxVariables)
	add(asked.Nonce != "", "nonce", "%q", asked.Nonce)
	for _, f := range asked.Files {
		add(true, "input", "%s %q", f.SHA256, f.Path)
	}
	for _, c := range asked.Changes {
		add(true, "change", "%s", strings.TrimSpace(fmt.Sprintf("%s %q %s", c.Op, c.Path, c.To+c.SHA256)))
	}
	if p := asked.Policy; p != nil {
		add(true, "policy", "%s", strings.TrimSpace(p.Digest+": "+p.Decision+" "+p.Rule))
	}
	add(asked.Tree != "", "before", "%s (all that the sandbox kept)", asked.Tree)
	add(seen.Tree != "", "after", "%s (all that it keeps)", seen.Tree)
	for _, lost := range s.notKept {
		add(true, "not kept", "%q: %s", lost.Path, lost.Reason)
	}
	add(len(asked.Tools) > 0, "tools", "%s were offered", strings.Join(asked.Tools, ", "))
	if calls := seen.ToolCalls; calls != nil {
		add(true, "called", "them %d times, and acted on answers that its caller chose: %s", calls.Count, calls.SHA256)
	}
	add(seen.Inherited, "loaded", "the saved variables of earlier calls")
	add(seen.Restored, "restored", "the interpreter was rebuilt from saved variables before this call")
	add(seen.Saved != "", "saved", "%s (the variables that it keeps)", seen.Saved)
	for _, lost := range s.lost {
		add(true, "lost", "%q: %s (as the guest reported)", lost.Name, lost.Reason)
	}
	for _, c := range seen.Network {
		add(c.Trouble() == "", "network", "%s:%d, %d bytes sent and %d received", c.Host, c.Port, c.Sent, c.Received)
		add(c.Trouble() != "", "network", "%s", c.Trouble())
	}
	add(seen.Reason != "", "reason", "%s", seen.Reason)
	if g := seen.Grading; g != nil {
		add(true, "tests", "%s (salted; --request shows which they were)", asked.Tests)
		add(true, "verdict", "%s: %d of %d passed", g.Verdict, g.Passed, g.Total)
	}
	add(ran, "status", "%s", seen.Status)
	if r.Kind == receipt.KindProcessEnd {
		add(true, "status", "%s", strings.TrimSpace(string(seen.Status)+" "+seen.LimitHit))
		if seen.ExitCode != nil {
			add(true, "exit", "%d", *seen.ExitCode)
		}
		add(seen.Signal != 0, "signal", "%d", seen.Signal)
		add(true, "stdout", "%s", seen.Stdout)
		add(true, "stderr", "%s", seen.Stderr)
	}
	add(ran && seen.Fresh, "fresh", "yes")
	connected := receipt.Connected(seen.Network)
	add(ran && connected, "fresh", "no: it made a connection")
	add(ran && !seen.Fresh && !connected, "fresh", "no: earlier code may have shaped this result")
	add(seen.Backend != "", "walls", "%s: %s", seen.Backend, strings.Join(seen.Protections, ", "))
	return lines
}
