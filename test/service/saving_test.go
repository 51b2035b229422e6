package service

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// step raises a variable and a file together. The padding makes a save long enough to be hit.
const step = `import os
n += 1
padding = os.urandom(4_000_000)
with open('n', 'w') as file: file.write(str(n))
print(n)`

// A stepper works on one sandbox until its server is killed, and remembers what was acknowledged.
type stepper struct {
	state   client.State
	verb    string // what follows each step, if anything
	sandbox string
	saved   atomic.Int64
}

func (w *stepper) work(t *testing.T, c caller) {
	for api := c.client(); ; {
		run, err := api.RunIn(t.Context(), w.sandbox, client.Request{Code: step, Limits: patient})
		if err != nil {
			return
		}
		if w.verb != "" {
			response, err := web.Do(c.request(t, "POST /api/v1/sandboxes/"+w.sandbox+"/"+w.verb, nil))
			if err != nil || response.Body.Close() != nil || response.StatusCode/100 != 2 {
				return
			}
		}
		w.saved.Store(int64(testkit.Must(strconv.Atoi(strings.TrimSpace(run.Stdout)))))
	}
}

// wantWhole demands that a sandbox has the variables of one step, at least this one, or says that it has not.
func wantWhole(t *testing.T, c caller, sandbox string, least int64) {
	t.Helper()
	run := c.try(t, sandbox, client.Request{Code: "print(n, open('n').read(), len(padding))", Limits: patient})
	var variable, file, padding int64
	if _, err := fmt.Sscan(run.Stdout, &variable, &file, &padding); err != nil || variable < least || padding != 4e6 || variable != file && !run.StateLost {
		t.Errorf("step %d was acknowledged, and then came %s", least, run.JSON)
	}
	kinds(t, c, run)
}

func TestKillDuringASaveAPauseOrAFork(t *testing.T) {
	s := start(t)
	c, random := callerOf(s), rand.New(rand.NewPCG(1, 2))
	steppers := []*stepper{{state: client.StateVariables}, {state: client.StateMemory, verb: "pause"}, {state: client.StateVariables, verb: "forks"}}
	own := map[string]bool{}
	for _, w := range steppers {
		w.sandbox = c.sandbox(t, client.SandboxRequest{State: w.state})
		own[w.sandbox] = true
		c.run(t, w.sandbox, "n = 0", "")
	}
	for range 5 {
		var workers sync.WaitGroup
		for _, w := range steppers {
			before := w.saved.Load()
			workers.Go(func() { w.work(t, c) })
			testkit.Eventually(t, func() error { return require(w.saved.Load() > before, "no step in %+v", w) })
		}
		time.Sleep(time.Duration(random.Int64N(int64(100 * time.Millisecond))))
		s.Kill()
		workers.Wait()
		s.Start(t)
		for _, w := range steppers {
			wantWhole(t, c, w.sandbox, w.saved.Load())
		}
		// A fork is whole whether or not it was acknowledged.
		forks := 0
		for sandbox, err := range c.client().Sandboxes(t.Context()) {
			if testkit.Check(t, err); !own[sandbox.ID] {
				wantWhole(t, c, sandbox.ID, 1)
				testkit.Check(t, c.client().DeleteSandbox(t.Context(), sandbox.ID))
				forks++
			}
		}
		if forks == 0 {
			t.Error("the acknowledged forks are gone")
		}
		// Once it has said so, the paused one goes on from its last save.
		c.run(t, steppers[1].sandbox, "with open('n', 'w') as file: file.write(str(n))", "")
	}
}

func TestARestartKeepsVariables(t *testing.T) {
	s := start(t)
	c := callerOf(s)
	notebook := c.sandbox(t, memory)
	c.run(t, notebook, "def double(n): return n * x\nx = 2", "")
	testkit.Check(t, s.Stop())
	s.Start(t)
	if run := c.run(t, notebook, "x = 3\nprint(double(2))", "6\n"); !run.Restored || run.StateLost || run.Generation != 1 {
		t.Errorf("got %s", run.JSON)
	}
}
