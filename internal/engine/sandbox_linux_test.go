package engine_test

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestFilesSandboxKeepsOnlyItsFiles(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.files()
		first := r.do(id, client.Request{
			Code:  "import os; x = 1; open('/tmp/t', 'w').close(); os.mkdir('d'); open('d/a', 'w').write('A'); open('gone', 'w').close()",
			Files: []client.InputFile{{Path: "given", Content: "G"}},
		})
		r.equal("the first call", []any{first.paths(), first.signed.Observed.Fresh}, "[d/a gone true]")
		r.put(id, "up/b", "B")
		next := r.prints(id, "import os; os.remove('gone'); print('x' in dir(), os.path.exists('/tmp/t'), *(open(p).read() for p in ['d/a', 'up/b', 'given']))", "False True A B G")
		r.equal("the next call", []any{next.paths(), next.signed.Observed.Fresh, next.signed.Observed.Removed}, "[ false [gone]]")
		r.ok(r.RemoveFile(t.Context(), ann, id, "d"))
		got := r.do(id, client.Request{Language: client.Bash, Code: "ls; rm given; mkdir given; echo -n C > given/c"})
		r.equal("bash", []any{got.Stdout, got.paths(), r.read(id, "given/c")}, "[given\nup\n given/c C]")
		r.equal("the list", r.list(id), "given/c up/b")
		r.equal("the blobs", r.blobs(id), 2)

		r.ok(r.DeleteSandbox(t.Context(), ann, id))
		r.equal("the blobs afterwards", r.blobs(id), 0)
		chain := r.wantChain(id, "execution", "file_change", "execution", "file_change", "execution")
		r.equal("the upload", chain[1].Requested.Changes, []receipt.Change{{Op: "put", Path: "up/b", Size: 1, SHA256: receipt.Digest([]byte("B")), Mode: "644"}})
		for i, entry := range chain[1:] {
			r.equal("a starting workspace", entry.Requested.Workspace, chain[i].Observed.Workspace)
			r.equal("a change of workspace", entry.Requested.Workspace != entry.Observed.Workspace, true)
		}
	})
}

func TestLostVariablesAreDeclared(t *testing.T) {
	r := shared(t)
	id := r.memory()
	facts := func(a answer) []any { return []any{a.Status, a.Generation, a.StateLost, a.signed.Observed.Fresh} }
	r.equal("the first call", facts(r.run(id, "x = 1")), "[ok 1 false false]")
	r.equal("an exception", facts(r.run(id, "1 / 0")), "[error 1 false false]")
	r.equal("sys.exit", facts(r.run(id, "import sys; sys.exit(2)")), "[exited 1 false false]")
	r.equal("a crash", facts(r.run(id, "import os; os._exit(x)")), "[exited 2 true false]")

	stale := engine.Call{Sandbox: id, Request: client.Request{Code: "open('ran', 'w')", IfGeneration: new(int64(1))}}
	r.refused(second(r.try(t.Context(), stale)), client.CodeConflict, "generation is 2")
	r.equal("the next call", facts(r.do(id, client.Request{Code: "x", IfGeneration: new(int64(2))})), "[error 2 false false]")

	// An interpreter that dies between calls is found out by the next.
	stale.Request = client.Request{IfGeneration: new(int64(2))}
	// On a loaded machine it may die within a call instead, which then says so.
	declared := r.run(id, "import signal; signal.signal(signal.SIGALRM, signal.SIG_DFL); signal.setitimer(0, 0.3)").StateLost
	r.until("the loss is seen", func() bool {
		time.Sleep(400 * time.Millisecond)
		got, err := r.try(t.Context(), stale)
		declared = declared || err == nil && got.StateLost
		return err != nil
	})
	r.equal("the call after it", facts(r.run(id, "1")), []any{"ok", 3, !declared, false})
	r.equal("and the next", facts(r.run(id, "1")), "[ok 3 false false]")
	r.equal("the files", r.list(id), "")
}

func TestRollbackKeepsVariablesAndFiles(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		id := r.create(client.SandboxRequest{State: client.StateMemory, Rollback: true})
		r.prints(id, "x = 1", "")
		got := r.run(id, "import os; x = 2; open('f', 'w').write('stays'); os.kill(os.getpid(), 9)")
		r.equal("the crash", []any{got.Status, got.RolledBack, got.StateLost, got.Generation, got.paths()}, "[killed true false 1 f]")
		r.prints(id, "print(x, open('f').read())", "1 stays")
	})
}

