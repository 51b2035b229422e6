package engine_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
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
