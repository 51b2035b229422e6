package service

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
)

func TestManyCallersGetTheirOwnAnswers(t *testing.T) {
	for name, flags := range map[string][]string{"within the queue": nil, "past the queue": {"--max-running", "4", "--max-queue", "16"}} {
		t.Run(name, func(t *testing.T) {
			s := start(t, flags...)
			tenants := []caller{callerOf(s), tenant(t, s)}
			counter := tenants[0].sandbox(t, memory)
			tenants[0].run(t, counter, "n = 0", "")

			var callers sync.WaitGroup
			var answered, refused, counted atomic.Int64
			gun := make(chan struct{})
			for i := range 256 {
				c, sandbox, mine := tenants[i%2], "", fmt.Sprint("caller ", i)
				request := client.Request{
					Code:  "import os, sys\nprint(input(), os.environ['WHO'], open('who').read())\nprint(os.environ['WHO'], file=sys.stderr)",
					Stdin: mine, Env: map[string]string{"WHO": mine}, Files: []client.InputFile{{Path: "who", Content: mine}}, Limits: patient,
				}
				want := mine + " " + mine + " " + mine + "\n" + mine + "\n"
				if i%8 == 0 {
					sandbox, request, want = counter, client.Request{Code: fmt.Sprintf("n += 1\nprint(%q)", mine), Limits: patient}, mine+"\n"
				} else {
					c = c.as(mine)
				}
				callers.Go(func() {
					<-gun
					run, err := c.client().Do(t.Context(), request, client.Call{Sandbox: sandbox})
					problem, _ := errors.AsType[*client.Problem](err)
					switch {
					case problem != nil && problem.Status == 429 && problem.Code == client.CodeBusy && problem.RetryAfter > 0:
						refused.Add(1)
					case err != nil || run.Status != client.StatusOK || run.Stdout+run.Stderr != want:
						t.Errorf("%s: got %+v, %v", mine, run, err)
					case sandbox != "":
						counted.Add(1)
						fallthrough
					default:
						answered.Add(1)
					}
				})
			}
			close(gun)
			callers.Wait()
			if flags == nil && refused.Load() > 0 || answered.Load() < 16 {
				t.Errorf("%d were answered and %d refused", answered.Load(), refused.Load())
			}
			kinds(t, tenants[0], tenants[0].run(t, counter, "print(n)", fmt.Sprintln(counted.Load())))
		})
	}
}

// The 429 comes while nothing ahead of it can end, so it has waited for nothing.
func TestBusyComesOnlyPastTheQueue(t *testing.T) {
	s := start(t, "--max-running", "1", "--tenant-running", "1", "--max-queue", "2", "--tenant-sandboxes", "1")
	c := callerOf(s)
	ahead := c.begin(t, "", sleeper)
	var queued sync.WaitGroup
	for range 2 {
		queued.Go(func() {
			if run, err := c.client().Run(t.Context(), client.Request{Code: "1", Limits: patient}); err != nil || run.Status != client.StatusOK {
				t.Errorf("a queued call: %+v, %v", run, err)
			}
		})
	}
	awaitMetric(t, s, "sealbox_executions_queued", 2)
	for _, accept := range []string{"application/json", "text/event-stream"} {
		got := c.send(t, "POST /api/v1/executions", codeBody("1"), "Accept", accept)
		if got.problem(t, 429, "busy", "waiting"); got.header.Get("Retry-After") == "" {
			t.Error("there is no Retry-After")
		}
	}
	c.sandbox(t, files)
	c.send(t, "POST /api/v1/sandboxes", "").problem(t, 429, "busy", "quota of 1")
	c.send(t, "POST /api/v1/executions/"+ahead.id+"/cancel", "")
	queued.Wait()
}

// The hog never ends by itself, so whatever answers has not waited for it.
func TestControlCallsAnswerBesideAHog(t *testing.T) {
	c := tenant(t, shared(t))
	sandbox := c.sandbox(t, client.SandboxRequest{Limits: client.Limits{MemoryMiB: 256, Processes: 16}})
	c.put(t, sandbox, "before", "1")
	hog := c.begin(t, sandbox, `
import os
for _ in range(7):
    if os.fork() == 0:
        while True: pass
held = bytearray(b"x") * (190 << 20)
print("up", flush=True)
while True:
    held[::4096] = bytes(len(held) // 4096)
`)
	base := "/api/v1/sandboxes/" + sandbox
	for _, line := range []string{"GET /healthz", "GET /readyz", "GET /api/v1/sandboxes", "GET " + base, "GET " + base + "/files", "DELETE " + base + "/files/before"} {
		if got := c.send(t, line, ""); got.status/100 != 2 {
			t.Errorf("%s: got %v", line, got)
		}
	}
	c.put(t, sandbox, "during", "2")
	c.wantFile(t, sandbox, "during", "2")
	c.run(t, "", "print('neighbour')", "neighbour\n")
	c.send(t, "POST /api/v1/executions/"+hog.id+"/cancel", "")
	hog.wantStatus(t, client.StatusCancelled)
	c.run(t, sandbox, "import os; print(os.listdir())", "['during']\n")
}

func TestLargeFileIsStreamed(t *testing.T) {
	const size, allowedKiB = 500_000_000, 64_000_000 >> 10
	s := start(t)
	c := callerOf(s)
	sandbox := c.sandbox(t, files)
	c.run(t, sandbox, "", "")
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", s.Pid()), []byte("5"), 0); err != nil {
		t.Logf("the peak so far counts too: %v", err)
	}
	before := number(s.Pid(), "VmRSS")

	sent, err := c.client().PutFile(t.Context(), sandbox, "large", io.LimitReader(rand.NewChaCha8([32]byte{}), size))
	if err != nil || sent.Size != size {
		t.Fatalf("got %+v, %v", sent, err)
	}
	content, err := c.client().GetFile(t.Context(), sandbox, "large")
	if err != nil {
		t.Fatal(err)
	}
	defer content.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, content); err != nil || hex.EncodeToString(sum.Sum(nil)) != sent.SHA256 {
		t.Errorf("other bytes came back: %v", err)
	}
	// And into the box.
	c.run(t, sandbox, "import os; print(os.path.getsize('large'))", fmt.Sprintln(size))

	rise := number(s.Pid(), "VmHWM") - before
	t.Logf("the server's peak memory rose by %d KiB", rise)
	if before == 0 || rise >= allowedKiB {
		t.Errorf("the server's memory rose from %d KiB by %d KiB", before, rise)
	}
}