func TestCallsCannotExceedTheirSandbox(t *testing.T) {
	r := shared(t)
	id := r.create(client.SandboxRequest{Limits: client.Limits{TimeoutSeconds: 100, WorkspaceMiB: 4}})
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: id, Request: client.Request{Limits: client.Limits{TimeoutSeconds: 101}}})),
		client.CodeInvalidRequest, "the sandbox's limit of 100")
	got := r.do(id, client.Request{Code: diskHog, Limits: client.Limits{WorkspaceMiB: 1}})
	r.equal("the call", []any{got.Files[0].Size, got.LimitHit, got.signed.Requested.Limits.TimeoutSeconds}, []any{1 << 20, "workspace_mib", 100})

	// One call's lower limit is not the sandbox's.
	r.put(id, "more", strings.Repeat("x", 3<<20))
	r.prints(id, "import os; print(os.path.getsize('more') >> 20)", "3")
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: id, Request: client.Request{Limits: client.Limits{WorkspaceMiB: 3}}})),
		client.CodeTooLarge, "3 MiB")
	r.refused(r.tryPut(id, "excess", "x"), client.CodeTooLarge, "4 MiB")
	r.put(id, "more", strings.Repeat("y", 3<<20))
	r.prints(id, "print(open('more').read(1))", "y")
	r.equal("the blobs", r.blobs(id), 2)
}

func TestUnlistedFilesCannotBlockAnUpload(t *testing.T) {
	r := shared(t)
	id := r.create(client.SandboxRequest{Limits: client.Limits{WorkspaceMiB: 1}})
	got := r.run(id, "import os\nfor _ in range(50): os.mkdir('d' * 200); os.chdir('d' * 200)\nopen('deep', 'wb').write(bytes(1 << 20))")
	r.equal("the call", []any{got.paths(), got.NotKept[0].Reason}, "[ path_too_long]")
	r.put(id, "f", "fits")
	r.prints(id, "print(open('f').read())", "fits")
}

func TestManyFilesAreKeptAndRemoved(t *testing.T) {
	r := shared(t)
	id := r.files()
	got := r.run(id, "import os\nfor d in 'ab':\n    os.mkdir(d)\n    for i in range(70): open(f'{d}/{i}', 'w').write('x')")
	r.equal("the files", []int{len(got.Files), len(strings.Fields(r.list(id)))}, "[140 140]")
	r.ok(r.RemoveFile(t.Context(), ann, id, "a"))
	r.until("a folder's blobs are gone", func() bool { return r.blobs(id) == 70 })
	r.ok(r.DeleteSandbox(t.Context(), ann, id))
	r.until("all are gone", func() bool { return r.blobs(id) == 0 })
}

func TestFileOperations(t *testing.T) {
	r, ctx := shared(t), t.Context()
	id := r.memory()
	r.put(id, "a/b", "old")
	r.prints(id, "print(open('a/b').read())", "old")
	content, _, err := r.OpenFile(ctx, ann, id, "a/b")
	r.ok(err)
	defer content.Close()
	r.put(id, "a/b", "new")
	r.equal("a download under way", string(testkit.Must(io.ReadAll(content))), "old")

	r.refused(r.tryPut(id, "a", ""), client.CodeConflict, "folder")
	r.refused(r.tryPut(id, "a/b/c", ""), client.CodeConflict, "is a file")
	r.refused(r.tryPut(id, "../x", ""), client.CodeInvalidRequest, "..")
	r.refused(r.RemoveFile(ctx, ann, id, "none"), client.CodeNotFound, "none")
	r.refused(second(r.MoveFile(ctx, ann, id, "a", "a/c")), client.CodeInvalidRequest, "itself")
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	r.refused(second(r.PutFile(ctx, ann, id, sandbox.Upload{Path: "a/b", Content: broken})), client.CodeInvalidRequest, "ended early")

	testkit.Must(r.MoveFile(ctx, ann, id, "a", "x/y"))
	testkit.Must(r.MakeFolder(ctx, ann, id, "a/empty"))
	r.prints(id, "import os; print(os.listdir('a'), open('x/y/b').read())", "['empty'] new")
	r.equal("the blobs", r.blobs(id), 1)
}

