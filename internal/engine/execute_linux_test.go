package engine_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestOneShotDeliversWhatItsReceiptNames(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		request := client.Request{
			Code: `import os, sys
print(sys.stdin.read(), os.environ['WHO'], open('in/a.txt').read(), sys.argv[1])
sys.stderr.buffer.write(b'\xff')
os.mkdir('out'); open('out/b.bin', 'wb').write(b'\0\1'); open('empty', 'w').close()
open('same', 'w').write('same'); open('changed', 'w').write('new')
6 * 7`,
			Stdin: "in", Env: map[string]string{"WHO": "me"}, Args: []string{"arg"}, Nonce: "n-1",
			Files: []client.InputFile{{Path: "./in//a.txt", Content: "hi"}, {Path: "same", Content: "same"}, {Path: "changed", ContentBase64: []byte("old")}},
		}
		got := r.do("", request)
		value, _ := got.Value.Text("text/plain")
		r.equal("the result", []any{got.Status, *got.ExitCode, got.Stdout, got.Stderr, got.StderrBase64, value}, "[ok 0 in me hi arg\n \uFFFD [255] 42]")
		r.equal("the files", got.paths(), "changed empty out/b.bin")
		r.equal("a file's content", got.Files[2].Content, []byte{0, 1})
		r.ok(got.signed.Check(receipt.Demands{
			Code: receipt.Digest([]byte(request.Code)), Stdin: receipt.Digest([]byte("in")), Variables: receipt.VariablesDigest(request.Env),
			Files: []receipt.File{{Path: "in/a.txt", SHA256: receipt.Digest([]byte("hi"))}},
			Nonce: new("n-1"), Subject: new("ann"), Sandbox: new(""), Fresh: true,
		}))
		seen := got.signed.Observed
		r.equal("the place", []any{seen.Backend, seen.Environment}, []any{r.backend.Name(), r.config.Environment.Digest})
		r.equal("the stored receipt", opened(testkit.Must(r.ExecutionReceipt(t.Context(), ann, got.ID))).ID, got.signed.ID)
		r.prints("", "import os; print(os.listdir(), 'WHO' in os.environ)", "[] False")
	})
}

const (
	memoryHog = "x = []\nwhile True: x.append(b'x' * (8 << 20))"
	forkHog   = "import os, time\nwhile True:\n    if os.fork() == 0: time.sleep(100)"
	diskHog   = "f = open('big', 'wb', 0)\nwhile True: f.write(bytes(1 << 20))"
)

func TestEachEndingHasItsStatus(t *testing.T) {
	type limits = client.Limits
	onEachBackend(t, func(t *testing.T, r rig) {
		for _, c := range []struct {
			language, code string
			limits         limits
			want           string // status, exit code, exception and limit
		}{
			{"", "", limits{}, "ok 0"},
			{"", "{}['region']", limits{}, "error 1 KeyError"},
			{"", "raise KeyboardInterrupt", limits{}, "error KeyboardInterrupt"},
			{"", "import sys; sys.exit(0)", limits{}, "exited 0"},
			{"", "import atexit, os; atexit.register(os._exit, 3)", limits{}, "exited 3"},
			{"", "import os; os.kill(os.getpid(), 11)", limits{}, "killed"},
			{"", sleeper, limits{TimeoutSeconds: 0.05}, "timeout timeout_seconds"},
			{"", "while True: pass", limits{CPUSeconds: 0.1}, "timeout cpu_seconds"},
			{"", memoryHog, limits{MemoryMiB: 64}, "out_of_memory memory_mib"},
			{"", diskHog, limits{WorkspaceMiB: 2}, "error 1 OSError workspace_mib"},
			{"", "print('x' * 100)", limits{OutputBytes: 10}, "ok 0 output_bytes"},
			{"bash", "echo $((6 * 7))", limits{}, "ok 0"},
			{"bash", "exit 5", limits{}, "exited 5"},
			{"bash", "sleep 100", limits{TimeoutSeconds: 0.05}, "timeout timeout_seconds"},
		} {
			got := r.do("", client.Request{Language: c.language, Code: c.code, Limits: c.limits})
			parts := []string{string(got.Status)}
			if got.ExitCode != nil {
				parts = append(parts, fmt.Sprint(*got.ExitCode))
			}
			if got.Error != nil {
				parts = append(parts, got.Error.Name)
			}
			if strings.TrimSpace(strings.Join(append(parts, got.LimitHit), " ")) != c.want {
				t.Errorf("%q should end as %q: %v", c.code, c.want, got)
			}
		}
		if got := r.do("", client.Request{Code: forkHog, Limits: limits{Processes: 4}}); got.Error == nil || got.Error.Name != "BlockingIOError" {
			t.Errorf("endless forking should be refused: %v", got)
		}
	})
}

