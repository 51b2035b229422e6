package box_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestEndingsAreObservedFromOutside(t *testing.T) {
	b := start(t, nil)
	short := limits
	short.TimeoutSeconds = 0.3
	frugal := limits
	frugal.CPUSeconds = 0.2
	for _, c := range []struct {
		code         string
		limits       receipt.Limits
		exit, signal int
		stop         box.Stop
	}{
		{"print(2)", limits, 0, 0, box.NotStopped},
		{"import os; os._exit(7)", limits, 7, 0, box.NotStopped},
		{"import os; os.kill(os.getpid(), 15)", limits, -1, 15, box.NotStopped},
		{"import time; time.sleep(600)", short, -1, 9, box.StopTimeout},
		{"while True: pass", frugal, -1, 9, box.StopCPU},
		{"x = [b'x' * 10**7 + b'y' for _ in range(100)]; import time; time.sleep(600)", limits, -1, 9, box.StopMemory},
		{"import subprocess; subprocess.Popen(['sleep', '600'])", limits, 0, 0, box.NotStopped},
	} {
		call := script(c.code)
		call.Limits = c.limits
		r := run(t, open(t, b, receipt.StateNone), call)
		exit := -1
		if r.ExitCode != nil {
			exit = *r.ExitCode
		}
		if exit != c.exit || r.Signal != c.signal || r.Stop != c.stop {
			t.Errorf("%s: exit %d, signal %d, %v; stderr %s", c.code, exit, r.Signal, r.Stop, r.stderr.String())
		}
	}
}

func TestOutputIsCountedPastItsLimit(t *testing.T) {
	r := run(t, open(t, start(t, nil), receipt.StateNone), script("print('x' * 3_000_000, end='')"))
	if int64(r.stdout.Len()) != limits.OutputBytes || r.StdoutTotal != 3_000_000 {
		t.Fatalf("kept %d of %d", r.stdout.Len(), r.StdoutTotal)
	}
}

func TestALargeCallArrivesWhole(t *testing.T) {
	code := "print(len('" + strings.Repeat("x", 3*channel.MaxChunk) + "'))"
	run(t, open(t, start(t, nil), receipt.StateNone), script(code)).wantStdout(t, "786432\n")
}

func TestCancelStillGivesAnOutcome(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := &result{onStdout: cancel}
	outcome, err := open(t, start(t, nil), receipt.StateNone).Exec(ctx, script("import time; print('up'); time.sleep(600)"), r)
	if err != nil || outcome.Stop != box.StopCancel {
		t.Fatalf("%+v, %v", outcome, err)
	}
}

// Pids in a namespace only rise, so a guest's own shows how often its init has forked.
func TestInitIsReusedOnlyAfterAGuestThatMadeNoProcess(t *testing.T) {
	b := start(t, nil)
	for _, forks := range []string{"threading.Thread().start()", "os.system('true')"} {
		reused := false
		for range 20 {
			pid := run(t, open(t, b, receipt.StateNone), script("import os; print(os.getpid())")).stdout.String()
			reused = reused || pid != "2\n"
		}
		if !reused {
			t.Fatal("no init was used twice")
		}
		for range 6 {
			code := "import os, threading\nprint(os.getpid() < 100)\nfor _ in range(100): " + forks
			run(t, open(t, b, receipt.StateNone), script(code)).wantStdout(t, "True\n")
		}
	}
}

func TestAPeakOfMemoryIsTheCallsOwn(t *testing.T) {
	const big = 150 << 20
	s := open(t, start(t, nil), receipt.StateMemory)
	hold := cell("import time; x = bytearray(b'x') * (150 << 20); time.sleep(0.3)", false)
	if peak := run(t, s, hold).PeakMemoryBytes; peak < big {
		t.Fatalf("a call that held %d bytes has a peak of %d", big, peak)
	}
	run(t, s, cell("del x", false))
	if peak := run(t, s, cell("pass", false)).PeakMemoryBytes; peak == 0 || peak > big/2 {
		t.Fatalf("a later call has a peak of %d", peak)
	}
}

func TestOnlyChangesComeBack(t *testing.T) {
	s := open(t, start(t, nil), receipt.StateFiles)
	for _, name := range []string{"kept.txt", "a/b/gone.txt", "mapped.bin", "same.txt"} {
		if err := s.Put(t.Context(), name, 2, strings.NewReader("hi")); err != nil {
			t.Fatal(err)
		}
	}
	for _, step := range []struct {
		code string
		want []string
	}{
		{"open('kept.txt').read(); open('same.txt', 'w').write('hi')", nil},
		{"open('kept.txt', 'w').write('ho')", []string{"kept.txt"}},
		{"import shutil; shutil.rmtree('a'); open('a', 'w')", []string{"-a", "a"}},
		{"import os; os.symlink('/etc/passwd', 'link'); os.mkfifo('fifo'); os.mkdir('d'); os.symlink('/etc', 'd/etc')", []string{"fifo:fifo", "link", "d/", "d/etc"}},
		{"import time; time.sleep(0.1)", nil},
		{"import mmap; f = open('mapped.bin', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[0] + 1", []string{"mapped.bin"}},
		{"open('sparse', 'w').truncate(1 << 40)", []string{"sparse:workspace_mib"}},
	} {
		if r := run(t, s, script(step.code)); !slices.Equal(r.changes, step.want) || r.stderr.Len() > 0 {
			t.Fatalf("%s: changes %q, want %q; stderr %s", step.code, r.changes, step.want, r.stderr.String())
		}
	}
	if r := run(t, s, script("")); !slices.Equal(r.changes, []string{"sparse:workspace_mib"}) {
		t.Fatal("a file that was too large to send was not declared")
	}
}