func TestFileCallsDoNotWaitForAGuest(t *testing.T) {
	r := shared(t)
	id := r.files()
	call := r.begin(t.Context(), engine.Call{Sandbox: id, Request: client.Request{Code: "open('mine', 'w').write('guest')\n" + sleeper}})
	r.put(id, "theirs", "upload")
	r.equal("the list", r.list(id), "theirs")
	testkit.Must(r.Sandbox(t.Context(), ann, id))
	r.ok(r.Cancel(t.Context(), ann.Scope(), call.id))
	r.equal("the call's files", testkit.Must(call.wait()).paths(), "mine")
	r.prints(id, "print(open('mine').read(), open('theirs').read())", "guest upload")
	r.wantChain(id, "file_change", "execution", "execution")
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestLargeFilesAreStreamedAndSentOnce(t *testing.T) {
	const size = 96 << 20
	r := shared(t)
	id := r.files()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	testkit.Must(r.PutFile(t.Context(), ann, id, sandbox.Upload{Path: "big", Content: io.LimitReader(zeros{}, size)}))
	content, _, err := r.OpenFile(t.Context(), ann, id, "big")
	r.ok(err)
	defer content.Close()
	r.equal("the download", testkit.Must(io.Copy(io.Discard, content)), size)
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > size/8 {
		t.Errorf("%d bytes were allocated", after.TotalAlloc-before.TotalAlloc)
	}

	r.prints(id, "import os; print(os.path.getsize('big'))", fmt.Sprint(size))
	moved := r.backend.moved()
	r.put(id, "small", "s")
	r.equal("the files", r.prints(id, "open('big').read(1); open('out', 'w').write('o')", "").paths(), "out")
	if moved = r.backend.moved() - moved; moved > 1<<16 {
		t.Errorf("%d bytes crossed the channel", moved)
	}
}

func TestOwnersAreApart(t *testing.T) {
	r, ctx := shared(t), t.Context()
	id := r.memory()
	r.put(id, "f", "secret")
	past := r.run(id, "1")
	running := r.sleep(id)
	check := func(r rig) {
		for _, other := range []engine.Principal{{Owner: store.Owner{Tenant: "acme"}}, {Owner: store.Owner{Tenant: "acme", Subject: "bob"}}, {Owner: store.Owner{Tenant: "other", Subject: "ann"}}} {
			for _, err := range []error{
				second(r.Execute(ctx, engine.Call{Principal: other, Sandbox: id})),
				second(r.Execute(ctx, engine.Call{Principal: other, Sandbox: id, IdempotencyKey: "k"})),
				second(r.Sandbox(ctx, other, id)),
				second(r.UpdateSandbox(ctx, other, id, engine.SandboxUpdate{})),
				r.DeleteSandbox(ctx, other, id),
				r.EndSandbox(ctx, engine.Scope{Owner: store.Owner{Tenant: "other"}, AllSubjects: true}, id),
				third(r.Files(ctx, other, id, sandbox.FileQuery{}, engine.Page{})),
				second(r.StatFile(ctx, other, id, "f", false)),
				third(r.OpenFile(ctx, other, id, "f")),
				second(r.PutFile(ctx, other, id, sandbox.Upload{Path: "f", Content: strings.NewReader("")})),
				second(r.MakeFolder(ctx, other, id, "d")),
				second(r.MoveFile(ctx, other, id, "f", "g")),
				r.RemoveFile(ctx, other, id, "f"),
				third(r.Chain(ctx, other, id, engine.Page{})),
				second(r.Receipt(ctx, other, past.signed.ID)),
				second(r.ExecutionReceipt(ctx, other, past.ID)),
				r.Cancel(ctx, other.Scope(), past.ID),
				r.Cancel(ctx, other.Scope(), running.id),
			} {
				r.refused(err, client.CodeNotFound, "there is no such")
			}
			page, _, err := r.Sandboxes(ctx, other, engine.SandboxQuery{})
			r.equal("another's list", []any{page, err}, "[[] <nil>]")
		}
	}
	check(r)
	check(r.sibling()) // which has to ask the store
	r.ok(r.EndSandbox(ctx, engine.Scope{Owner: store.Owner{Tenant: "acme"}, AllSubjects: true}, id))
	r.equal("the running call", testkit.Must(running.wait()).Status, "cancelled")
	check(r)
	r.wantChain(id, "file_change", "execution", "execution")
}

func TestSandboxesExpire(t *testing.T) {
	r, ctx := shared(t), t.Context()
	id := r.files()
	r.put(id, "f", "x")
	r.refused(second(r.UpdateSandbox(ctx, ann, id, engine.SandboxUpdate{TTLSeconds: new(int64(14*24*3600 + 1))})), client.CodeInvalidRequest, "ttl_seconds")
	running := r.sleep(id)
	testkit.Must(r.UpdateSandbox(ctx, ann, id, engine.SandboxUpdate{TTLSeconds: new(int64(1))}))
	r.equal("the running call", testkit.Must(running.wait()).Status, "cancelled")
	r.refused(second(r.Sandbox(ctx, ann, id)), client.CodeNotFound, "expired")
	r.until("its files are gone", func() bool { return r.blobs(id) == 0 })
	r.wantChain(id, "file_change", "execution")
}

func TestSandboxesAreListedAndCounted(t *testing.T) {
	r, ctx := own(t, func(c *engine.Config) { c.Quotas.TenantSandboxes = 3 }), t.Context()
	keyed := engine.NewSandbox{IdempotencyKey: "k", Labels: map[string]string{"team": "red"}}
	ids := []string{testkit.Must(r.CreateSandbox(ctx, ann, keyed)).ID, r.files(), r.memory()}
	r.refused(second(r.CreateSandbox(ctx, engine.Principal{Owner: store.Owner{Tenant: "acme"}}, engine.NewSandbox{})), client.CodeBusy, "quota of 3")
	testkit.Must(r.CreateSandbox(ctx, engine.Principal{Owner: store.Owner{Tenant: "other"}}, engine.NewSandbox{}))
	r.equal("a repeat, even at the quota", testkit.Must(r.CreateSandbox(ctx, ann, keyed)).ID, ids[0])
	r.refused(second(r.CreateSandbox(ctx, ann, engine.NewSandbox{IdempotencyKey: "k"})), client.CodeConflict, "another request")

	first, next, err := r.Sandboxes(ctx, ann, engine.SandboxQuery{Page: engine.Page{Limit: 2}})
	rest, end, other := r.Sandboxes(ctx, ann, engine.SandboxQuery{Page: engine.Page{Cursor: next}})
	r.ok(errors.Join(err, other))
	r.equal("the pages", []any{len(first), len(rest), end}, "[2 1 ]")
	red, _, err := r.Sandboxes(ctx, engine.Principal{Owner: store.Owner{Tenant: "acme"}}, engine.SandboxQuery{AllSubjects: true, Labels: keyed.Labels})
	r.equal("by label", []any{len(red), red[0].ID, err}, []any{1, ids[0], nil})
}

func TestPolicyJudgesEveryWayIn(t *testing.T) {
	rules := testkit.Must(policy.Parse("policy.toml", []byte(`version = 1
[rules.word]
deny = '''([code, stdin, filename] + args).exists(t, t.contains("forbidden")) || env.exists(n, env[n] == "forbidden") ||
  files.exists(f, f.path.endsWith(".so") || f.text().contains("forbidden"))'''`)))
	r := own(t, func(c *engine.Config) { c.Policy = rules })
	id := r.files()
	const mark = "open('ran', 'w')"
	denied := func(err error) {
		t.Helper()
		problem := r.refused(err, client.CodePolicyDenied, "word")
		refusal := opened(testkit.Must(r.Receipt(t.Context(), ann, opened(problem.Receipt).ID)))
		r.equal("the refusal", []any{refusal.Kind, *refusal.Requested.Policy}, []any{"refusal", receipt.Policy{Digest: rules.Digest(), Decision: "deny", Rule: "word"}})
	}
	for _, request := range []client.Request{
		{Code: mark + " # forbidden"},
		{CodeBase64: []byte(mark + " # forbidden")},
		{Code: mark, StdinBase64: []byte("forbidden")},
		{Code: mark, Args: []string{"forbidden"}},
		{Code: mark, Filename: "forbidden.py"},
		{Code: mark, Env: map[string]string{"A": "forbidden"}},
		{Code: mark, Files: []client.InputFile{{Path: "f", ContentBase64: []byte("forbidden")}}},
	} {
		denied(second(r.try(t.Context(), engine.Call{Request: request})))
		denied(second(r.try(t.Context(), engine.Call{Sandbox: id, Request: request})))
	}
	denied(r.tryPut(id, "f", "forbidden"))
	r.put(id, "fine", "allowed")
	denied(second(r.MoveFile(t.Context(), ann, id, "fine", "fine.so")))

	got := r.prints(id, "import os; print(os.listdir())", "['fine']")
	r.equal("the decision", *got.signed.Requested.Policy, receipt.Policy{Digest: rules.Digest(), Decision: "allow"})
	r.equal("the blobs", r.blobs(id), 1)
	r.wantChain(id, "refusal", "refusal", "refusal", "refusal", "refusal", "refusal", "refusal", "refusal", "file_change", "refusal", "execution")
}
