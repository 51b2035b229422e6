// Package grading makes verdicts from one-shots. Tests and expected answers never
// enter a solution's sandbox, and nothing that a solution says of itself counts.
package grading

import (
	"context"
	"crypto/rand"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/receipt"
)

const (
	maxCases   = 10_000
	maxNames   = 1000
	maxMessage = 2000 // bytes
)

// A judge is a grading that has passed its checks and the policy.
type judge interface {
	run(context.Context) ([]client.CaseResult, error)
}

// Grade judges a solution. An error is sealbox's own failure or refusal, and says nothing of the solution.
func Grade(ctx context.Context, e *engine.Engine, who engine.Principal, r *client.GradeRequest) (*client.Grading, error) {
	if err := check(r); err != nil {
		return nil, err
	}
	prepare := prepareCases
	if r.Tests != "" {
		prepare = prepareTests
	}
	batch, judge, err := prepare(ctx, e, who, r)
	if err != nil {
		return nil, err
	}
	g := &client.Grading{ID: batch.ID(), Verdict: receipt.VerdictFailed, Total: max(len(r.Cases), 1), Salt: rand.Text()}
	envelope, err := batch.Run(ctx, func(ctx context.Context) (err error) {
		g.Cases, err = judge.run(ctx)
		return err
	}, func(signed *receipt.Receipt) {
		for _, each := range g.Cases {
			if each.Verdict == receipt.VerdictPassed {
				g.Passed++
			}
		}
		if g.Passed == g.Total {
			g.Verdict = receipt.VerdictPassed
		}
		signed.Requested.Tests = r.Checks().Digest(g.Salt)
		signed.RecordGrading(g)
	})
	if err != nil {
		return nil, err
	}
	g.Receipt = envelope
	return g, nil
}

var identifier = regexp.MustCompile(`^[\pL_][\pL\pN\pM_]*$`)

func check(r *client.GradeRequest) error {
	hasTests := r.Tests != ""
	switch {
	case hasTests == (len(r.Cases) > 0):
		return problem.Invalid("give either tests or cases")
	case len(r.Cases) > maxCases:
		return problem.TooLarge(nil, "there are %d cases, above the limit of %d", len(r.Cases), maxCases)
	case comparisons[r.Compare] == nil:
		return problem.Invalid("compare must be tokens, exact or numbers")
	case !hasTests && len(r.Names)+len(r.TestFiles) > 0:
		return problem.Invalid("names and test_files go with tests, not with cases")
	case hasTests && r.Language != "" && r.Language != client.Python:
		return problem.Invalid("tests need a solution in Python: judge other languages by cases")
	case hasTests && (len(r.Names) == 0 || len(r.Names) > maxNames):
		return problem.Invalid("tests need names: from 1 to %d of the solution's functions, classes or variables, which are all that they see", maxNames)
	}
	for i, name := range r.Names {
		if utf8.RuneCountInString(name) > 200 || !identifier.MatchString(name) || strings.HasPrefix(name, "__") || slices.Contains(r.Names[:i], name) {
			return problem.Invalid("names[%d] %.80q must be a Python name, given once, that does not begin with __", i, name)
		}
	}
	return nil
}

// solutionOf returns all of a request that may enter the solution's sandbox.
func solutionOf(r *client.GradeRequest) client.Request {
	return client.Request{Code: r.Code, Language: r.Language, Environment: r.Environment, Files: r.Files, Limits: r.Limits, Nonce: r.Nonce}
}

// stopped returns the verdict on a one-shot that reached a limit, if it did.
func stopped(result *client.Result, who string) (_ client.CaseResult, found bool) {
	verdict, found := map[client.Status]receipt.Verdict{
		client.StatusTimeout: receipt.VerdictTimeout, client.StatusOutOfMemory: receipt.VerdictOutOfMemory,
	}[result.Status]
	return client.CaseResult{Verdict: verdict, Message: who + " reached the limit " + result.LimitHit}, found
}

// broken returns the verdict on a one-shot that ended when or as it should not have.
func broken(result *client.Result, who string) client.CaseResult {
	if verdict, found := stopped(result, who); found {
		return verdict
	}
	verdict := client.CaseResult{Verdict: receipt.VerdictError, Message: tail(result.Stderr) + who + " " + ending(result)}
	// A large allocation fails at once, before the memory can be seen in use.
	if last := strings.TrimSpace(tail(result.Stderr)); strings.HasSuffix(last, "\nMemoryError") {
		verdict.Verdict = receipt.VerdictOutOfMemory
	}
	return verdict
}

func ending(result *client.Result) string {
	if result.ExitCode == nil {
		return "was killed"
	}
	return "exited with " + strconv.Itoa(*result.ExitCode)
}

// tail returns a copy of a text's end.
func tail(text string) string { return receipt.Text([]byte(text[max(len(text)-maxMessage, 0):])) }