// One allocation outruns the watchdog, so on gVisor the host kills the whole box.
func TestMemoryKillIsAStatusInEveryState(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		small := client.Limits{MemoryMiB: 64}
		id := r.create(client.SandboxRequest{State: client.StateMemory, Limits: small})
		r.prints(id, "x = 1; open('kept', 'w').write('yes')", "")
		got := r.run(id, "import mmap\nm = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)\nm.write(b'x' * (1 << 30))")
		r.equal("the ending", []any{got.Status, got.LimitHit, got.StateLost, got.Generation}, "[out_of_memory memory_mib true 2]")
		got = r.prints(id, "print(open('kept').read(), 'x' in dir())", "yes False")
		r.equal("the next call", []any{got.StateLost, got.Generation}, "[false 2]")
		r.wantChain(id, "execution", "execution", "execution")
	})
}

func TestOutputIsCutAtItsLimit(t *testing.T) {
	r := shared(t)
	got := r.do("", client.Request{Code: "import sys; print('é' * 50); sys.stderr.write('fits')", Limits: client.Limits{OutputBytes: 5}})
	r.equal("the output", []any{got.Stdout, len(got.StdoutBase64), got.Stderr, got.Truncated}, "[éé\uFFFD 5 fits map[stdout:{5 101}]]")
}

func TestFilesPastTheInlineLimitKeepTheirDigests(t *testing.T) {
	r := own(t, func(c *engine.Config) { c.Bounds.InlineBytes = 10 })
	const code = "open('a', 'w').write('x' * 6); open('b', 'w').write('y' * 6); open('c', 'w').write('z')"
	got := r.run("", code)
	r.equal("omitted", []bool{got.Files[0].Omitted, got.Files[1].Omitted, got.Files[2].Omitted}, "[false true false]")
	r.equal("the digest", got.Files[1].SHA256, receipt.Digest([]byte("yyyyyy")))
	r.equal("omitted when asked", r.do("", client.Request{Code: code, InlineFiles: new(false)}).Files[2].Omitted, true)

	big := []client.InputFile{{Path: "a", Content: "123456"}, {Path: "b", Content: "123456"}}
	r.refused(second(r.try(t.Context(), engine.Call{Request: client.Request{Files: big}})), client.CodeTooLarge, "limit of 10")
}

func TestOddFilesYieldAResult(t *testing.T) {
	const code = `import os, socket
open('plain', 'w').write('p')
os.symlink('/etc/passwd', 'link'); os.symlink('/', 'root'); os.mkfifo('fifo')
open('sparse', 'w').truncate(1 << 40)
open(b'\xff', 'w').close(); open('new\nline', 'w').close()
for _ in range(12): os.mkdir('d' * 200); os.chdir('d' * 200)
open('deep', 'w').close()
os.chmod('/workspace', 0)`
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.files()
		for _, id := range []string{"", id} {
			got := r.run(id, code)
			r.equal("the result", []any{got.Status, got.paths(), got.LimitHit},
				[]any{"ok", "%FF " + strings.Repeat(strings.Repeat("d", 200)+"/", 12) + "deep new\nline plain", "workspace_mib"})
			r.equal("what is not kept", got.NotKept[len(got.NotKept)-1], "{sparse workspace_mib}")
		}
		r.refused(third(r.OpenFile(t.Context(), ann, id, "link")), client.CodeNotFound, "link")
		r.put(id, "root/tmp/x", "inside")
		r.put(id, "fifo", "no longer")
		r.prints(id, "import os; print(os.path.islink('root'), open('/tmp/x').read(), open('fifo').read())", "True inside no longer")
		r.ok(r.DeleteSandbox(t.Context(), ann, id))
	})
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	r := shared(t)
	type request = client.Request
	file := func(paths ...string) (r request) {
		for _, path := range paths {
			r.Files = append(r.Files, client.InputFile{Path: path})
		}
		return r
	}
	for cause, bad := range map[string]request{
		"ruby":            {Language: "ruby"},
		"not both":        {Stdin: "a", StdinBase64: []byte("b")},
		"LD_PRELOAD":      {Env: map[string]string{"LD_PRELOAD": "x"}},
		"nowhere":         {Environment: "nowhere"},
		"../default":      {Environment: "../default"},
		"timeout_seconds": {Limits: client.Limits{TimeoutSeconds: 3601}},
		"memory_mib":      {Limits: client.Limits{MemoryMiB: -1}},
		"nonce":           {Nonce: "a\x00"},
		`".."`:            file("a/../../b"),
		"outside":         file("/etc/passwd"),
		"twice":           file("a", "./a"),
		"inside it":       file("a", "a/b"),
		"cannot be":       file("a/b", "a"),
	} {
		r.refused(second(r.try(t.Context(), engine.Call{Request: bad})), client.CodeInvalidRequest, cause)
	}
	r.refused(second(r.try(t.Context(), engine.Call{Request: request{Code: strings.Repeat("#", 4<<20+1)}})), client.CodeTooLarge, "code")
	big := request{Files: []client.InputFile{{Path: "a", ContentBase64: make([]byte, 1<<20+1)}}, Limits: client.Limits{WorkspaceMiB: 1}}
	r.refused(second(r.try(t.Context(), engine.Call{Request: big})), client.CodeTooLarge, "workspace_mib")
}