func TestPutNeverFollowsAGuestsLink(t *testing.T) {
	s := open(t, start(t, nil), receipt.StateFiles)
	run(t, s, script("import os; os.mkdir('real'); os.symlink('real', 'dir'); os.symlink('real/x', 'file')"))
	for _, name := range []string{"dir/x", "file"} {
		if err := s.Put(t.Context(), name, 2, strings.NewReader("hi")); err != nil {
			t.Fatal(err)
		}
	}
	run(t, s, script("import os; print(os.listdir('real'), open('dir/x').read(), open('file').read())")).wantStdout(t, "[] hi hi\n")
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestAFailedPutSparesTheSandbox(t *testing.T) {
	s := open(t, start(t, nil), receipt.StateFiles)
	if err := s.Put(t.Context(), "big", 2*limits.WorkspaceMiB<<20, zeros{}); !errors.Is(err, box.ErrNoSpace) {
		t.Fatalf("a file larger than the workspace: %v", err)
	}
	if err := s.Put(t.Context(), "short", 9, strings.NewReader("hi")); !errors.Is(err, box.ErrFailed) {
		t.Fatalf("a body that ends early: %v", err)
	}
	run(t, s, script("import os; print(os.listdir())")).wantStdout(t, "[]\n")
}

func TestCellsKeepVariablesOrSayThatTheyDidNot(t *testing.T) {
	s := open(t, start(t, nil), receipt.StateMemory)
	run(t, s, cell("x = 41", false))
	spin := cell("while True: pass", false)
	spin.Limits.TimeoutSeconds = 0.3
	if r := run(t, s, spin); r.Stop != box.StopTimeout || r.StateLost {
		t.Fatalf("%+v", r.Outcome)
	}
	run(t, s, cell("print(x + 1)", false)).wantStdout(t, "42\n")
	if r := run(t, s, cell("import os; os._exit(3)", false)); !r.StateLost || *r.ExitCode != 3 {
		t.Fatalf("%+v", r.Outcome)
	}
	keep := cell("print('ran')", false)
	keep.KeepState = true
	if _, err := s.Exec(t.Context(), keep, new(result)); !errors.Is(err, box.ErrStateLost) {
		t.Fatal(err)
	}
	run(t, s, cell("print('x' in globals())", false)).wantStdout(t, "False\n")
}

func TestAStandbyTakesOver(t *testing.T) {
	s := start(t, nil).Open(box.Spec{State: receipt.StateMemory, Limits: limits, Rollback: true})
	defer s.Close()
	run(t, s, cell("import os, signal; x = 1", true))
	stuck := cell("x = 3; signal.signal(2, signal.SIG_IGN)\nwhile True: pass", true)
	stuck.Limits.TimeoutSeconds = 0.3
	for _, call := range []box.Call{cell("x = 2; os.abort()", true), stuck} {
		if r := run(t, s, call); !r.RolledBack || r.StateLost {
			t.Fatalf("%+v", r.Outcome)
		}
		run(t, s, cell("print(x)", true)).wantStdout(t, "1\n")
	}
}

func TestAWallThatDoesNotStandStopsTheBox(t *testing.T) {
	allowAll := []byte{0x06, 0, 0, 0, 0, 0, 0xff, 0x7f}
	_, err := tryStart(t, func(conn *box.Conn) { conn.Seccomp = allowAll })
	if err == nil || !strings.Contains(err.Error(), "seccomp does not stand") {
		t.Fatal(err)
	}
}

func BenchmarkOneShot(b *testing.B) {
	started := start(b, nil)
	for b.Loop() {
		run(b, started.Open(box.Spec{Limits: limits}), script("print(1+1)")).wantStdout(b, "2\n")
	}
}

// A guest that starts a thread costs its sandbox a new init, and little else.
func BenchmarkInitReuse(b *testing.B) {
	for _, c := range [][2]string{{"reused", "pass"}, {"new", "import _thread; _thread.start_new_thread(int, ())"}} {
		b.Run(c[0], func(b *testing.B) {
			started := start(b, nil)
			for b.Loop() {
				run(b, started.Open(box.Spec{Limits: limits}), script(c[1]))
			}
		})
	}
}

func BenchmarkCell(b *testing.B) {
	s := open(b, start(b, nil), receipt.StateMemory)
	for b.Loop() {
		run(b, s, cell("print(1+1)", false)).wantStdout(b, "2\n")
	}
}
