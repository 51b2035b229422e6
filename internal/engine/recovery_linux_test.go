package engine_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// crash leaves the store as kill -9 would, and returns the next server.
func (r rig) crash() rig {
	r.ledger.fail(store.ErrUnavailable)
	r.ok(r.Close())
	return r.sibling()
}

func TestCrashLosesOnlyVariables(t *testing.T) {
	r := own(t)
	idle, busy := r.memory(), r.memory()
	r.put(idle, "up", "U")
	r.prints(idle, "x = 1; open('made', 'w').write('M')", "")
	r.prints(busy, "x = 1", "")
	running := r.begin(t.Context(), engine.Call{Sandbox: busy, Request: client.Request{Code: "open('half', 'w').write('H')\n" + sleeper}})
	r.ok(os.WriteFile(filepath.Join(r.config.BlobDir, "workspaces", idle, "UNFINISHED"), []byte("upload"), 0o600))

	r = r.crash()
	r.refused(second(running.wait()), client.CodeUnavailable, "")
	page, _, err := r.Sandboxes(t.Context(), ann, engine.SandboxQuery{})
	r.equal("the listed generations", []any{page[0].Generation, page[1].Generation, err}, "[2 2 <nil>]")
	got := r.prints(idle, "print('x' in dir(), open('up').read(), open('made').read())", "False U M")
	r.equal("the first result", []any{got.StateLost, got.Generation, r.blobs(idle)}, "[true 2 2]")
	r.wantChain(idle, "file_change", "execution", "state_lost:server_lost", "execution")

	lost := r.wantChain(busy, "execution", "failure:server_lost", "state_lost:server_lost")
	r.equal("the call in flight", []any{lost[1].Execution, r.list(busy)}, []any{running.id, ""})

	// The loss is still to be told after another crash.
	r = r.crash()
	got = r.run(busy, "1")
	r.equal("the first result", []any{got.StateLost, got.Generation}, "[true 2]")
}

func TestDeadBoxFailsOnlyItsOwnCalls(t *testing.T) {
	r := own(t)
	idle, busy := r.memory(), r.files()
	r.prints(idle, "x = 1; open('f', 'w').write('kept')", "")
	inSandbox, oneShot := r.sleep(busy), r.sleep("")
	other := engine.Principal{Owner: store.Owner{Tenant: "other"}}
	neighbour := r.begin(t.Context(), engine.Call{Principal: other, Request: client.Request{Code: sleeper}})

	r.backend.kill(0)
	for _, call := range []pending{inSandbox, oneShot} {
		problem := r.refused(second(call.wait()), client.CodeUnavailable, "box")
		r.equal("its entry", opened(testkit.Must(r.ExecutionReceipt(t.Context(), ann, call.id))).ID, opened(problem.Receipt).ID)
	}
	r.ok(r.Cancel(t.Context(), other.Scope(), neighbour.id))
	r.equal("the neighbour", testkit.Must(neighbour.wait()).Status, "cancelled")

	r.prints("", "print(1)", "1")
	r.equal("after a failure, fresh", r.prints(busy, "print(2)", "2").signed.Observed.Fresh, false)
	got := r.prints(idle, "print('x' in dir(), open('f').read())", "False kept")
	r.equal("the loss", []any{got.StateLost, got.Generation}, "[true 2]")
	r.wantChain(busy, "failure:unavailable", "execution")
	r.wantChain(idle, "execution", "state_lost:box_lost", "execution")
	r.equal("the boxes", []any{r.Stats().Boxes, r.Stats().BoxesLost}, "[2 1]")
}

// tripped passes a box's stream on until it is armed, and then does harm once.
type tripped struct {
	io.ReadWriteCloser
	alter, die *atomic.Bool
}

func (s tripped) Read(p []byte) (int, error) {
	n, err := s.ReadWriteCloser.Read(p)
	if n > 0 && s.alter.Swap(false) {
		p[n-1] ^= 1
	}
	return n, err
}

func (s tripped) Write(p []byte) (int, error) {
	if s.die.Swap(false) {
		_ = s.Close()
	}
	return s.ReadWriteCloser.Write(p)
}

