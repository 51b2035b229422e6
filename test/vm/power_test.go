//go:build vm && linux

package vm_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

var (
	cuts    = flag.Int("cuts", 10, "how often to cut the power")
	setting = flag.String("setting", "", "a variable for the server whose power is cut: with SEALBOX_SYNC=false the test must fail")
)

// A worker takes numbered steps until the power goes, and remembers what was acknowledged.
type worker struct {
	name  string
	state client.State // of its sandbox, if it has one
	step  func(w *worker, ctx context.Context, n int) error
	check func(w *worker, t *testing.T, sandbox string, n int) // that a sandbox has step n, or the next

	api      *client.Client
	sandbox  string
	done     int            // the last step that was acknowledged
	receipts []string       // the executions that were
	forks    map[string]int // and the forks, with the step that each has
}

func (w *worker) run(ctx context.Context, sandbox, code string) (*client.Execution, error) {
	run, err := w.api.Do(ctx, client.Request{Code: code}, client.Call{Sandbox: sandbox})
	if err != nil {
		return nil, err
	}
	if w.receipts = append(w.receipts, run.Verified.Execution); run.Status != client.StatusOK {
		return nil, fmt.Errorf("%s", run.JSON)
	}
	return run, nil
}

func (w *worker) call(ctx context.Context, _ int) error {
	_, err := w.run(ctx, "", "print(1)")
	return err
}

func content(n int) []byte { return bytes.Repeat(fmt.Appendln(nil, n), 50_000) }

func (w *worker) upload(ctx context.Context, n int) error {
	time.Sleep(200 * time.Millisecond) // or it would take the emulated processor from the other workers
	_, err := w.api.PutFile(ctx, w.sandbox, "data", bytes.NewReader(content(n)))
	return err
}

func (w *worker) assign(ctx context.Context, n int) error {
	_, err := w.run(ctx, w.sandbox, fmt.Sprintf("text = '%d\\n' * 50_000\nwith open('data', 'w') as file: file.write(text)", n))
	return err
}

func (w *worker) pause(ctx context.Context, n int) error {
	err := w.assign(ctx, n)
	if err == nil {
		_, err = w.api.Pause(ctx, w.sandbox)
	}
	return err
}

func (w *worker) fork(ctx context.Context, n int) error {
	if err := w.assign(ctx, n); err != nil {
		return err
	}
	forks, err := w.api.Fork(ctx, w.sandbox, client.ForkRequest{})
	if err == nil {
		w.forks[forks[0].ID] = n
	}
	return err
}

func (w *worker) wantStep(t *testing.T, what string, got []byte, err error, n int) {
	t.Helper()
	if err != nil || !bytes.Equal(got, content(n)) && !bytes.Equal(got, content(n+1)) {
		t.Errorf("%s: step %d was acknowledged, but its %s has %d bytes that begin %.12q (%v)", w.name, n, what, len(got), got, err)
	}
}

func (w *worker) checkFile(t *testing.T, sandbox string, n int) {
	var got []byte
	file, err := w.api.GetFile(t.Context(), sandbox, "data")
	if err == nil {
		defer file.Close()
		got, err = io.ReadAll(file)
	}
	w.wantStep(t, "file", got, err, n)
}

func (w *worker) checkVariable(t *testing.T, sandbox string, n int) {
	w.checkFile(t, sandbox, n)
	run, err := w.run(t.Context(), sandbox, "print(text, end='')")
	if err != nil {
		w.wantStep(t, "variable", nil, err, n)
		return
	}
	w.wantStep(t, "variable", []byte(run.Stdout), nil, n)
	if _, err := w.api.History(t.Context(), run.Verified); err != nil {
		t.Errorf("%s: its chain: %v", w.name, err)
	}
}

// checkAll returns how many receipts and forks it has looked for.
func (w *worker) checkAll(t *testing.T) (receipts, forks int) {
	receipts, forks = len(w.receipts), len(w.forks)
	for _, execution := range w.receipts {
		if _, err := w.api.ExecutionReceipt(t.Context(), execution); err != nil {
			t.Errorf("%s: the receipt of %s: %v", w.name, execution, err)
		}
	}
	w.receipts = nil
	if w.check != nil {
		w.check(w, t, w.sandbox, w.done)
	}
	for fork, n := range w.forks {
		w.check(w, t, fork, n)
	}
	clear(w.forks)
	return receipts, forks
}

