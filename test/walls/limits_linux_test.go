package walls

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// The hogs of memory, processes and disk stop by themselves far past their limits, in case those do not hold.
func TestHogsEndWithinTheirLimitsAndLeaveNothing(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		run := func(t *testing.T, code string, flags ...string) *client.Result {
			cmd := s.command(t, append([]string{"run", "--json", "--timeout", "2m", "-c", code}, flags...)...)
			result := mustDecode[*client.Result](t, cmd)
			if !hasCgroupV1() { // the process that sealbox leaves in a login's scope ends just after it
				testkit.Eventually(t, func() error { return leftBehind(cmd.Process.Pid) })
			} else if err := leftBehind(cmd.Process.Pid); err != nil {
				t.Error(err)
			}
			return result
		}
		t.Run("loop", func(t *testing.T) {
			code := "import signal\nfor s in (1, 2, 14, 15, 24): signal.signal(s, signal.SIG_IGN)\nwhile True: pass"
			wantResult(t, run(t, code, "--timeout", "200ms"), client.StatusTimeout, "timeout_seconds")
		})
		t.Run("memory", func(t *testing.T) {
			code := "import time\nheld = [b'x' * 2**20 for _ in range(1024)]\ntime.sleep(60)"
			wantResult(t, run(t, code, "--memory", "64MiB"), client.StatusOutOfMemory, "memory_mib")
		})
		t.Run("forks", func(t *testing.T) {
			result := run(t, `
import os, time
for made in range(100):
    try:
        if os.fork() == 0:
            os.setsid()
            time.sleep(600)
    except BlockingIOError:
        print(made)
        raise`, "--processes", "8")
			made, _ := strconv.Atoi(strings.TrimSpace(result.Stdout))
			if result.Status != client.StatusError || made < 6 || made > 8 {
				t.Fatalf("%s after %d forks: %s", result.Status, made, result.Stderr)
			}
		})
		t.Run("endless output", func(t *testing.T) {
			result := run(t, "while True: print('x' * 9999)", "--max-output", "64KiB", "--timeout", "300ms")
			if wantResult(t, result, client.StatusTimeout, "timeout_seconds"); len(result.Stdout) > 64<<10 {
				t.Fatalf("%d bytes came back", len(result.Stdout))
			}
		})
		t.Run("cut output", func(t *testing.T) {
			// The clock is the guest's own, so a slow machine changes nothing.
			code := "import signal\nfor n in range(10**6):\n print('x' * 9999)\n if n == 100: signal.setitimer(0, 0.1)"
			result := run(t, code, "--max-output", "64KiB")
			wantResult(t, result, client.StatusKilled, "output_bytes")
			if cut := result.Truncated["stdout"]; len(result.Stdout) != 64<<10 || cut.Kept != 64<<10 || cut.Total < 900_000 {
				t.Fatalf("%d bytes came back: %+v", len(result.Stdout), cut)
			}
		})
		t.Run("disk", func(t *testing.T) {
			result := run(t, `
def fill(name):
    with open(name, "wb", 0) as file:
        for _ in range(1024):
            file.write(b"x" * 65536)
for name in "/tmp/a", "/dev/shm/a", "/home/sandbox/a":
    try:
        fill(name)
    except OSError as error:
        print(error.errno)
fill("a")`, "--disk", "2MiB")
			wantResult(t, result, client.StatusError, "workspace_mib")
			if result.Stdout != "28\n28\n28\n" || !strings.Contains(result.Stderr, "No space left") || result.Files[0].Size > 2<<20 {
				t.Fatal(result.Stdout, result.Stderr, result.Files[0].Size)
			}
		})
	})
}
