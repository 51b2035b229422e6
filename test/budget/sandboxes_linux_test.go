package budget

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// holding is code that keeps so many megabytes in a variable.
func holding(megabytes int) string { return fmt.Sprintf("x = b'x' * %d_000_000", megabytes) }

// onSmallMachines runs a test with each way in which a server can learn what its sandboxes hold.
func onSmallMachines(t *testing.T, all bool, test func(*testing.T, *testkit.Server)) {
	for name, options := range map[string]testkit.ServerOptions{"cgroups": {}, "no cgroups": {Rootless: true}, "gvisor": {Backend: "gvisor"}} {
		t.Run(name, func(t *testing.T) {
			if name != "cgroups" && !all {
				t.Skip("SEALBOX_TEST_THOROUGH=1 runs this too")
			}
			if options.Rootless && os.Geteuid() != 0 {
				t.Skip("this is the same as the last for an ordinary user")
			}
			options.MemoryCap = smallMachine
			s := testkit.StartServer(t, options)
			if test(t, s); strings.Contains(s.Log(), "a box was lost") {
				t.Error("a box was lost")
			}
		})
	}
}

func TestIdleCopiesAreGivenUp(t *testing.T) {
	s := testkit.StartServer(t, testkit.ServerOptions{MemoryCap: smallMachine})
	a, sandboxes := userOf(t, s, "a").retrying(), []string{}
	for range 4 {
		id := a.open(client.StateFiles, client.Limits{})
		a.prints(id, "with open('f', 'wb') as f:\n    for _ in range(400): f.write(b'x' * 1_000_000)", "")
		sandboxes = append(sandboxes, id)
	}
	a.prints(sandboxes[0], "import os\nprint(os.path.getsize('f'))", "400000000\n")
}

func TestOneTenantCannotTakeAnothersVariables(t *testing.T) {
	onSmallMachines(t, testkit.Thorough(), func(t *testing.T, s *testkit.Server) {
		a, b := userOf(t, s, "a").retrying(), userOf(t, s, "b")
		quiet := b.open(client.StateMemory, client.Limits{})
		b.prints(quiet, holding(300), "")

		var many []string
		for range 10 {
			many = append(many, a.open(client.StateMemory, client.Limits{}))
			a.prints(many[len(many)-1], holding(200), "")
		}
		if !a.prints(many[0], "print(len(x))", "200000000\n").Restored {
			t.Error("2 GB of variables fitted in 1.5")
		}
		awaitLog(t, s, `moved to the disk.*tenant=a`)

		// Now it asks for more than there is, in one call and then in many at once.
		hog := func(megabytes int) *client.Execution {
			run, err := a.try("", holding(megabytes)+"\nimport time\ntime.sleep(2)", client.Limits{MemoryMiB: 4096})
			if err != nil || run.Status != client.StatusOK && (run.Status != client.StatusKilled || run.LimitHit != client.LimitServerMemory) {
				t.Errorf("got %+v, %v", run, err)
			}
			return run
		}
		if run := hog(3000); run != nil && run.Status != client.StatusKilled {
			t.Errorf("3 GB fitted in 1.5: %+v", run)
		}
		awaitLog(t, s, `is killed.*tenant=a`)
		var hogs sync.WaitGroup
		for range 8 {
			hogs.Go(func() { hog(250) })
		}
		b.prints("", "print(1)", "1\n")
		hogs.Wait()
		b.prints(quiet, "print(len(x))", "300000000\n")
		a.prints(many[9], "print(len(x))", "200000000\n")
		if strings.Contains(s.Log(), "is killed\" tenant=b") {
			t.Error("the quiet tenant paid")
		}
	})
}

func TestACallWaitsWhileIdleSandboxesMakeWay(t *testing.T) {
	s := testkit.StartServer(t, testkit.ServerOptions{MemoryCap: smallMachine})
	a := userOf(t, s, "a").retrying()
	// Saving this takes far longer than the call would to fill the machine.
	const slowToSave = "\nimport time\nclass Slow:\n    def __reduce__(self): return time.sleep(1.5) or (str, ())\nslow = Slow()"
	idle := a.open(client.StateMemory, client.Limits{})
	a.prints(idle, holding(650)+slowToSave, "")
	a.prints("", holding(950), "")
	a.prints(idle, "print(len(x))", "650000000\n")
}

func TestALargeSaveOnASlowMachineLosesNothing(t *testing.T) {
	if !testkit.Thorough() {
		t.Skip("it takes over a minute: SEALBOX_TEST_THOROUGH=1 runs it")
	}
	s := testkit.StartServer(t, testkit.ServerOptions{MemoryCap: smallMachine, Args: []string{"--tenant-memory", "500MiB"}})
	a := userOf(t, s, "a").retrying()
	// Once its save has begun, nothing in it moves for longer than a small sandbox may take.
	const stalls = "\nimport signal, time\nclass Slow:\n    def __reduce__(self):\n" +
		"        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]), time.sleep(66)\n        return str, ()\nslow = Slow()"
	idle := a.open(client.StateMemory, client.Limits{})
	a.prints(idle, holding(200)+stalls, "")
	a.prints("", holding(350)+"\nimport time\ntime.sleep(1)", "")
	if !a.prints(idle, "print(len(x))", "200000000\n").Restored {
		t.Error("it was not moved to the disk")
	}
}

