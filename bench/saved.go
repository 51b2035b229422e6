//go:build linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/sealbox-dev/sealbox/client"
)

// makeFrame makes 100 MB of numbers.
const makeFrame = "import numpy as np, pandas as pd\ndf = pd.DataFrame(np.random.default_rng(0).random((1_250_000, 10)))\n"

// kept makes a sandbox and runs some code in it.
func (s *server) kept(state client.State, code string) (string, error) {
	made, err := s.CreateSandbox(s.ctx, client.SandboxRequest{State: state, Limits: client.Limits{MemoryMiB: 2048}})
	if err != nil {
		return "", err
	}
	run, err := s.RunIn(s.ctx, made.ID, client.Request{Code: code, InlineFiles: new(false), Limits: client.Limits{TimeoutSeconds: 600}})
	if err == nil && (run.Status != client.StatusOK || len(run.VariablesLost) > 0) {
		err = fmt.Errorf("%q gave %.1000s", code, run.JSON)
	}
	return made.ID, err
}

// variables measures calls beside a large saved frame.
func (s *server) variables() error {
	saved, err := s.kept(client.StateVariables, makeFrame+"step = 1")
	files, badFiles := s.kept(client.StateFiles, "")
	csv, badCSV := s.kept(client.StateFiles, makeFrame+"df.to_csv('df.csv', index=False)")
	if err := errors.Join(err, badFiles, badCSV); err != nil {
		return err
	}
	define, count := job{code: "x = 1 + 1\nprint(x)", stdout: "2\n"}, job{code: "print(len(df))", stdout: "1250000\n"}
	change := job{code: "df.iloc[0, 0] += 1\n" + count.code, stdout: count.stdout}
	parse := job{code: "import pandas as pd\ndf = pd.read_csv('df.csv')\n" + count.code, stdout: count.stdout}
	samples, err := alternate(
		s.call(saved, printSum).times(100), s.call(files, printSum).times(100), s.call(saved, define).times(100), s.call(files, define).times(100),
		s.call(saved, change).times(1), s.call(saved, count).times(1), s.call(csv, parse).times(1),
	)
	if err == nil {
		against("a `variables` call that prints, beside 100 MB saved", samples[0], "`files`", samples[1])
		against("one that defines a variable", samples[2], "`files`", samples[3])
		against("one that reads a 100 MB frame", samples[5], "`read_csv`", samples[6])
		against("one that changes it", samples[4], "`read_csv`", samples[6])
	}
	return errors.Join(err, s.DeleteSandbox(s.ctx, saved), s.DeleteSandbox(s.ctx, csv))
}

// loops compares what a loop measures of itself, in state variables and in plain Python.
func (s *server) loops() error {
	const loop = `import time
def work():
    total = 0
    for i in range(1_000_000): total += abs(i) * size
%s
began = time.perf_counter_ns()
work()
for j in range(500_000): last = len('a') + size
print(time.perf_counter_ns() - began)`
	saved, err := s.kept(client.StateVariables, "step = 1")
	unrelated, failed := s.kept(client.StateVariables, "step = 1")
	if err := errors.Join(err, failed); err != nil {
		return err
	}
	timed := func(run func() (string, error)) sampler {
		return func() (taken sample, err error) {
			for i := 0; err == nil && i < 5; i++ {
				var printed string
				var took time.Duration
				if printed, err = run(); err == nil {
					_, err = fmt.Sscan(printed, &took)
				}
				taken = append(taken, took)
			}
			return taken, err
		}
	}
	cell := func(sandbox, size, after string) sampler {
		return timed(func() (string, error) {
			run, err := s.RunIn(s.ctx, sandbox, client.Request{Code: fmt.Sprintf(loop, size) + after})
			if err != nil {
				return "", err
			}
			return run.Stdout, nil
		})
	}
	const forget = "\ndel time, work, size, began, j, last"
	samples, err := alternate(cell(unrelated, "size = 1", forget), cell(saved, "size = step", ""), cell(saved, "size = 1", ""), timed(func() (string, error) {
		return output(exec.CommandContext(s.ctx, s.python, "-c", fmt.Sprintf(loop, "size = 1")))
	}))
	if err == nil {
		against("a tight loop in a call that names no saved variable", samples[0], "plain Python", samples[3])
		against("one in a call that has loaded", samples[1], "plain Python", samples[3])
		against("one in a call that names a saved variable, and never loads", samples[2], "plain Python", samples[3])
	}
	return err
}

func (s *server) forks() error {
	parent, err := s.kept(client.StateMemory, `import os, pandas as pd
df = pd.DataFrame({'a': range(1000)})
for i in range(100):
    with open(f'{i}', 'wb') as file: file.write(os.urandom(10_000_000))`)
	if err != nil {
		return err
	}
	var last []client.Sandbox
	fork := func(count int) sampler {
		return task(func() (err error) {
			last, err = s.Fork(s.ctx, parent, client.ForkRequest{Count: count})
			return err
		}).times(3)
	}
	samples, err := alternate(fork(1), fork(100))
	if err != nil {
		return err
	}
	against("100 forks of a sandbox with a small frame and 1 GB of files", samples[1], "one fork", samples[0])
	err = s.call(last[99].ID, job{code: "print(df.a.sum(), os.path.getsize('99'))", stdout: "499500 10000000\n"})()
	return errors.Join(err, s.DeleteSandbox(s.ctx, parent), s.DeleteSandbox(s.ctx, last[99].ID))
}
