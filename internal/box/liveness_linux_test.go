package box_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// orchestratorPID finds the child of this test that is PID 1 of a box.
func orchestratorPID(t *testing.T) int {
	for _, folder := range testkit.Must(filepath.Glob("/proc/[0-9]*")) {
		status, _ := os.ReadFile(folder + "/status")
		pid := filepath.Base(folder)
		if text := string(status); strings.Contains(text, fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) && strings.Contains(text, "\t"+pid+"\t1\n") {
			return testkit.Must(strconv.Atoi(pid))
		}
	}
	t.Fatal("the test has no box")
	return 0
}

func TestAStuckBoxFailsItsRequests(t *testing.T) {
	for name, request := range map[string]func(*testing.T, *box.Sandbox) error{
		"a call": func(t *testing.T, s *box.Sandbox) error {
			call := cell("pass", false)
			call.Limits.TimeoutSeconds = 0.1
			_, err := s.Exec(t.Context(), call, new(result))
			return err
		},
		"a write that fills the channel": func(t *testing.T, s *box.Sandbox) error { return s.Put(t.Context(), "big", 32<<20, zeros{}) },
		"a process": func(t *testing.T, s *box.Sandbox) error {
			_, err := s.Start(t.Context(), bash("true"))
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, nil)
			s, other := open(t, b, receipt.StateMemory), open(t, b, receipt.StateMemory)
			run(t, other, cell("pass", false))
			b.SetPatience(time.Second)
			testkit.Check(t, syscall.Kill(orchestratorPID(t), syscall.SIGSTOP))
			failed := make(chan error)
			go func() { failed <- request(t, s) }()
			time.Sleep(100 * time.Millisecond)
			if other.Close(); b.Err() != nil {
				t.Error("Close waited for the box to end")
			}
			if err := <-failed; !errors.Is(err, box.ErrViolation) || !strings.Contains(err.Error(), "fell silent") {
				t.Fatal(err)
			}
		})
	}
}

func TestABoxMayBeSilentWhileItsCallHasTime(t *testing.T) {
	b := start(t, nil)
	b.SetPatience(200 * time.Millisecond)
	pid := orchestratorPID(t)
	testkit.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	time.AfterFunc(2*time.Second, func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	run(t, open(t, b, receipt.StateNone), script("print(2)")).wantStdout(t, "2\n")
}

// slowZeros gives a byte at a time, with pauses.
type slowZeros struct{}

func (slowZeros) Read(p []byte) (int, error) {
	time.Sleep(time.Second)
	return zeros{}.Read(p[:1])
}

func TestABoxThatAnswersPingsIsNotStuck(t *testing.T) {
	b := start(t, nil)
	b.SetPatience(2 * time.Second)
	testkit.Check(t, open(t, b, receipt.StateFiles).Put(t.Context(), "slow", 5, slowZeros{}))
}

func TestASlowSinkHoldsUpNoOtherSandboxAndNoLimit(t *testing.T) {
	b := start(t, nil)
	flood := script("import threading; threading.Timer(3, open, ['late', 'w']).start()\nwhile True: print('x' * 10_000)")
	flood.Limits.TimeoutSeconds = 1
	slow := &result{onStdout: func() {
		run(t, open(t, b, receipt.StateNone), script("import time; time.sleep(4); print(2)")).wantStdout(t, "2\n")
	}}
	outcome, err := open(t, b, receipt.StateNone).Exec(t.Context(), flood, slow)
	if err != nil || outcome.Stop != box.StopTimeout || len(slow.changes) > 0 {
		t.Fatalf("%+v, %v, changes %q", outcome, err, slow.changes)
	}
}