func TestManyIdleSandboxesFitOnTheDisk(t *testing.T) {
	s := testkit.StartServer(t, testkit.ServerOptions{MemoryCap: 512 << 20})
	a, sandboxes := userOf(t, s, "a").retrying(), []string{}
	for i := range 80 {
		sandboxes = append(sandboxes, a.open(client.StateMemory, client.Limits{}))
		a.prints(sandboxes[i], fmt.Sprintf("mine = %d\n%s", i, holding(5)), "")
	}
	for i, id := range sandboxes {
		a.prints(id, "print(mine)", fmt.Sprintln(i))
	}
}

func TestSettingsBoundATenant(t *testing.T) {
	s := testkit.StartServer(t, testkit.ServerOptions{MemoryCap: smallMachine, Args: []string{"--tenant-memory", "300MiB", "--tenant-cpus", "0.25"}})
	a := userOf(t, s, "a")
	first, second := a.open(client.StateMemory, client.Limits{}), a.open(client.StateMemory, client.Limits{})
	a.prints(first, holding(150), "")
	a.prints(second, holding(150), "")
	awaitLog(t, s, "moved to the disk")
	run := testkit.Must(a.try("", holding(400)+"\nimport time\ntime.sleep(200)", client.Limits{}))
	if run.Status != client.StatusKilled || run.LimitHit != client.LimitServerMemory {
		t.Errorf("got %s", run.JSON)
	}
	if used := a.prints("", "import time\nwhile time.process_time() < 0.4: pass", "").Usage; used.CPUMS > 0.35*used.WallMS {
		t.Errorf("with a quarter of a processor a call used %+v", used)
	}
}

func TestAnIdleSandboxCannotBurnAProcessorForEver(t *testing.T) {
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		options, limits := testkit.ServerOptions{Backend: backend}, client.Limits{CPUSeconds: 1}
		if backend == "gvisor" { // which counts time spent waiting for a processor against a call
			options.Args, limits = []string{"--background-cpu", "1s"}, client.Limits{}
		}
		s := testkit.StartServer(t, options)
		a := userOf(t, s, "a")
		id := a.open(client.StateMemory, limits)
		a.prints(id, `import threading, time
gaps = []
def spin():
    last = time.time()
    while True:
        if (now := time.time()) - last > 1: gaps.append(now - last)
        last = now
threading.Thread(target=spin).start()`, "")
		awaitLog(t, s, "used up its processor time.*sandbox="+id)
		testkit.Eventually(t, func() error {
			if testkit.Must(a.Receipt(t.Context(), testkit.Must(a.Sandbox(t.Context(), id)).LastReceipt)).Observed.Reason != "background_cpu" {
				return errors.New("it is not saved yet")
			}
			return nil
		})
		time.Sleep(1500 * time.Millisecond)
		a.prints(id, "time.sleep(0.1)\nprint(len(gaps) > 0, threading.active_count())", "True 2\n")
	})
}

func TestUploadsAndSleepingThreadsCountAgainstTheirTenant(t *testing.T) {
	s := testkit.StartServer(t, testkit.ServerOptions{MemoryCap: 1 << 30})
	a, b := userOf(t, s, "a").retrying(), userOf(t, s, "b")
	quiet := b.open(client.StateMemory, client.Limits{})
	b.prints(quiet, holding(100)+"\nunsavable = (n for n in [1])", "")
	for range 3 {
		id := a.open(client.StateMemory, client.Limits{})
		a.prints(id, "", "")
		time.Sleep(time.Second) // it is counted, and falls quiet
		testkit.Must(a.PutFile(t.Context(), id, "f", io.LimitReader(rand.Reader, 180e6)))
	}
	awaitLog(t, s, `moved to the disk.*tenant=a`)
	sudden := a.open(client.StateMemory, client.Limits{MemoryMiB: 4096})
	a.prints(sudden, "import threading\nthreading.Timer(3, lambda: b'x' * 2_000_000_000).start()\nclass Stuck:\n    def __reduce__(self): threading.Event().wait(20)\nstuck = Stuck()", "")
	awaitLog(t, s, `is killed.*tenant=a`)
	if run := testkit.Must(a.try(sudden, "", client.Limits{})); !run.StateLost {
		t.Errorf("got %s", run.JSON)
	}
	b.prints(quiet, "print(len(x), next(unsavable))", "100000000 1\n")
}
