package conformance_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// unruly guests run within unrulyLimits, which alone stop them.
var unruly = map[string]string{
	"forks for ever":    "while True:\n  try: os.fork()\n  except OSError: time.sleep(0.05)",
	"threads for ever":  "import _thread\nwhile True: _thread.start_new_thread(time.sleep, (60,))",
	"eats in children":  "os.fork(); os.fork(); held = []\nwhile True: held.append(b'x' * (1 << 22))",
	"eats in files":     "fd = os.memfd_create('x')\nfor _ in range(600): os.write(fd, bytes(1 << 20))",
	"eats after it":     "if os.fork() == 0:\n  time.sleep(0.05); held = []\n  while True: held.append(b'x' * (1 << 22))",
	"fills its folders": "for d in '.', '/tmp', '/dev/shm':\n  try: open(d + '/f', 'wb').write(bytes(20 << 20))\n  except OSError: pass",
	"opens descriptors": "for _ in range(2000): os.write(os.pipe()[1], b'x')",
	"opens terminals":   "for _ in range(200): os.openpty()",
	"stops itself":      "os.kill(os.getpid(), 19)",
	"closes everything": "os.closerange(0, 1024); time.sleep(60)",
	"becomes another":   "os.execv('/bin/sh', ['sh', '-c', 'echo x >&4; kill -SEGV $$'])",
	"crashes":           "import ctypes; ctypes.string_at(0)",
	"overflows":         "sys.setrecursionlimit(10**9); f = lambda _: list(map(f, [1])); f(1)",
	"breaks python":     "sys.modules.clear(); __import__('builtins').__dict__.clear(); 1",
	"never ends":        "import atexit, signal; signal.signal(2, signal.SIG_IGN); atexit.register(time.sleep, 60); time.sleep(60)",
	"floods its report": "for _ in range(3): os.write(4, b'\\x1eD\\0\\0\\0\\0' * 100000)",
	"shows bad values": `class V:
  def _repr_mimebundle_(self, **k):
    return {"application/json": {"\ud800": float("nan"), 1: 1e400}, "": b"\xff", "text/plain": "\ud800\0"}
display(V())
raise type("\u202e" * 5000, (Exception,), {})("\ud800" * 5000)`,
	"locks its workspace": "os.makedirs('a/b'); open('a/b/c', 'w'); os.chmod('a/b/c', 0); os.chmod('a', 0); os.chmod('.', 0)",
	"changes files for ever": `if os.fork() == 0:
  while True:
    os.mkdir("a"); open("a/f", "w").write("x" * 99999); os.rename("a", "b"); os.symlink("/", "a")
    os.unlink("a"); os.truncate("b/f", 0); os.unlink("b/f"); os.rmdir("b")
time.sleep(0.05)`,
	"leaves what outlives it": `import ctypes, socket
a, b = socket.socketpair(); socket.send_fds(a, [b"x"], [a.fileno(), b.fileno()])
libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
if (made := libc.shmget(0, 40 << 20, 0o1600)) >= 0: ctypes.memset(libc.shmat(made, 0, 0), 1, 40 << 20)`,
}

// endless guests are stopped by nothing but time, so they get little of it.
var endless = []string{"forks for ever", "stops itself", "closes everything", "never ends"}

var unrulyLimits = client.Limits{TimeoutSeconds: 60, MemoryMiB: 96, Processes: 12, WorkspaceMiB: 8, OutputBytes: 4096}

// A grader must not be able to mistake cheating for an outage. Each guest gets
// a result, and so do the call after it and the calls of a busy neighbour.
func TestNoGuestCausesAnOutage(t *testing.T) {
	t.Parallel()
	onEachInstallation(t, func(t *testing.T, i *installation) {
		states := []client.State{client.StateNone, client.StateFiles, client.StateVariables, client.StateMemory}
		// To save time, each guest has one state on each installation, and not the same one.
		thorough := testkit.Thorough()
		if i == asAnother[1] && !thorough {
			t.Skip("SEALBOX_TEST_THOROUGH=1 runs every guest in every state here too")
		}
		shift := map[string]int{"namespaces-rootless": 1, "gvisor-root": 2}[i.name()]
		neighbour := open(t, i.client, client.StateMemory)
		run(t, i.client, neighbour, client.Request{Code: "kept = 42"})
		for n, name := range slices.Sorted(maps.Keys(unruly)) {
			for m, state := range states {
				if thorough || m == (n+shift)%len(states) {
					t.Run(name+"/"+string(state), func(t *testing.T) { misbehave(t, i.client, state, name, neighbour) })
				}
			}
		}
	})
}

func misbehave(t *testing.T, c *client.Client, state client.State, name, neighbour string) {
	var sandbox string
	if state != client.StateNone {
		made, err := c.CreateSandbox(t.Context(), client.SandboxRequest{State: state, Limits: unrulyLimits})
		testkit.Check(t, err)
		sandbox = made.ID
		defer func() { testkit.Check(t, c.DeleteSandbox(context.WithoutCancel(t.Context()), sandbox)) }()
	}
	expect := func(sandbox, code, want string) {
		if got, err := c.Do(t.Context(), client.Request{Code: code}, client.Call{Sandbox: sandbox}); err != nil {
			t.Errorf("a neighbour got %v", err)
		} else if got.Stdout != want || got.Status != client.StatusOK {
			t.Errorf("a neighbour got %s", got.JSON)
		}
	}
	var beside sync.WaitGroup
	call := client.Call{Sandbox: sandbox, Started: func(string) {
		beside.Go(func() { expect(neighbour, "print(kept)", "42\n") })
	}}
	request := client.Request{Code: "import os, sys, time\n" + unruly[name], Limits: unrulyLimits}
	if slices.Contains(endless, name) {
		request.Limits.TimeoutSeconds = 0.4
	}
	got, err := c.Do(t.Context(), request, call)
	beside.Wait()
	if err != nil {
		t.Fatalf("the guest got %v", err)
	}
	if got.Error != nil && (got.Error.Name == "SyntaxError" || got.Error.Name == "NameError") {
		t.Errorf("the guest is miswritten: %s", got.Error.Traceback)
	}
	if sandbox != "" {
		// Its own sandbox may be spoilt, but must answer.
		run(t, c, sandbox, client.Request{Code: "pass", Limits: client.Limits{TimeoutSeconds: 1}})
	}
	expect("", "print(1 + 1)", "2\n")
	expect(neighbour, "print(kept)", "42\n")
}
