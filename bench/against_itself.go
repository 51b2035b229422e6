//go:build linux

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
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

// thousand makes and ends 990 sandboxes in each round, as they would weigh on the machine in the ten's turn too.
func (s *server) thousand() error {
	_, ten, err := s.notebooks(10)
	if err != nil {
		return err
	}
	var others []string
	var all []task
	samples, err := alternate(
		func() (sample, error) {
			for _, id := range others {
				if err := s.DeleteSandbox(s.ctx, id); err != nil {
					return nil, err
				}
			}
			s.rest()
			return inTurn(ten).times(2000)()
		},
		func() (_ sample, err error) {
			if others, all, err = s.notebooks(990); err != nil {
				return nil, err
			}
			s.rest()
			return inTurn(ten).times(2000)()
		},
		func() (sample, error) { return inTurn(append(all, ten...)).times(2000)() },
	)
	if err == nil {
		against("calls to 10 of 1,000 live `memory` sandboxes", samples[1], "10 live", samples[0])
		against("calls to each of the 1,000 in turn", samples[2], "10 live", samples[0])
	}
	return err
}

// notebooks makes n memory sandboxes, and returns for each a call that reads its own variable.
func (s *server) notebooks(n int) (ids []string, calls []task, err error) {
	for range n {
		mine := rand.Text()
		id, err := s.notebook(job{code: fmt.Sprintf("mine = %q", mine)})
		if err != nil {
			return nil, nil, err
		}
		ids, calls = append(ids, id), append(calls, s.call(id, job{code: "print(mine)", stdout: mine + "\n"}))
	}
	return ids, calls, nil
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

// entries measures a call that writes one file through a temporary name, as editors and git do.
func (s *server) entries() error {
	const fill = `import os
for i in range(99_000):
    if i % 99 == 0: os.makedirs(f'{i // 99}')
    with open(f'{i // 99}/{i}', 'w') as file: file.write('x')`
	edit := job{code: "import os\nwith open('new', 'wb') as file: file.write(os.urandom(8))\nos.rename('new', 'out')", written: 8}
	for _, state := range []client.State{client.StateFiles, client.StateMemory} {
		var ids [2]string
		for i := range ids {
			made, err := s.CreateSandbox(s.ctx, client.SandboxRequest{State: state})
			if err != nil {
				return err
			}
			ids[i] = made.ID
		}
		filled, err := s.RunIn(s.ctx, ids[0], client.Request{Code: fill, InlineFiles: new(false), Limits: client.Limits{TimeoutSeconds: 600}})
		if err != nil || len(filled.Files) != 99_000 {
			return errors.Join(errors.New("the files were not made"), err)
		}
		for _, work := range []struct {
			name string
			job
		}{{"prints", printSum}, {"replaces a file", edit}} {
			samples, err := alternate(s.call(ids[0], work.job).times(100), s.call(ids[1], work.job).times(100))
			if err != nil {
				return err
			}
			against(fmt.Sprintf("a `%s` call that %s, beside 100,000 untouched entries", state, work.name), samples[0], "none", samples[1])
		}
		if err := errors.Join(s.DeleteSandbox(s.ctx, ids[0]), s.DeleteSandbox(s.ctx, ids[1])); err != nil {
			return err
		}
	}
	return nil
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
		return job{code: fmt.Sprintf("for _ in range(%d): print('x' * 999)", kB), stdout: strings.Repeat(line+"\n", kB)}
	}},
	{"an output file of %d MB", 5, func(mB int) job {
		const code = "with open('out', 'wb') as file:\n for _ in range(%d): file.write(b'0123456789' * 10_000)"
		return job{code: fmt.Sprintf(code, 10*mB), written: mB * 1e6}
	}},
	{"%d output files", 500, func(n int) job {
		return job{code: fmt.Sprintf("for i in range(%d): open(f'f{i}', 'w').write(f'{i:10}')", n), written: 10 * n}
	}},
}

func (b *bench) growth() error {
	for _, l := range loads {
		err := b.tenfold(fmt.Sprintf(l.format, 10*l.usual), "a tenth", 3, func(s *server, times int) (task, error) {
			return s.call("", l.job(times*l.usual)), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) ledger() error {
	return b.tenfold("a call and a look-up among 50,000 receipts", "5,000", 300, func(s *server, times int) (task, error) {
		return s.fillLedger(times * 5_000)
	})
}

// tenfold prints a row for two servers that take turns, one with ten times the other's work.
func (b *bench) tenfold(work, usual string, calls int, prepare func(s *server, times int) (task, error)) error {
	return b.settled(func(large *server) error {
		return b.settled(func(small *server) error {
			if err := errors.Join(small.awaitSpareBox(), large.settle()); err != nil {
				return err
			}
			var samplers []sampler
			var idle, peak [2]float64
			servers := []*server{large, small}
			for i, s := range servers {
				var err error
				if idle[i], err = megabytes("status", "VmRSS:", s.process.Process.Pid); err != nil {
					return err
				}
				call, err := prepare(s, []int{10, 1}[i])
				if err != nil {
					return err
				}
				samplers = append(samplers, s.checked(call.times(calls)))
			}
			samples, err := alternate(samplers...)
			for i := 0; err == nil && i < len(servers); i++ {
				peak[i], err = megabytes("status", "VmHWM:", servers[i].process.Process.Pid)
			}
			if err != nil {
				return err
			}
			cell := func(i int) string { return fmt.Sprintf("%s, %.0f MB (+%.0f)", samples[i], peak[i], peak[i]-idle[i]) }
			row(work, cell(0), usual+": "+cell(1), fmt.Sprintf("%.1fx the time, %.1fx the memory", samples[0].over(samples[1]), peak[0]/peak[1]))
			return nil
		})
	})
}

// checked checks a round's answers as it ends, so that large ones do not pile up.
func (s *server) checked(round sampler) sampler {
	return func() (sample, error) {
		taken, err := round()
		return taken, errors.Join(err, s.check())
	}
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