// bootToServe starts testdata/init.py, with or without an outside reader of the database.
func (m *machine) bootToServe(t *testing.T, reader bool) {
	t.Helper()
	// ext4 is told not to commit by itself, so only what a program flushes is safe.
	m.powerOn(ownClock, "init=/init.py", "rootflags=commit=600", fmt.Sprint("READER=", reader), *setting)
	m.eventually(t, func() error {
		if console := m.console(); !strings.Contains(console, "booted") {
			return fmt.Errorf("the server has not started:\n%s", console)
		}
		return nil
	})
	m.awaitReady(t)
}

// cutUnderLoad waits until each worker has taken a step. It cuts the power a moment after the last one's next.
func (m *machine) cutUnderLoad(t *testing.T, workers []*worker, last *worker, moment time.Duration) {
	ctx, stop := context.WithCancel(t.Context())
	var running, starting sync.WaitGroup
	stepped := make(chan struct{})
	for _, w := range workers {
		starting.Add(1)
		running.Go(func() {
			started := sync.OnceFunc(starting.Done)
			defer started()
			if w == last {
				defer close(stepped)
			}
			for {
				if err := w.step(w, ctx, w.done+1); err != nil {
					if ctx.Err() == nil {
						t.Errorf("%s, with the power on: %v", w.name, err)
					}
					return
				}
				w.done++
				if started(); w == last {
					select {
					case stepped <- struct{}{}:
					default:
					}
				}
			}
		})
	}
	starting.Wait()
	<-stepped
	time.Sleep(moment)
	// Stopped first, the machine can flush nothing more while the workers are told.
	testkit.Check(t, m.qemu.Process.Signal(syscall.SIGSTOP))
	stop()
	m.cutPower()
	running.Wait()
	http.DefaultClient.CloseIdleConnections()
}

func TestPowerCutsLoseNothingThatWasAcknowledged(t *testing.T) {
	m := newMachine(t)
	onHost(t, "debugfs", "-w", "-R", "write testdata/init.py /init.py", m.work+"/disk")
	onHost(t, "debugfs", "-w", "-R", "write "+testkit.Binary(t)+" /usr/bin/sealbox", m.work+"/disk")
	defer m.cutPower()
	m.bootToServe(t, false)
	access := regexp.MustCompile(`(?s)token: (\S+) key: (.+?) end`).FindStringSubmatch(m.console())
	api := m.client(access[1], access[2])
	workers := []*worker{
		{name: "uploads", state: client.StateFiles, step: (*worker).upload, check: (*worker).checkFile},
		{name: "variables", state: client.StateVariables, step: (*worker).assign, check: (*worker).checkVariable},
		{name: "pauses", state: client.StateMemory, step: (*worker).pause, check: (*worker).checkVariable},
		{name: "forks", state: client.StateVariables, step: (*worker).fork, check: (*worker).checkVariable},
		{name: "one-shots", step: (*worker).call},
	}
	for _, w := range workers {
		if w.api, w.forks = api, map[string]int{}; w.state != "" {
			w.sandbox = testkit.Must(api.CreateSandbox(t.Context(), client.SandboxRequest{State: w.state, TTLSeconds: 86400})).ID
		}
	}
	for round := 0; round < *cuts && !t.Failed(); round++ {
		moment := time.Duration(0)
		if round%3 == 2 {
			moment = rand.N(2 * time.Second)
		}
		last := workers[round%len(workers)]
		m.cutUnderLoad(t, workers, last, moment)
		m.bootToServe(t, round%2 == 0)
		receipts, forks := 0, 0
		for _, w := range workers {
			r, f := w.checkAll(t)
			receipts, forks = receipts+r, forks+f
		}
		t.Logf("cut %d, %v after a step of %s, reader %t: looked for %d receipts, %d forks and upload %d", round+1, moment, last.name, round%2 == 1, receipts, forks, workers[0].done)
	}
}
