package engine_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func (r rig) pause(id string) {
	r.t.Helper()
	paused, err := r.Pause(r.t.Context(), ann, id, false)
	r.ok(err)
	r.equal("the status", paused.Status, client.Paused)
}

func (r rig) status(id string) string { return testkit.Must(r.Sandbox(r.t.Context(), ann, id)).Status }

// ticking starts a thread and a child that each note the time, many times a second.
const ticking = `import subprocess, sys, threading
tick = """
import time
while True:
    with open(name, 'a') as file: print(time.time(), file=file)
    time.sleep(0.01)"""
threading.Thread(target=exec, args=(tick, {'name': 'thread'}), daemon=True).start()
child = subprocess.Popen([sys.executable, '-c', 'name = "child"' + tick])
import os, time
while not os.path.exists('child'): time.sleep(0.01)`

func TestAPauseFreezesEveryProcess(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.memory()
		r.prints(id, ticking, "")
		command := r.start(id, "read line; cat uploaded")
		r.pause(id)
		r.pause(id)
		from := time.Now()
		r.put(id, "uploaded", "seen")
		time.Sleep(1500 * time.Millisecond)
		r.equal("the status after an upload", r.status(id), client.Paused)
		during := fmt.Sprintf("%f < float(t) < %f", float64(from.UnixMilli())/1000, float64(time.Now().UnixMilli()-1)/1000)
		r.equal("the status", testkit.Must(r.Resume(t.Context(), ann, id)).Status, client.Running)

		r.ok(r.Tell(t.Context(), ann, id, command, sandbox.Order{Stdin: []byte("\n")}))
		var printed []byte
		testkit.Must(r.Follow(t.Context(), command, 0, func() {}, func(_ string, data []byte) { printed = append(printed, data...) }))
		r.equal("what the command saw", string(printed), "seen")
		got := r.prints(id, `size = os.path.getsize('child')
while os.path.getsize('child') == size: time.sleep(0.01)
print([sum(`+during+` for t in open(name)) for name in ('thread', 'child')], threading.active_count())`, "[0, 0] 2")
		r.equal("the next result", []any{got.Restored, got.StateLost, got.Generation, got.lost()}, "[false false 1 []]")
	})
}

func TestAGuestThatWakesItselfIsEndedAndRestored(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.memory()
		r.prints(id, `import subprocess, sys
x = 1
subprocess.Popen([sys.executable, '-c', """
import ctypes, signal, struct
signal.signal(signal.SIGCONT, lambda *_: None)
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
for seconds in range(1, 100): # a repeating timer is lost if SIGSTOP discards its signal
    assert libc.timer_create(1, struct.pack('Qii48x', 0, signal.SIGCONT, 0), ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, struct.pack('4q', 0, 0, seconds, 0), None) == 0
print(flush=True)
while True: pass"""], stdout=-1).stdout.readline();`, "")
		command := r.start(id, "sleep 110")
		r.pause(id)
		r.equal("the command's end", testkit.Must(follow(t.Context(), command)).Status, client.StatusKilled)
		got := r.prints(id, "print(x)", "1")
		r.equal("the next result", []any{got.Restored, got.StateLost}, "[true false]")
	})
}

func TestAStopSavesVariables(t *testing.T) {
	r := own(t)
	id := r.memory()
	r.prints(id, "x = [1]\nrest = (n for n in x)", "")
	r.ok(r.Drain(t.Context()))
	next := r.sibling()
	got := next.do(id, client.Request{Code: "print(x)", IfGeneration: new(int64(1))})
	r.equal("the first result", []any{got.Stdout, got.Restored, got.StateLost, got.lost()}, "[[1]\n true false [rest]]")
	again := next.run(id, "rest")
	r.equal("the second", []any{again.Restored, again.lost(), strings.Contains(again.Error.Message, "generator")}, "[false [] true]")
	next.wantChain(id, "execution", "saved_variables", "execution", "execution")
}

func TestAPausedSandboxOutlivesItsServer(t *testing.T) {
	r := own(t)
	id := r.memory()
	r.prints(id, "x = 1", "")
	r.pause(id)
	next := r.sibling() // it takes over as after a crash
	r.equal("the status", next.status(id), client.Paused)
	got := next.prints(id, "x += 1\nprint(x)", "2")
	r.equal("the result", []any{got.Restored, got.StateLost, next.status(id)}, "[true false running]")

	// What was saved stays the sandbox's, and what came after is declared lost.
	r.equal("a crash", next.run(id, "import os\nos._exit(0)").StateLost, true)
	r.equal("the result after it", next.prints(id, "print(x)", "1").Restored, true)
	next.wantChain(id, "execution", "saved_variables", "paused", "resumed", "execution", "execution", "execution")
}

