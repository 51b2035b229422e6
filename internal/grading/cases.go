package grading

import (
	"context"
	"runtime"
	"sync"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/receipt"
)

// resultBytes is about the most memory that a case's result takes on its way into the reply.
const resultBytes = 2 * maxMessage

// byCases runs the solution once for each case, and compares its output here.
type byCases struct {
	batch   *engine.Batch
	request *client.GradeRequest

	mu      sync.Mutex
	results []client.CaseResult
	next    int
	end     int // no case from here on counts
}

func prepareCases(ctx context.Context, e *engine.Engine, who engine.Principal, r *client.GradeRequest) (*engine.Batch, judge, error) {
	solution, longest := solutionOf(r), int64(0)
	for _, each := range r.Cases {
		if longest = max(longest, int64(len(each.Stdout))); len(each.Stdin) > len(solution.Stdin) {
			solution.Stdin = each.Stdin
		}
	}
	// A right answer may be longer than the expected one, by its spaces or its digits.
	if settings := e.Settings(); r.Limits.OutputBytes == 0 && 4*longest > settings.Defaults.OutputBytes {
		solution.Limits.OutputBytes = min(4*longest, settings.Max.OutputBytes)
	}
	batch, err := e.NewBatch(ctx, who, solution)
	if err != nil {
		return nil, nil, err
	}
	if limit := batch.Main.Limits().OutputBytes; longest > limit {
		return nil, nil, problem.Invalid("a case expects %d bytes, above the limit output_bytes of %d, so no solution could pass", longest, limit)
	}
	if err := memory.Of(ctx).Take(ctx, memory.Body, resultBytes*int64(len(r.Cases))); err != nil {
		return nil, nil, problem.Wrap(err)
	}
	for _, each := range r.Cases {
		if err := batch.Judge(ctx, batch.Main, each.Stdin); err != nil {
			return nil, nil, err
		}
	}
	return batch, &byCases{batch: batch, request: r, results: make([]client.CaseResult, len(r.Cases)), end: len(r.Cases)}, nil
}

func (c *byCases) run(ctx context.Context) ([]client.CaseResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var workers sync.WaitGroup
	// More at once than there are processors would slow each other into timeouts.
	for range min(runtime.GOMAXPROCS(0), len(c.results)) {
		workers.Go(func() {
			for i, more := c.take(); more && ctx.Err() == nil; i, more = c.take() {
				shot := engine.Shot{Program: c.batch.Main, Stdin: c.request.Cases[i].Stdin, Done: func(result *client.Result) { c.record(i, result) }}
				if err := c.batch.Shoot(ctx, shot); err != nil {
					cancel(err)
				}
			}
		})
	}
	workers.Wait()
	return c.results[:c.end], context.Cause(ctx)
}

func (c *byCases) take() (i int, more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next++
	return c.next - 1, c.next <= c.end
}

func (c *byCases) record(i int, result *client.Result) {
	verdict := c.verdict(c.request.Cases[i].Stdout, result)
	verdict.Usage = result.Usage
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.results[i] = verdict; c.request.StopOnFail && verdict.Verdict != receipt.VerdictPassed {
		c.end = min(c.end, i+1)
	}
}

// verdict goes by what was seen from outside, so to leave early with 0 is as good as to reach the end.
func (c *byCases) verdict(expected string, result *client.Result) client.CaseResult {
	if _, found := stopped(result, ""); found || result.ExitCode == nil || *result.ExitCode != 0 {
		return broken(result, "the solution")
	}
	if _, cut := result.Truncated["stdout"]; cut {
		return client.CaseResult{Verdict: receipt.VerdictWrongAnswer, Message: "the output is longer than the limit output_bytes"}
	}
	stdout, _ := result.Output()
	if difference := comparisons[c.request.Compare](expected, string(stdout)); difference != nil {
		return client.CaseResult{Verdict: receipt.VerdictWrongAnswer, Difference: difference}
	}
	return client.CaseResult{Verdict: receipt.VerdictPassed}
}
