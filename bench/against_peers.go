//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

var (
	printSum  = job{code: "print(1+1)", stdout: "2\n"}
	sumColumn = job{code: "import pandas as pd\nprint(pd.DataFrame({'a': range(1000)})['a'].sum())", stdout: "499500\n"}
)

// settled is withServer, once the server is at rest.
func (b *bench) settled(work func(*server) error, flags ...string) error {
	return b.withServer(func(s *server) error {
		if err := s.settle(); err != nil {
			return err
		}
		return work(s)
	}, flags...)
}

func (s *server) print() error {
	return versus("one-shot `print(1+1)`", s.call("", printSum).times(400), "bubblewrap", s.bubblewrap(printSum).times(40))
}

func (s *server) pandas() error {
	return versus("one-shot: import pandas, sum a column", s.call("", sumColumn).times(100), "bubblewrap", s.bubblewrap(sumColumn).times(4))
}

// lighter sets one-shots beside peers that do less for each call.
func (s *server) lighter() (err error) {
	const printing, summing = "one-shot `print(1+1)`", "the pandas one-shot"
	for _, r := range []struct {
		work, peer string
		args       []string
		job        job
		count      int
	}{
		{printing, "a bare `os.fork()`", []string{"fork"}, printSum, 200},
		{summing, "a bare `os.fork()`, preloaded", []string{"fork", "pandas"}, sumColumn, 50},
		{printing, "sandlock", []string{"sandlock"}, printSum, 50},
		{printing, "pydantic-monty", []string{"monty"}, printSum, 200},
	} {
		err = errors.Join(err, s.withDriven(r.args, func(k *driven) error {
			return versus(r.work, s.call("", r.job).times(r.count), r.peer, k.times(r.count, r.job))
		}))
	}
	return err
}

func (b *bench) gvisor() error {
	return b.settled(func(s *server) error {
		if err := s.awaitSpareBox(); err != nil {
			return err
		}
		return versus("the pandas one-shot on `gvisor`", s.call("", sumColumn).times(20), "`runsc do`", b.runscDo(sumColumn).times(2))
	}, "--backend", "gvisor")
}

func (s *server) cell() error {
	sandbox, err := s.notebook(printSum)
	if err != nil {
		return err
	}
	return s.withDriven([]string{"jupyter"}, func(k *driven) error {
		return versus("a call in a `memory` sandbox", s.call(sandbox, printSum).times(1000), "Jupyter", k.times(200, printSum))
	})
}

func (s *server) callers() error {
	var count [2]int64
	var took [2]time.Duration
	for range rounds {
		for i, t := range []task{s.call("", printSum), s.bubblewrap(printSum)} {
			n, d, err := t.during(4)
			if err != nil {
				return err
			}
			count[i], took[i] = count[i]+n, took[i]+d
		}
	}
	ours, theirs := float64(count[0])/took[0].Seconds(), float64(count[1])/took[1].Seconds()
	row("one-shots a second, 4 callers", fmt.Sprintf("%.0f", ours), fmt.Sprintf("bubblewrap: %.0f", theirs), fmt.Sprintf("%.1fx more", ours/theirs))
	return nil
}

func (s *server) idle() error {
	const sandboxes = 20
	var ours, theirs float64
	err := s.withDriven([]string{"jupyter"}, func(k *driven) (err error) {
		if _, err = k.times(1, sumColumn)(); err == nil {
			theirs, err = private(k.pid)
		}
		return err
	})
	if err != nil {
		return err
	}
	before := family(s.process.Process.Pid)
	for range sandboxes {
		if _, err := s.notebook(sumColumn); err != nil {
			return err
		}
	}
	added := slices.DeleteFunc(family(s.process.Process.Pid), func(pid int) bool { return slices.Contains(before, pid) })
	if ours, err = private(added...); errors.Is(err, os.ErrPermission) {
		return errors.New("only root can read the memory of a sandbox's init")
	} else if err != nil {
		return err
	}
	ours /= sandboxes
	row("private memory of an idle sandbox that has used pandas", fmt.Sprintf("%.1f MB", ours), fmt.Sprintf("Jupyter: %.0f MB", theirs), fmt.Sprintf("%.1fx less", theirs/ours))
	return nil
}

func (b *bench) cold() error {
	run := expect(printSum.stdout, func() *exec.Cmd {
		return b.sealbox(filepath.Join(b.dir, "cold"), "run", "--python", b.python, "-c", printSum.code)
	})
	return versus("a cold `sealbox run`", run.times(20), "bubblewrap", b.bubblewrap(printSum).times(20))
}