func TestAFrozenCopyIsGivenUpForRoom(t *testing.T) {
	r := own(t, func(c *engine.Config) {
		c.Backend.(*watched).shape, c.Pool.MaxBoxes = &box.Shape{Capacity: 1}, 1
	})
	first, second := r.memory(), r.memory()
	r.prints(first, "x = 1", "")
	_, err := r.try(t.Context(), engine.Call{Sandbox: second})
	r.refused(err, client.CodeBusy, "pause")
	r.pause(first)
	r.prints(second, "x = 2", "")
	r.pause(second)
	got := r.prints(first, "print(x)", "1")
	r.equal("the result", []any{got.Restored, got.StateLost}, "[true false]")
}

func TestVariablesThatCannotBeRestoredAreDeclaredLost(t *testing.T) {
	r := own(t)
	id := r.memory()
	r.prints(id, "class Bomb:\n    def __reduce__(self):\n        import os\n        return os._exit, (7,)\nbomb = Bomb()\nopen('f', 'w').write('kept');", "")
	r.ok(r.Drain(t.Context()))
	next := r.sibling()
	got := next.prints(id, "print(open('f').read())", "kept")
	r.equal("the result", []any{got.Restored, got.StateLost, got.Generation, slices.Contains(got.lost(), "bomb")}, "[false true 2 true]")
	next.wantChain(id, "execution", "saved_variables", "state_lost:restore_failed", "execution")
	r.equal("the blobs", r.blobs(id), 1)
}

func TestAPauseThatCannotBeStoredLeavesTheSandboxRunning(t *testing.T) {
	r := own(t)
	id := r.memory()
	r.prints(id, "x = 1", "")
	for _, kind := range []receipt.Kind{receipt.KindSavedVariables, receipt.KindPaused} {
		r.ledger.stall(func(c *store.Commit) {
			if opened(c.Receipt.Envelope).Kind == receipt.KindSavedVariables && kind == receipt.KindPaused {
				r.ledger.fail(store.ErrFull) // from the next one on
			}
		})
		if kind == receipt.KindSavedVariables {
			r.ledger.fail(store.ErrFull)
		}
		r.refused(second(r.Pause(t.Context(), ann, id, false)), client.CodeUnavailable, "disk is full")
		r.ledger.fail(nil)
		r.equal("the status", r.status(id), client.Running)
		r.equal("restored", r.prints(id, "print(x)", "1").Restored, false)
	}
}

func TestASandboxPausesItself(t *testing.T) {
	r := shared(t)
	for filesOnly, printed := range map[bool]string{false: "True kept", true: "False kept"} {
		id := r.memory()
		r.prints(id, "x = open('f', 'w').write('kept')", "")
		command := r.start(id, "sleep 110")
		testkit.Must(r.UpdateSandbox(t.Context(), ann, id, engine.SandboxUpdate{AutoPause: &sandbox.AutoPause{At: time.Now(), FilesOnly: filesOnly}}))
		r.equal("the status", r.status(id), client.Paused)
		r.until("the pause is in the chain", func() bool {
			chain, _, _ := r.Chain(t.Context(), ann, id, engine.Page{})
			return slices.ContainsFunc(chain, func(entry json.RawMessage) bool { return opened(entry).Kind == receipt.KindPaused })
		})
		r.equal("state_lost", r.prints(id, "print('x' in dir(), open('f').read())", printed).StateLost, filesOnly)
		r.equal("the status after a call", r.status(id), client.Running)
		r.ok(r.DeleteSandbox(t.Context(), ann, id))
		_, _ = follow(t.Context(), command)
	}
}

func TestARestoreThatIsKilledIsTriedAgain(t *testing.T) {
	r := own(t)
	id := r.memory()
	r.prints(id, `class Once:
    def __reduce__(self):
        return exec, ("import os\nif not os.path.exists('tried'): os.mkdir('tried'), os.kill(os.getpid(), 9)", {})
x, once = 1, Once()`, "")
	r.ok(r.Drain(t.Context()))
	next := r.sibling()
	r.refused(second(next.try(t.Context(), engine.Call{Sandbox: id})), client.CodeBusy, "cut short")
	r.equal("state_lost", next.prints(id, "print(x)", "1").StateLost, false)
}

func TestVariablesThatNoLongerFitAreGivenUp(t *testing.T) {
	r := shared(t)
	id := r.create(client.SandboxRequest{State: client.StateMemory, Limits: client.Limits{MemoryMiB: 64}})
	r.prints(id, "class Swells:\n    def __reduce__(self): return bytes.ljust, (b'', 80 << 20)\nx = Swells()", "")
	fork := r.fork(id, 1)[0]
	for range 3 {
		got := r.run(fork, "import time\ntime.sleep(100)")
		r.equal("the call", []any{got.Status, got.Restored, got.StateLost}, "[out_of_memory true true]")
	}
	r.equal("restored", r.prints(fork, "print(1)", "1").Restored, false)
}
