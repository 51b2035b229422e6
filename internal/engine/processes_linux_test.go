package engine_test

import (
	"context"
	"fmt"
	"io"
	"sync"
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

func (r rig) start(id, command string) *sandbox.Process {
	return testkit.Must(r.Start(r.t.Context(), ann, id, client.ProcessRequest{Command: command}, nil))
}

func follow(ctx context.Context, p *sandbox.Process) (client.Process, error) {
	p.Wait(ctx)
	return p.Info(ctx)
}

func TestAnEndedProcessesFilesShowAmongOtherProcesses(t *testing.T) {
	r := shared(t)
	id := r.memory()
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := range 10 {
				name := fmt.Sprint(caller, "-", i)
				testkit.Must(follow(t.Context(), r.start(id, "echo >"+name)))
				if content, _, err := r.OpenFile(t.Context(), ann, id, name); err != nil {
					t.Error(err)
				} else {
					content.Close()
				}
			}
		})
	}
	callers.Wait()
}

func TestOrdersForStdinWaitTheirTurn(t *testing.T) {
	r := shared(t)
	id := r.memory()
	w := r.start(id, "head -c 200 >got")
	var senders sync.WaitGroup
	for range 200 {
		senders.Go(func() {
			if err := r.Tell(t.Context(), ann, id, w, sandbox.Order{Stdin: []byte("x")}); err != nil {
				t.Error(err)
			}
		})
	}
	if senders.Wait(); t.Failed() {
		return
	}
	testkit.Must(follow(t.Context(), w))
	r.equal("the file", len(r.read(id, "got")), 200)
}

func TestADrainLetsAWatchedProcessEnd(t *testing.T) {
	r := own(t)
	id := r.memory()
	w := r.start(id, "sleep 1; echo -n whole >f")
	drained := make(chan error)
	go func() { drained <- r.Drain(t.Context()) }()
	end, err := follow(t.Context(), w)
	r.ok(err)
	r.ok(<-drained)
	r.equal("the end", []any{end.Status, r.sibling().read(id, "f")}, "[exited whole]")
}

func TestAFailingStoreLosesNothingOfAProcess(t *testing.T) {
	r := own(t)
	id := r.memory()
	w := r.start(id, "until [ -e /dev/shm/go ]; do sleep 0.05; done; echo -n theirs >out; touch /dev/shm/done")
	r.ledger.fail(store.ErrFull)
	_, err := r.try(t.Context(), engine.Call{Sandbox: id, Request: client.Request{
		Code: "import os, time\nopen('/dev/shm/go', 'w').close()\nwhile not os.path.exists('/dev/shm/done'): time.sleep(0.05)",
	}})
	r.refused(err, client.CodeUnavailable, "full")
	r.refused(second(follow(t.Context(), w)), client.CodeUnavailable, "full")
	r.ledger.fail(nil)
	r.prints(id, "print(open('out').read())", "theirs")
	r.equal("the file", r.read(id, "out"), "theirs")
	ends := 0
	chain, _, err := r.Chain(t.Context(), ann, id, engine.Page{Limit: 100})
	r.ok(err)
	for _, entry := range chain {
		if opened(entry).Kind == receipt.KindProcessEnd {
			ends++
		}
	}
	r.equal("the count of ends", ends, 1)
}

func TestADeadInterpretersLastWritesAreSaved(t *testing.T) {
	r := own(t)
	id := r.memory()
	r.prints(id, "import os, threading\nthreading.Timer(0.3, lambda: [open('f', 'w').write('last'), os._exit(1)]).start()", "")
	time.Sleep(2 * time.Second)
	request := client.Request{Code: "pass", IfGeneration: new(int64(1))}
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: id, Request: request})), client.CodeConflict, "generation")
	r.equal("the file", r.read(id, "f"), "last")
}

// awaitOutput waits until a process has printed something. Unlike a wait for its end, that saves no files.
func (r rig) awaitOutput(p *sandbox.Process) {
	r.t.Helper()
	output := testkit.Must(p.Output(r.t.Context(), sandbox.OutputQuery{Stream: client.EventStdout, Follow: true}))
	defer output.Close()
	r.ok(second(io.ReadFull(output, make([]byte, 1))))
}

func TestAnUploadFindsWhatAProcessHasJustMade(t *testing.T) {
	r := shared(t)
	id := r.memory()
	r.awaitOutput(r.start(id, "mkdir real; ln -s real link; echo; cat"))
	r.put(id, "link/f", "through")
	r.equal("the files", r.list(id), "real/f")

	r.awaitOutput(r.start(id, "echo -n precious >notes; echo; cat"))
	r.refused(r.tryPut(id, "notes/f", ""), client.CodeConflict, "is a file")
	r.equal("the file", r.read(id, "notes"), "precious")
}

func TestWhatCouldNotBeStoredBesideACellIsAskedForAgain(t *testing.T) {
	r := own(t)
	id := r.memory()
	const cell = `import os, time
open('log', 'w').write('kept'); print(flush=True)
while not os.path.exists('go'): time.sleep(0.02)`
	running := r.begin(t.Context(), engine.Call{Sandbox: id, Request: client.Request{Code: cell}})
	r.ledger.fail(store.ErrFull)
	r.equal("the files that a full store has", r.list(id), "")
	r.ledger.fail(nil)
	r.equal("the files once it has room", r.list(id), "log")
	r.put(id, "go", "")
	r.equal("the cell's files", testkit.Must(running.wait()).paths(), "log")
}

func TestACallerWhoLeavesDuringARestoreEndsNoProcess(t *testing.T) {
	r := shared(t)
	id := r.memory()
	r.prints(id, `class Slow:
    def __reduce__(self): return exec, ("import time; open('/dev/shm/restoring', 'w'); time.sleep(1)",)
slow, x = Slow(), 1`, "")
	r.ok(second(r.Pause(t.Context(), ann, id, false)))
	p := r.start(id, "rm -f /dev/shm/restoring; until [ -e /dev/shm/restoring ]; do sleep 0.02; done; echo; cat")
	r.run(id, "import os; os._exit(1)")
	ctx, leave := context.WithCancel(t.Context())
	left := make(chan error)
	go func() { left <- second(r.try(ctx, engine.Call{Sandbox: id, Request: client.Request{Code: "pass"}})) }()
	r.awaitOutput(p)
	leave()
	<-left
	r.prints(id, "print(x)", "1")
	r.equal("the process", testkit.Must(p.Info(t.Context())).Status, client.StatusRunning)
}

func TestAProcessThatLosesItsBoxToAnotherSandboxSaysSo(t *testing.T) {
	r := own(t, shaped(box.Shape{Capacity: 1, OneOwner: true}), func(c *engine.Config) { c.Pool.MaxBoxes = 1 })
	id := r.memory()
	p := r.start(id, "cat")
	r.ok(second(r.Pause(t.Context(), ann, id, false)))
	r.prints("", "print(1)", "1")
	end := testkit.Must(follow(t.Context(), p))
	r.equal("the end", []any{end.Status, end.Reason}, "[killed box_lost]")
}

func TestATerminalWithNoInputGetsItsEnd(t *testing.T) {
	r := shared(t)
	request := client.ProcessRequest{Command: "cat", Terminal: &client.Terminal{Cols: 80, Rows: 24}, CloseStdin: true, TimeoutSeconds: 10}
	p := testkit.Must(r.Start(t.Context(), ann, r.memory(), request, nil))
	r.equal("the end", testkit.Must(follow(t.Context(), p)).Status, client.StatusExited)
}
