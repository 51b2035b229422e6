//go:build linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"sync"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

// cases runs as many at once on both sides.
func (s *server) cases() error {
	const count = 100
	request := client.GradeRequest{Code: "print(int(input()) * 2)"}
	for n := range count {
		request.Cases = append(request.Cases, client.Case{Stdin: fmt.Sprintln(n), Stdout: fmt.Sprintln(2 * n)})
	}
	ours := task(func() error {
		got, err := s.Grade(s.ctx, request)
		if err == nil && got.Verdict != receipt.VerdictPassed {
			err = fmt.Errorf("only %d cases passed", got.Passed)
		}
		return err
	})
	theirs := task(func() error {
		var group sync.WaitGroup
		failures := make([]error, runtime.GOMAXPROCS(0))
		for worker := range failures {
			group.Go(func() {
				for n := worker; n < count && failures[worker] == nil; n += len(failures) {
					failures[worker] = expect(request.Cases[n].Stdout, func() *exec.Cmd {
						cmd := s.inBubblewrap(s.python, "-c", request.Code)
						cmd.Stdin = strings.NewReader(request.Cases[n].Stdin)
						return cmd
					})()
				}
			})
		}
		group.Wait()
		return errors.Join(failures...)
	})
	return versus(fmt.Sprintf("%d cases on stdin", count), ours.times(1), "bubblewrap for each", theirs.times(1))
}

const (
	humanEvalRow = "grade HumanEval's reference solutions"
	// referenceSamples prints a sample with each problem's own solution.
	referenceSamples = `import gzip, json, sys
for task in map(json.loads, gzip.open(sys.argv[1])):
    print(json.dumps({"task_id": task["task_id"], "completion": task["canonical_solution"]}))`
	// harness is what human-eval's own command does, without its file of results.
	harness = `import json, os, sys
from concurrent.futures import ThreadPoolExecutor
from human_eval.data import read_problems
from human_eval.execution import check_correctness
problems = read_problems(sys.argv[1])
with ThreadPoolExecutor(os.cpu_count()) as pool:
    results = pool.map(lambda s: check_correctness(problems[s["task_id"]], s["completion"], 30), map(json.loads, sys.stdin))
    print(sum(result["passed"] for result in results))`
)

// humanEval times a whole command on each side.
func (s *server) humanEval() error {
	if s.tasks == "" {
		row(humanEvalRow, "not measured: it needs --humaneval", "", "")
		return nil
	}
	samples, err := output(exec.CommandContext(s.ctx, s.python, "-c", referenceSamples, s.tasks))
	if err != nil {
		return err
	}
	ours := task(func() error {
		cmd := s.sealbox(s.home, "grade", "-", "--problems", s.tasks, "--server", s.url)
		cmd.Env, cmd.Stdin = append(cmd.Env, "SEALBOX_TOKEN="+s.token), strings.NewReader(samples)
		graded, err := output(cmd)
		if passed := strings.Count(graded, `"verdict":"passed","passed":1`); err == nil && passed != strings.Count(samples, "\n") {
			err = fmt.Errorf("only %d solutions passed", passed)
		}
		return err
	})
	theirs := expect(fmt.Sprintln(strings.Count(samples, "\n")), func() *exec.Cmd {
		cmd := exec.CommandContext(s.ctx, s.python, "-c", harness, s.tasks)
		cmd.Stdin = strings.NewReader(samples)
		return cmd
	})
	return versus(humanEvalRow, ours.times(1), "human-eval, with no sandbox", theirs.times(1))
}