func TestBrokenChannels(t *testing.T) {
	var alter, die atomic.Bool
	r := own(t, func(c *engine.Config) {
		c.Backend.(*watched).wrap = func(s io.ReadWriteCloser) io.ReadWriteCloser { return tripped{s, &alter, &die} }
	})
	id := r.memory()
	r.prints(id, "x = 1", "")
	alter.Store(true)
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: id})), client.CodeChannelViolation, "destroyed")
	r.equal("the loss", r.run(id, "x = 1").StateLost, true)
	r.wantChain(id, "execution", "failure:channel_violation", "state_lost:box_lost", "execution")

	// A box that dies while it is given a call's files has run none of the call.
	request := client.Request{Code: "print(open('f').read())", Files: []client.InputFile{{Path: "f", Content: "F"}}}
	die.Store(true)
	got := r.do(id, request)
	r.equal("in a sandbox", []any{got.Stdout, got.StateLost, r.blobs(id)}, "[F\n true 1]")
	die.Store(true)
	r.equal("in a one-shot", r.do("", request).Stdout, "F\n")
}

func TestFullLedgerGivesNoResultAndDamagesNothing(t *testing.T) {
	r := own(t)
	id := r.memory()
	r.prints(id, "x = 1; open('f', 'w').write('old')", "")
	r.ledger.fail(store.ErrFull)
	for _, id := range []string{"", id} {
		call := engine.Call{Sandbox: id, Request: client.Request{Code: "x = 2; open('f', 'w').write('new'); open('g', 'w').write('g')"}}
		r.refused(second(r.try(t.Context(), call)), client.CodeUnavailable, "disk is full")
	}
	r.refused(r.tryPut(id, "f", "upload"), client.CodeUnavailable, "disk is full")
	r.equal("the file meanwhile", []any{r.read(id, "f"), r.blobs(id)}, "[old 1]")

	r.ledger.fail(nil)
	r.prints(id, "import os; print(x, os.listdir(), open('f').read())", "2 ['f'] old")
	r.wantChain(id, "execution", "failure:unavailable", "execution")
}

// smallDisk returns a folder on a tmpfs of 1 MiB, in a mount namespace of its own.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	holder := exec.Command(testkit.Need(t, "unshare"), "-Urm", "sh", "-c", `mount -t tmpfs -o size=1m none "$0" && echo && exec cat`, dir)
	hold, mounted := testkit.Must(holder.StdinPipe()), testkit.Must(holder.StdoutPipe())
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { hold.Close(); _ = holder.Wait() })
	testkit.Must(bufio.NewReader(mounted).ReadByte())
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir)
}

func TestFullDiskGivesAClearErrorAndDamagesNothing(t *testing.T) {
	disk := smallDisk(t)
	r := own(t, func(c *engine.Config) { c.BlobDir, c.Budget.TenantDisk = disk, 1<<30 })
	for _, id := range []string{r.files(), r.memory()} {
		r.put(id, "f", "old")
		r.refused(r.tryPut(id, "f", strings.Repeat("x", 2<<20)), client.CodeUnavailable, "disk is full")
		call := engine.Call{Sandbox: id, Request: client.Request{Code: "open('f', 'w').write('x' * (2 << 20)); open('g', 'w').write('g')"}}
		r.refused(second(r.try(t.Context(), call)), client.CodeUnavailable, "disk is full")
		call.Request = client.Request{Files: []client.InputFile{{Path: "f", ContentBase64: make([]byte, 2<<20)}}}
		r.refused(second(r.try(t.Context(), call)), client.CodeUnavailable, "disk is full")
		r.prints(id, "import os; print(os.listdir(), open('f').read())", "['f'] old")
		r.equal("the blobs", r.blobs(id), 1)
		r.wantChain(id, "file_change", "failure:unavailable", "execution")
	}
}

func TestDamagedBlobIsNeverDelivered(t *testing.T) {
	r := shared(t)
	id := r.files()
	r.put(id, "f", "judged")
	blob := testkit.Must(r.StatFile(t.Context(), ann, id, "f", false)).Blob
	r.ok(os.WriteFile(filepath.Join(r.config.BlobDir, "workspaces", id, blob), []byte("forged"), 0o600))
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: id})), client.CodeUnavailable, `"f"`)
	r.put(id, "f", "again")
	r.prints(id, "print(open('f').read())", "again")
}