func TestAOneShotIsOfTheFirstGeneration(t *testing.T) {
	r := shared(t)
	r.equal("the status", r.do("", client.Request{IfGeneration: new(int64(1))}).Status, client.StatusOK)
	r.refused(second(r.try(t.Context(), engine.Call{Request: client.Request{IfGeneration: new(int64(2))}})), client.CodeConflict, "generation is 1")
}

func TestBashIsCompletedOnlyIfItSucceeds(t *testing.T) {
	r := shared(t)
	for code, want := range map[string]bool{"true": true, "exit 3; true": false, "kill -9 $$; true": false} {
		r.equal(code, r.do("", client.Request{Language: client.Bash, Code: code}).signed.Reported.Completed, want)
	}
}

func TestEventsAddUpToTheResult(t *testing.T) {
	r := shared(t)
	var order []string
	text := map[string]string{}
	release := make(chan struct{})
	call := engine.Call{Request: client.Request{Code: `import os
for b in 'añ€😀'.encode() * 50: os.write(1, bytes([b]))
print('€' * 100000); os.write(2, b'err'); display('shown')`}}
	call.Events = func(event engine.Event) {
		if event.Type == client.EventStarted {
			<-release
		}
		if !utf8.Valid(event.Data) {
			t.Error("an event splits a character")
		}
		order, text[event.Type] = append(order, event.Type), text[event.Type]+string(event.Data)
	}
	// The reader takes nothing until the guest is done.
	slow := r.sibling(func(c *engine.Config) { c.Observe = func(context.Context, engine.Observation) { close(release) } })
	got := testkit.Must(slow.try(t.Context(), call))
	r.equal("the first event", order[0], client.EventStarted)
	r.equal("stdout", text[client.EventStdout], got.Stdout)
	r.equal("the rest", []any{len(got.Stdout), text[client.EventStderr], strings.Count(fmt.Sprint(order), "display")}, "[300501 err 1]")
}

func TestCancelGivesAResult(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		call := r.sleep("")
		r.refused(r.Cancel(t.Context(), engine.Scope{Owner: store.Owner{Tenant: "acme"}}, call.id), client.CodeNotFound, "execution")
		r.ok(r.Cancel(t.Context(), ann.Scope(), call.id))
		got := testkit.Must(call.wait())
		r.equal("the result", []any{got.ID, got.Status, got.Stdout}, []any{call.id, "cancelled", "asleep\n"})
		r.ok(r.Cancel(t.Context(), ann.Scope(), call.id))

		id := r.memory()
		r.prints(id, "x = 5", "")
		ctx, leave := context.WithCancel(t.Context())
		call = r.begin(ctx, engine.Call{Sandbox: id, Request: client.Request{Code: sleeper}})
		leave()
		got = testkit.Must(call.wait())
		r.equal("the status", got.Status, "cancelled")
		if !got.StateLost { // a loaded machine may miss the interrupt's grace
			r.prints(id, "print(x)", "5")
		}
	})
}

func TestManyCallersGetTheirOwnAnswers(t *testing.T) {
	r := shared(t)
	counter := r.memory()
	r.prints(counter, "n = 0", "")
	var callers sync.WaitGroup
	for i := range 256 {
		callers.Go(func() {
			call := engine.Call{Request: client.Request{Code: "print(input())", Stdin: fmt.Sprint(i)}}
			if i%2 == 0 {
				call.Sandbox, call.Request.Code = counter, "n += 1; print(input())"
			}
			if got, err := r.try(t.Context(), call); err != nil || got.Stdout != fmt.Sprintln(i) {
				t.Errorf("caller %d got %v, %v", i, got, err)
			}
		})
	}
	callers.Wait()
	r.equal("the last entry", r.prints(counter, "print(n)", "128").signed.Observed.Sequence, 130)
}

func TestWithoutAStoreThereAreOneShots(t *testing.T) {
	r := own(t, func(c *engine.Config) { c.Store = nil })
	r.prints("", "print(1 + 1)", "2")
	r.refused(second(r.CreateSandbox(t.Context(), ann, engine.NewSandbox{})), client.CodeInvalidRequest, "server")
}

func BenchmarkCall(b *testing.B) {
	for _, state := range []client.State{client.StateNone, client.StateFiles, client.StateMemory} {
		b.Run(string(state), func(b *testing.B) {
			r, call := shared(b), engine.Call{Principal: ann, Request: client.Request{Code: "print(1+1)"}}
			if state != client.StateNone {
				call.Sandbox = r.create(client.SandboxRequest{State: state})
			}
			r.prints(call.Sandbox, call.Request.Code, "2")
			b.ReportAllocs()
			for b.Loop() {
				testkit.Must(r.Execute(b.Context(), call))
			}
		})
	}
}
