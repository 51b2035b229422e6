package grading

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/receipt"
)

const (
	// leastTestSeconds keeps a tight limit on the solution from failing its tests.
	leastTestSeconds = 10
	// A solution that has sent more bytes than this may be why its tests reached a limit.
	blamelessBytes = 1 << 20
)

// byTests runs the tests and the solution in a sandbox each.
type byTests struct {
	batch *engine.Batch
	tests *engine.Program
	names []string
}

func prepareTests(ctx context.Context, e *engine.Engine, who engine.Principal, r *client.GradeRequest) (*engine.Batch, judge, error) {
	solution := solutionOf(r)
	solution.Filename = "solution.py"
	batch, err := e.NewBatch(ctx, who, solution)
	if err != nil {
		return nil, nil, err
	}
	tests, err := batch.Add(ctx, client.Request{
		Code: r.Tests, Filename: "tests.py", Environment: r.Environment, Files: r.TestFiles, Limits: testLimits(batch.Main.Limits(), e.Settings().Server),
	})
	if err == nil {
		err = batch.Judge(ctx, batch.Main, "")
	}
	if err == nil {
		err = batch.Judge(ctx, tests, "")
	}
	return batch, &byTests{batch, tests, r.Names}, err
}

// testLimits are the solution's, but no less than the server's defaults. Their
// time is twice as long, so that in an endless exchange the solution's runs out first.
func testLimits(solution client.Limits, server limits.Server) (tests client.Limits) {
	for name := range receipt.LimitNames() {
		if solution.Get(name) > server.Defaults.Get(name) {
			tests.Set(name, solution.Get(name))
		}
	}
	tests.TimeoutSeconds = min(max(2*solution.TimeoutSeconds, leastTestSeconds), server.Max.TimeoutSeconds)
	return tests
}

func (t *byTests) run(ctx context.Context) ([]client.CaseResult, error) {
	r := newRelay()
	defer r.stop()
	timeout := t.tests.Limits().Timeout()
	// Each side's own clock ends a hang long before the other has waited so long.
	wait := 4*timeout + time.Minute
	solution := r.shot(&r.solution, wait)
	solution.Program, solution.Peer = t.batch.Main, &guest.Peer{Role: guest.RoleSolution, Names: t.names}
	tests := r.shot(&r.tests, wait)
	tests.Program, tests.Peer = t.tests, &guest.Peer{Role: guest.RoleTests, Names: t.names, Reading: timeout / 2}
	if err := t.batch.ShootPair(ctx, solution, tests); err != nil {
		return nil, err
	}
	verdict := r.verdict()
	verdict.Usage = r.solution.result.Usage
	return []client.CaseResult{verdict}, nil
}

var testsVerdicts = []receipt.Verdict{
	receipt.VerdictPassed, receipt.VerdictWrongAnswer, receipt.VerdictError, receipt.VerdictTimeout, receipt.VerdictOutOfMemory,
}

// verdict is for when both sides have ended. Only the tests can say that the solution passed.
func (r *relay) verdict() client.CaseResult {
	solution, tests := &r.solution.result, &r.tests.result
	if verdict, found := stopped(solution, "the solution"); found {
		return verdict
	}
	switch {
	case r.culprit == &r.solution && r.offence != "":
		return client.CaseResult{Verdict: receipt.VerdictError, Message: "the solution " + r.offence}
	case r.culprit == &r.solution:
		return broken(solution, "the solution")
	case r.offence != "":
		return client.CaseResult{Verdict: receipt.VerdictError, Fault: client.FaultTests, Message: "the tests " + r.offence}
	}
	if said := strings.SplitN(r.said, "\n", 3); len(said) == 3 && slices.Contains(testsVerdicts, receipt.Verdict(said[0])) {
		verdict := client.CaseResult{Verdict: receipt.Verdict(said[0]), Message: tail(said[2])}
		if said[1] == client.FaultTests {
			verdict.Fault = client.FaultTests
		}
		return verdict
	}
	verdict := broken(tests, "the tests")
	if r.solution.sent <= blamelessBytes {
		verdict.Fault = client.FaultTests
	}
	return verdict
}
