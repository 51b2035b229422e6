//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"strings"

	"github.com/sealbox-dev/sealbox/receipt"
)

// against prints a row that compares sealbox under a load with itself without.
func against(work string, loaded sample, usual string, plain sample) {
	row(work, loaded.String(), usual+": "+plain.String(), fmt.Sprintf("%.2fx as long", loaded.over(plain)))
}

// inTurn returns a task that does each of the tasks in turn.
func inTurn(tasks []task) task {
	next := 0
	return func() error {
		next++
		return tasks[next%len(tasks)]()
	}
}

// thousand cannot alternate, as the thousand would weigh on the machine in the ten's turn too.
func (s *server) thousand() error {
	calls, err := s.notebooks(10)
	if err != nil {
		return err
	}
	few, err := alternate(inTurn(calls).times(1000))
	if err != nil {
		return err
	}
	more, err := s.notebooks(990)
	if err != nil {
		return err
	}
	many, err := alternate(inTurn(calls).times(1000), inTurn(append(more, calls...)).times(1000))
	if err == nil {
		against("calls to 10 of 1,000 live `memory` sandboxes", many[0], "10 live", few[0])
		against("calls to each of the 1,000 in turn", many[1], "10 live", few[0])
	}
	return err
}

// notebooks makes n memory sandboxes, and returns for each a call that reads its own variable.
func (s *server) notebooks(n int) ([]task, error) {
	calls := make([]task, n)
	for i := range calls {
		mine := rand.Text()
		sandbox, err := s.notebook(job{fmt.Sprintf("mine = %q", mine), ""})
		if err != nil {
			return nil, err
		}
		calls[i] = s.call(sandbox, job{"print(mine)", mine + "\n"})
	}
	return calls, nil
}

func (s *server) untouched() error {
	full, err := s.notebook(printSum)
	if err != nil {
		return err
	}
	empty, err := s.notebook(printSum)
	if err != nil {
		return err
	}
	for i := range 10 {
		if _, err := s.PutFile(s.ctx, full, fmt.Sprint("data", i), io.LimitReader(rand.Reader, 50e6)); err != nil {
			return err
		}
	}
	samples, err := alternate(s.call(full, printSum).times(500), s.call(empty, printSum).times(500))
	if err == nil {
		against("a call beside 500 MB of untouched files", samples[0], "no files", samples[1])
	}
	return err
}

// A load is a job that comes in sizes.
type load struct {
	format string
	usual  int
	job    func(size int) job
}

var loads = []load{
	{"%d kB of output", 800, func(kB int) job {
		line := strings.Repeat("x", 999)
		return job{fmt.Sprintf("for _ in range(%d): print('x' * 999)", kB), strings.Repeat(line+"\n", kB)}
	}},
	{"an output file of %d MB", 5, func(mB int) job {
		return job{fmt.Sprintf("print(open('out', 'wb').write(b'0123456789' * %d))", mB*1e5), fmt.Sprintln(mB * 1e6)}
	}},
	{"%d output files", 500, func(n int) job {
		return job{fmt.Sprintf("for i in range(%d): open(f'f{i}', 'w').write(str(i))\nprint(i + 1)", n), fmt.Sprintln(n)}
	}},
}

// growth gives each load a server of its own, and reads how far that raised its peak memory.
func (b *bench) growth() error {
	for _, l := range loads {
		var taken [2]sample
		var memory [2]float64
		for i, size := range []int{l.usual, 10 * l.usual} {
			err := b.settled(func(s *server) error {
				before, err := megabytes("status", "VmRSS:", s.process.Process.Pid)
				if err != nil {
					return err
				}
				if taken[i], err = s.call("", l.job(size)).times(9)(); err != nil {
					return err
				}
				memory[i], err = megabytes("status", "VmHWM:", s.process.Process.Pid)
				memory[i] -= before
				return err
			})
			if err != nil {
				return err
			}
		}
		row(fmt.Sprintf(l.format, 10*l.usual),
			fmt.Sprintf("%s, +%.0f MB", taken[1], memory[1]),
			fmt.Sprintf("a tenth: %s, +%.0f MB", taken[0], memory[0]),
			fmt.Sprintf("%.1fx the time, %.1fx the memory", taken[1].over(taken[0]), memory[1]/memory[0]))
	}
	return nil
}

// fillLedger makes n receipts, and returns a task that makes one more and reads the oldest.
func (s *server) fillLedger(n int) (task, error) {
	sandbox, err := s.notebook(printSum)
	if err != nil {
		return nil, err
	}
	oldest, _, err := receipt.OpenResult(s.answers[0].body, s.keys)
	if err != nil {
		return nil, err
	}
	call := s.call(sandbox, printSum)
	_, err = call.times(n)()
	return func() error {
		if err := call(); err != nil {
			return err
		}
		_, err := s.ExecutionReceipt(s.ctx, oldest.ID)
		return err
	}, err
}

func (b *bench) ledger() error {
	return b.settled(func(small *server) error {
		return b.settled(func(large *server) error {
			few, err := small.fillLedger(5_000)
			if err != nil {
				return err
			}
			many, err := large.fillLedger(50_000)
			if err != nil {
				return err
			}
			samples, err := alternate(many.times(300), few.times(300))
			if err != nil {
				return err
			}
			var memory [2]float64
			for i, s := range []*server{large, small} {
				if memory[i], err = megabytes("status", "VmHWM:", s.process.Process.Pid); err != nil {
					return err
				}
			}
			row("a call and a look-up among 50,000 receipts",
				fmt.Sprintf("%s, %.0f MB", samples[0], memory[0]),
				fmt.Sprintf("5,000: %s, %.0f MB", samples[1], memory[1]),
				fmt.Sprintf("%.1fx the time, %.1fx the memory", samples[0].over(samples[1]), memory[0]/memory[1]))
			return nil
		})
	})
}
