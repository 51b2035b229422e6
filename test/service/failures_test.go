package service

import (
	"errors"
	"fmt"

	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func kinds(t *testing.T, c caller, last *client.Execution) (all []receipt.Kind) {
	t.Helper()
	chain, err := c.client().History(t.Context(), last.Verified)
	if err != nil {
		t.Fatal(err)
	}
	for _, link := range chain {
		all = append(all, link.Kind)
	}
	return all
}

func TestKillLosesNothingAcknowledged(t *testing.T) {
	s := start(t)
	c, revoked := callerOf(s).as("alice"), tenant(t, s)
	notebook, ended := c.sandbox(t, memory), c.sandbox(t, files)
	c.run(t, notebook, "x = 1\nn = open('made', 'w').write('by the guest')", "")
	c.send(t, "DELETE /api/v1/sandboxes/"+ended, "")
	s.Run(t, "token", "revoke", revoked.token)
	keyed := func() string { return c.send(t, "POST /api/v1/executions", codeBody("1"), "Idempotency-Key", "k").body }
	answer := keyed()
	interrupted := c.begin(t, notebook, sleeper)

	// The kill lands among writes of every kind, each of which leaves a check once acknowledged.
	var (
		mu      sync.Mutex
		checks  []func() error
		count   atomic.Int64
		writers sync.WaitGroup
	)
	for range 4 {
		writers.Go(func() {
			for acknowledge(t, c, count.Add(1), func(check func() error) {
				mu.Lock()
				defer mu.Unlock()
				checks = append(checks, check)
			}) == nil {
			}
		})
	}
	testkit.Eventually(t, func() error { return require(count.Load() > 24, "too few writes") })
	children := descendants(s.Pid())
	s.Kill()
	writers.Wait()
	<-interrupted.done
	testkit.Eventually(t, func() error { return require(!slices.ContainsFunc(children, alive), "a box outlives its server") })
	s.Start(t)

	if len(checks) < 80 {
		t.Fatalf("only %d writes were acknowledged", len(checks))
	}
	for _, check := range checks {
		if err := check(); err != nil {
			t.Error(err)
		}
	}
	c.wantFile(t, notebook, "made", "by the guest")
	c.send(t, "GET /api/v1/sandboxes/"+ended, "").problem(t, 404, "not_found", "")
	revoked.send(t, "GET /api/v1/sandboxes", "").problem(t, 401, "unauthenticated", "")
	if again := keyed(); again != answer {
		t.Errorf("the key's answer was %s and is %s", answer, again)
	}

	c.send(t, "POST /api/v1/sandboxes/"+notebook+"/executions", `{"code": "x", "if_generation": 1}`).problem(t, 409, "conflict", "generation is 2")
	first := c.run(t, notebook, "print('x' in globals())", "False\n")
	if second := c.run(t, notebook, "", ""); !first.StateLost || first.Generation != 2 || second.StateLost {
		t.Errorf("state_lost is %t and then %t, in generation %d", first.StateLost, second.StateLost, first.Generation)
	}
	want := []receipt.Kind{receipt.KindExecution, receipt.KindFailure, receipt.KindStateLost, receipt.KindExecution}
	if got := kinds(t, c, first); !slices.Equal(got, want) {
		t.Errorf("the chain is %v, want %v", got, want)
	}
}

// acknowledge makes a sandbox, uploads to it, and runs code in it and beside it.
func acknowledge(t *testing.T, c caller, n int64, note func(check func() error)) error {
	ctx, api, text := t.Context(), c.client(), strconv.FormatInt(n, 10)
	made, err := api.CreateSandbox(ctx, files)
	if err != nil {
		return err
	}
	note(func() error { _, err := c.client().Sandbox(ctx, made.ID); return err })
	if _, err := api.PutFile(ctx, made.ID, "in", strings.NewReader(text)); err != nil {
		return err
	}
	note(func() error { c.wantFile(t, made.ID, "in", text); return nil })
	for _, sandbox := range []string{made.ID, ""} {
		run, err := api.Do(ctx, client.Request{Code: "open('out', 'w').write('" + text + "')", Limits: patient}, client.Call{Sandbox: sandbox})
		if err != nil {
			return err
		}
		note(func() error {
			if sandbox != "" {
				c.wantFile(t, sandbox, "out", text)
			}
			_, err := c.client().ExecutionReceipt(ctx, run.ID)
			return err
		})
	}
	return nil
}

func require(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// fill takes all the room that a disk has left.
func fill(t *testing.T, path string) {
	t.Helper()
	file := testkit.Must(os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
	defer file.Close()
	if _, err := file.Write(make([]byte, 32<<20)); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
}

func TestFullDiskDamagesNothing(t *testing.T) {
	options, disk := testkit.OnSmallDisk(t, 24)
	options.Args = []string{"--tenant-disk", "1GiB"} // or its share would stop it first
	c := callerOf(testkit.StartServer(t, options))
	kept, large := c.sandbox(t, memory), c.sandbox(t, files)
	c.put(t, kept, "a", "the first")
	c.put(t, large, "big", strings.Repeat("b", 4<<20))
	c.run(t, kept, "x = 1", "")

	// One write that is larger than the disk.
	c.send(t, "PUT /api/v1/sandboxes/"+kept+"/files/a", strings.Repeat("x", 32<<20)).problem(t, 503, "unavailable", "disk is full")
	c.send(t, "POST /api/v1/sandboxes/"+kept+"/executions", codeBody("open('a', 'wb').write(bytes(32 << 20))")).problem(t, 503, "unavailable", "disk is full")
	c.wantFile(t, kept, "a", "the first")
	c.run(t, kept, "print(x, open('a').read())", "1 the first\n")

	// A disk with no room even for a receipt.
	var acknowledged []string
	exhaust := func() {
		for range 20_000 {
			fill(t, filepath.Join(disk, "filler"))
			got := c.send(t, "PUT /api/v1/sandboxes/"+large+"/files/empty", "")
			if got.status == 200 {
				continue
			}
			if got = c.send(t, "POST /api/v1/executions", codeBody("1")); got.status != 200 {
				got.problem(t, 503, "unavailable", "disk is full")
				return
			}
			acknowledged = append(acknowledged, decode[client.Result](t, got, 200).ID)
		}
		t.Fatal("the ledger never ran out of room")
	}
	exhaust()
	c.wantFile(t, kept, "a", "the first")
	testkit.Eventually(t, func() error {
		exhaust() // a probe's write is smaller than a receipt, and may fit for a while
		return require(c.send(t, "GET /readyz", "").status == 503, "a server that can store nothing is ready")
	})

	// It starts like that too, and its callers can make room.
	c.server.Kill()
	c.server.Start(t)
	c.wantFile(t, kept, "a", "the first")
	exhaust()
	if got := c.send(t, "DELETE /api/v1/sandboxes/"+large, ""); got.status != 204 {
		t.Fatalf("deleting on a full disk: %v", got)
	}
	c.awaitStatus(t, "GET /readyz", 200)
	last := c.run(t, kept, "print(open('a').read())", "the first\n")
	if chain := kinds(t, c, last); !slices.Contains(chain, receipt.KindFailure) {
		t.Errorf("the call that had no result is not in the chain %v", chain)
	}
	for _, id := range acknowledged {
		if _, err := c.client().ExecutionReceipt(t.Context(), id); err != nil {
			t.Error(err)
		}
	}
}

func TestDeadBoxOrZygoteFailsOnlyItsOwnCalls(t *testing.T) {
	s := start(t)
	bystander := callerOf(s)
	beside := bystander.sandbox(t, memory)
	bystander.run(t, beside, "x = 'safe'", "")
	waiting := bystander.begin(t, "", sleeper)

	for _, part := range []string{"box", "zygote"} {
		t.Run(part, func(t *testing.T) {
			c := tenant(t, s)
			sandbox := c.sandbox(t, memory)
			c.run(t, sandbox, "x = 1\nn = open('f', 'w').write('kept')", "")
			call := c.begin(t, sandbox, "import ctypes\nctypes.CDLL(None).prctl(15, b'marked-"+part+"')\n"+sleeper)

			line := ancestry(t, s.Pid(), "marked-"+part) // the box's first process, ..., zygote, init, guest
			victim := line[0]
			if part == "zygote" {
				victim = line[slices.IndexFunc(line, func(pid int) bool { return strings.HasPrefix(status(pid, "Name"), "python") })]
			}
			if err := syscall.Kill(victim, syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			call.wantProblem(t, client.CodeUnavailable)

			if run := c.run(t, sandbox, "print('x' in globals(), open('f').read())", "False kept\n"); !run.StateLost || run.Generation != 2 {
				t.Errorf("state_lost is %t in generation %d", run.StateLost, run.Generation)
			}
			c.run(t, "", "print(1)", "1\n")
			if run := bystander.run(t, beside, "print(x)", "safe\n"); run.StateLost {
				t.Error("another tenant's variables are said to be lost")
			}
		})
	}
	if err := bystander.client().Cancel(t.Context(), waiting.id); err != nil {
		t.Fatal(err)
	}
	waiting.wantStatus(t, client.StatusCancelled)
	if lost := metric(t, s, "sealbox_boxes_lost_total"); lost != 2 {
		t.Errorf("%v boxes are counted as lost", lost)
	}
}
