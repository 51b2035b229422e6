package cli_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func newClient(t *testing.T) (c *client.Client, token string) {
	s := server(t)
	token = s.NewToken(t, "--tenant", tenant(t))
	return clientOf(s, token), token
}

func codeOf(err error) string {
	if p, ok := errors.AsType[*client.Problem](err); ok {
		return p.Code
	}
	return ""
}

func TestGoClientRunsOneShots(t *testing.T) {
	t.Parallel()
	c, _ := newClient(t)
	var stdout strings.Builder
	var displays []client.Bundle
	run, err := c.WithSubject("zoë").Do(t.Context(), client.Request{
		Code:  "import os, sys\nsys.stdout.buffer.write(sys.stdin.buffer.read() + open('d/in', 'rb').read())\ndisplay(os.environ['A'])\nsys.argv[1:]",
		Stdin: "\xff", Files: []client.InputFile{{Path: "./d/in", Content: "\xfe"}}, Env: map[string]string{"A": "é"}, Args: []string{"-v"},
		Limits: client.Limits{TimeoutSeconds: 20.5, CPUSeconds: 20, MemoryMiB: 200},
	}, client.Call{Stdout: &stdout, Display: func(b client.Bundle) { displays = append(displays, b) }})
	testkit.Check(t, err)
	if value, _ := run.Value.Text("text/plain"); value != "['-v']" || stdout.String() != "\xff\xfe" || len(displays) != 1 || run.Verified.Requested.Subject != "zoë" {
		t.Errorf("got %s, after streaming %q and %s", run.JSON, &stdout, displays)
	}
	if past := testkit.Must(c.WithSubject("zoë").ExecutionReceipt(t.Context(), run.ID)); past.ID != run.Verified.ID {
		t.Errorf("the ledger has %s", past.ID)
	}

	once := client.Call{IdempotencyKey: rand.Text()}
	if a, b := testkit.Must(c.Do(t.Context(), client.Request{Code: "1"}, once)), testkit.Must(c.Do(t.Context(), client.Request{Code: "1"}, once)); a.ID != b.ID {
		t.Error("a repeat ran again")
	}
	run = testkit.Must(c.Do(t.Context(), client.Request{Code: "import time; time.sleep(600)"}, client.Call{Started: func(id string) { testkit.Check(t, c.Cancel(t.Context(), id)) }}))
	if run.Status != client.StatusCancelled {
		t.Errorf("got %s", run.JSON)
	}
	if _, err := c.Run(t.Context(), client.Request{Code: "1", Language: "cobol"}); codeOf(err) != client.CodeInvalidRequest {
		t.Errorf("got %v", err)
	}
	if envs, keys := testkit.Must(c.Environments(t.Context())), testkit.Must(c.Keys(t.Context())); envs[0].Digest != run.Verified.Observed.Environment || keys[0].ID != run.Verified.KeyID {
		t.Errorf("got %v and %v", envs, keys)
	}
}

