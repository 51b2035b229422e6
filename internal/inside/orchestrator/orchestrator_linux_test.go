package orchestrator

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// These tests start no guest. Those of internal/box run whole boxes.

func TestARequestMustNameAKnownSandboxOrMakeANewOne(t *testing.T) {
	spec := &channel.Spec{Limits: &channel.Limits{}}
	for name, message := range map[string]*channel.Request{
		"unknown":        {Sandbox: 2},
		"made twice":     {Sandbox: 1, Create: spec},
		"without limits": {Sandbox: 2, Create: &channel.Spec{}},
	} {
		b := &box{sandboxes: map[uint64]*sandbox{1: {spec: spec}}}
		if err := b.dispatch(request{&channel.Stream{Request: message}}); !errors.Is(err, channel.ErrViolation) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestInitsReportOfAnEnding(t *testing.T) {
	report := func(status uint32) []byte {
		return append(binary.NativeEndian.AppendUint32([]byte{'E', 1, 0, 0}, status), make([]byte, 144)...)
	}
	for name, c := range map[string]struct {
		message      []byte
		exit, signal int32
	}{
		"an exit":       {report(7 << 8), 7, 0},
		"a signal":      {report(15), 0, 15},
		"cut short":     {report(0)[:9], 0, 9},
		"another kind":  {append([]byte{'R'}, report(0)[1:]...), 0, 9},
		"never written": {nil, 0, 9},
	} {
		ending, _ := parseEnding(c.message)
		ended := new(channel.Ended)
		if ending.describe(ended); ended.GetExitCode() != c.exit || ended.Signal != c.signal || (ended.ExitCode == nil) != (c.signal != 0) {
			t.Errorf("%s: %v", name, ended)
		}
	}
}

// fakeProcess makes a folder like one of /proc: 3 threads, 100 pages, and 10 ticks in all.
func fakeProcess(t *testing.T, name, proportionalKiB string) string {
	folder := t.TempDir()
	stat := "7 (" + name + ") S 1 7 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 3 0 0 0 100 0\n"
	if err := errors.Join(
		os.WriteFile(filepath.Join(folder, "stat"), []byte(stat), 0o600),
		os.WriteFile(filepath.Join(folder, "smaps_rollup"), []byte("Rss: 1 kB\nPss: "+proportionalKiB+" kB\n"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	return folder
}

func TestMeasureCountsSharedPagesOnceOnlyAboveTheLimit(t *testing.T) {
	folders := []string{fakeProcess(t, "python", "10"), fakeProcess(t, "a) S 0 0\n(0", "20"), filepath.Join(t.TempDir(), "gone")}
	resident := uint64(5 + 200*unix.Getpagesize())
	if got := measure(folders, sharedPages{bytes: 5}, resident); got != (usage{200 * time.Millisecond, resident, 6}) {
		t.Errorf("within the limit: %+v", got)
	}
	if got := measure(folders, sharedPages{bytes: 5}, resident-1); got.memory != 5+30<<10 {
		t.Errorf("above the limit: %+v", got)
	}
}

func TestAFileThatShrinksIsSentAtItsAnnouncedSize(t *testing.T) {
	if got, _ := io.ReadAll(io.LimitReader(padded{strings.NewReader("ab")}, 5)); string(got) != "ab\x00\x00\x00" {
		t.Fatalf("%q", got)
	}
}

func TestAPipeIsEmptiedWithoutWaitingForItsWriter(t *testing.T) {
	read, write, err := plainPipe()
	if err != nil {
		t.Fatal(err)
	}
	defer closeAll(write)
	pipe, _ := pollable(read, "pipe")
	defer pipe.Close()
	_, _ = unix.Write(write, []byte("last words"))
	_ = pipe.SetReadDeadline(time.Now())
	if got, err := io.ReadAll(withoutWaiting{pipe}); string(got) != "last words" || !errors.Is(err, unix.EAGAIN) {
		t.Fatalf("%q, %v", got, err)
	}
}

func TestCPUTimeNeverFallsOrPassesWhatProcessorsCouldGive(t *testing.T) {
	c := &call{started: time.Now().Add(-time.Second), ended: new(channel.Ended)}
	c.noteCPU(time.Millisecond)
	if c.noteCPU(-time.Hour); c.ended.CpuNs != uint64(time.Millisecond) {
		t.Fatal(c.ended.CpuNs)
	}
	if c.noteCPU(1000 * time.Hour); c.ended.CpuNs < uint64(time.Second) || c.ended.CpuNs >= uint64(1000*time.Hour) {
		t.Fatal(c.ended.CpuNs)
	}
}

// A guest can stop a process that init is spawning, and init would then never answer again.
func TestAnInitThatSendsNoPIDIsKilled(t *testing.T) {
	silent := exec.CommandContext(t.Context(), "sleep", "600")
	ours, theirs, err := socketPair()
	if err = errors.Join(err, silent.Start()); err != nil {
		t.Fatal(err)
	}
	defer closeAll(theirs)
	go silent.Wait() //nolint:errcheck // it is reaped, as init is by its zygote
	p := &process{parent: &initProcess{process: silent.Process, zygote: &zygote{box: &box{platform: new(namespaces)}}}}
	if p.init, err = pollable(ours, "init"); err != nil {
		t.Fatal(err)
	}
	defer p.close()
	if err := p.awaitPID(time.Millisecond); !errors.Is(err, errNoProcess) || silent.Process.Signal(unix.Signal(0)) == nil {
		t.Errorf("init is still alive, or the error is %v", err)
	}
}