func TestIdempotencyKeyRunsOnce(t *testing.T) {
	r := own(t)
	id := r.files()
	call := engine.Call{Sandbox: id, IdempotencyKey: "k", Request: client.Request{
		Code: "import time; print('go', flush=True); time.sleep(0.2); open('log', 'a').write('x'); {'<': 1}",
	}}
	ctx, leave := context.WithCancel(t.Context())
	first := r.begin(ctx, call)
	leave()
	var repeats sync.WaitGroup
	for range 4 {
		repeats.Go(func() {
			got := testkit.Must(r.try(t.Context(), call))
			r.equal("a repeat", []any{got.ID, got.Status}, []any{first.id, "ok"})
		})
	}
	repeats.Wait()

	r = r.crash()
	r.equal("a repeat after a restart", testkit.Must(r.begin(t.Context(), call).wait()), testkit.Must(first.wait()))
	r.equal("the effect", r.read(id, "log"), "x")
	changed := call
	changed.Request.Nonce = "other"
	r.refused(second(r.try(t.Context(), changed)), client.CodeConflict, "another request")
	bob := engine.Call{Principal: engine.Principal{Owner: store.Owner{Tenant: "acme", Subject: "bob"}}, IdempotencyKey: "k"}
	r.equal("another owner's use", testkit.Must(r.try(t.Context(), bob)).ID != first.id, true)

	// An error is no answer.
	again := engine.Call{IdempotencyKey: "again"}
	r.ledger.fail(store.ErrFull)
	r.refused(second(r.try(t.Context(), again)), client.CodeUnavailable, "full")
	r.ledger.fail(nil)
	testkit.Must(r.try(t.Context(), again))
}

func TestOvertakenReplicaCannotForkAChain(t *testing.T) {
	old := own(t)
	id := old.memory()
	old.prints(id, "x = 1; open('f', 'w').write('first')", "")
	usurper := old.sibling()
	usurper.prints(id, "open('f', 'w').write('second')", "")

	late := engine.Call{Sandbox: id, Request: client.Request{Code: "open('f', 'w').write('late')"}}
	old.refused(second(old.try(t.Context(), late)), client.CodeUnavailable, "changed servers")
	usurper.equal("the file", []any{usurper.read(id, "f"), usurper.blobs(id)}, "[second 1]")
	usurper.wantChain(id, "execution", "state_lost:server_lost", "execution")
}

func TestDrainFinishesCallsAndHandsOver(t *testing.T) {
	elsewhere := errors.New("ask its holder")
	replica := func(name string) option {
		return func(c *engine.Config) {
			c.Replica, c.Route = name, func(_ context.Context, holder string) error {
				if holder != name && holder != "" {
					return elsewhere
				}
				return nil
			}
		}
	}
	a := own(t, replica("a"))
	b := a.sibling(replica("b"))
	id := a.memory()
	running, stuck := a.sleep(id), a.sleep("")
	for _, err := range []error{b.tryPut(id, "f", ""), b.Cancel(t.Context(), ann.Scope(), running.id), b.Cancel(t.Context(), ann.Scope(), stuck.id)} {
		b.equal("sent to the holder", errors.Is(err, elsewhere), true)
	}

	body, sender := io.Pipe()
	uploaded := make(chan error)
	go func() { uploaded <- second(a.PutFile(t.Context(), ann, id, sandbox.Upload{Path: "f", Content: body})) }()
	testkit.Must(io.WriteString(sender, "whole"))

	ctx, giveUp := context.WithCancel(t.Context())
	drained := make(chan error)
	go func() { drained <- a.Drain(ctx) }()
	a.until("it drains", func() bool { return errors.Is(a.Ready(t.Context()), problem.ErrDraining) })
	a.refused(second(a.try(t.Context(), engine.Call{})), client.CodeUnavailable, "shutting down")
	a.ok(a.Cancel(t.Context(), ann.Scope(), running.id))
	a.equal("a call under way", testkit.Must(running.wait()).Status, "cancelled")
	a.refused(a.tryPut(id, "g", ""), client.CodeUnavailable, "shutting down")
	time.Sleep(50 * time.Millisecond) // lets a drain that would not wait do its harm
	a.ok(cmp.Or(sender.Close(), <-uploaded))
	b.until("it is handed over", func() bool { return second(b.Sandbox(t.Context(), ann, id)) == nil })
	b.equal("the generation", b.prints(id, "print(open('f').read())", "whole").Generation, 1)

	giveUp()
	a.equal("the drain", <-drained, context.Canceled)
	a.refused(second(stuck.wait()), client.CodeUnavailable, "shutting down")
}
