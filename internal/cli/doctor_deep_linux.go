package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sealbox-dev/sealbox/internal/conformance"
	"github.com/sealbox-dev/sealbox/internal/home"
)

// A finding is the outcome of one conformance check.
type finding struct {
	Promise string `json:"promise"`
	Name    string `json:"name"`
	Holds   string `json:"holds"`
	Outcome string `json:"outcome"` // ok, FAILED, or unknown if the check could not tell
	Detail  string `json:"detail,omitempty"`
}

// examine runs the conformance checks in boxes of its own, made as the flags
// and the home say. It prints each outcome as it comes.
func examine(ctx context.Context, h home.Home, flags engineFlags, w io.Writer) ([]finding, error) {
	ctx, cancel := interruptible(ctx)
	defer cancel(nil)
	dir, err := os.MkdirTemp("", "sealbox-doctor-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	config, ring, err := flags.config(ctx, h)
	if err != nil {
		return nil, err
	}
	trusted, keysErr := ring.Trusted()
	local, err := conformance.StartLocal(ctx, config, trusted, dir)
	if err != nil {
		return nil, err
	}
	defer local.Close()
	secrets, err := conformance.SigningKeys(h.Keys())
	if err := errors.Join(err, keysErr); err != nil {
		return nil, err
	}

	const variable = "SEALBOX_DOCTOR_BAIT"
	value := rand.Text()
	target := conformance.Target{
		Sandboxes: local, HostPaths: []string{h.Keys()}, HostVariable: variable + "=" + value,
		Secrets: func() map[string][]byte { return secrets },
	}
	if flags.backend != "kubernetes" { // whose guests are on other hosts
		stop, err := target.Bait(dir)
		if err != nil {
			return nil, err
		}
		defer stop()
	}
	if err := os.Setenv(variable, value); err != nil {
		return nil, err
	}
	fmt.Fprintf(w, "\nhostile guests on %s:\n", flags.backend)
	return runChecks(ctx, target, w)
}

func runChecks(ctx context.Context, target conformance.Target, w io.Writer) (findings []finding, err error) {
	bad := 0
	for _, check := range conformance.Checks() {
		f := finding{check.Promise, check.Name, check.Holds, "ok", ""}
		if err := check.Run(ctx, target); ctx.Err() != nil {
			return findings, context.Cause(ctx)
		} else if err != nil {
			bad, f.Outcome, f.Detail = bad+1, "unknown", err.Error()
			if _, breached := errors.AsType[*conformance.Breach](err); breached {
				f.Outcome = "FAILED"
			}
		}
		findings = append(findings, f)
		fmt.Fprintf(w, "  %-8s  %-18s  %s\n", f.Outcome, f.Promise+" "+f.Name, f.Holds)
		if f.Detail != "" {
			fmt.Fprintf(w, "%12s%s\n", "", printable(f.Detail))
		}
	}
	if bad > 0 {
		return findings, withHint(fmt.Errorf("%d of %d checks did not pass", bad, len(findings)), "run no untrusted code here until they do")
	}
	fmt.Fprintf(w, "all %d checks passed\n", len(findings))
	return findings, nil
}