func TestGoClientKeepsSandboxes(t *testing.T) {
	t.Parallel()
	c, _ := newClient(t)
	ctx, name := t.Context(), "a b/100% é?#.txt"
	made := testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{State: client.StateMemory}))
	id := made.ID
	testkit.Must(c.PutFile(ctx, id, name, strings.NewReader("3")))
	testkit.Must(c.RunIn(ctx, id, client.Request{Code: "n = int(open('" + name + "').read())"}))
	run := testkit.Must(c.RunIn(ctx, id, client.Request{Code: "print(n + 1, file=open('out', 'w'), flush=True)"}))
	if chain := testkit.Must(c.History(ctx, run.Verified)); len(chain) != 3 || chain[0].Kind != receipt.KindFileChange {
		t.Errorf("the history has %d receipts", len(chain))
	}
	out := testkit.Must(c.GetFile(ctx, id, "out"))
	defer out.Close()
	if got := testkit.Must(io.ReadAll(out)); string(got) != "4\n" {
		t.Errorf("got %q", got)
	}
	testkit.Check(t, c.DeleteFile(ctx, id, "out"))
	var listed []string
	for file, err := range c.Files(ctx, id) {
		testkit.Check(t, err)
		listed = append(listed, file.Path)
	}
	for sandbox, err := range c.Sandboxes(ctx) {
		testkit.Check(t, err)
		listed = append(listed, sandbox.ID)
	}
	if strings.Join(listed, ",") != name+","+id {
		t.Errorf("got %q", listed)
	}
	if longer := testkit.Must(c.SetTTL(ctx, id, 5*time.Hour)); !longer.ExpiresAt.After(made.ExpiresAt) {
		t.Errorf("it expires at %v", longer.ExpiresAt)
	}
	if _, err := c.WithSubject("another").Sandbox(ctx, id); codeOf(err) != client.CodeNotFound {
		t.Errorf("another subject got %v", err)
	}
	testkit.Check(t, c.DeleteSandbox(ctx, id))
	if _, err := c.RunIn(ctx, id, client.Request{Code: "n"}); codeOf(err) != client.CodeNotFound {
		t.Errorf("got %v", err)
	}
}

func TestGoClientPathsAndSettings(t *testing.T) {
	t.Parallel()
	c, _ := newClient(t)
	ctx, env, metadata := t.Context(), map[string]string{"A": "é"}, map[string]string{"job id": "7&8"}
	testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{}))
	id := testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{Env: env, Metadata: metadata})).ID
	var listed []string
	for sandbox, err := range c.FindSandboxes(ctx, metadata) {
		testkit.Check(t, err)
		listed = append(listed, sandbox.ID, sandbox.Metadata["job id"])
	}
	testkit.Must(c.PutFileMode(ctx, id, "/tmp/d/tool", strings.NewReader("old"), 0o750))
	testkit.Must(c.PutFile(ctx, id, "/tmp/d/tool", strings.NewReader("#!/bin/sh\necho $A")))
	testkit.Must(c.PutFile(ctx, id, "/tmp/d/\xff", strings.NewReader("odd")))
	req := client.Request{Language: client.Bash, Cwd: "/tmp/d", Code: "./tool; cat in; ln -s tool link; mkfifo /workspace/pipe", Files: []client.InputFile{{Path: "/tmp//d/in", Content: "in"}}}
	if run := testkit.Must(c.Do(ctx, req, client.Call{Sandbox: id, SandboxEnv: env})); run.Stdout != "é\nin" || len(run.NotKept) != 1 || run.NotKept[0].Path != "pipe" {
		t.Errorf("got %s", run.JSON)
	}
	for f, err := range c.ListFiles(ctx, id, client.FileQuery{Path: "/tmp/d", All: true}) {
		testkit.Check(t, err)
		listed = append(listed, f.Path+" "+f.Type+" "+f.Mode+f.Target)
	}
	if want := id + ",7&8,/tmp/d/in file 644,/tmp/d/link link 777tool,/tmp/d/tool file 750,/tmp/d/%FF file 644"; strings.Join(listed, ",") != want {
		t.Errorf("got %q", listed)
	}
	for _, other := range []map[string]string{{}, {"A": "e"}} {
		if _, err := c.Do(ctx, client.Request{Code: "1"}, client.Call{Sandbox: id, SandboxEnv: other}); !errors.Is(err, client.ErrUnverified) {
			t.Errorf("demanding %v gave %v", other, err)
		}
	}

	var order []string
	for output := range testkit.Must(c.Run(ctx, client.Request{Code: "print('a', flush=True); display(1); print('b')"})).Outputs() {
		order = append(order, fmt.Sprintf("%s %s%s", output.Type, output.Bytes, output.Display["text/plain"]))
	}
	if got := strings.Join(order, ","); got != "stdout a\n,display \"1\",stdout b\n" {
		t.Errorf("the outputs are %q", got)
	}
}
