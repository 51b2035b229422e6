package cli_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func memorySandbox(t *testing.T, c *client.Client) string {
	made := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{State: client.StateMemory, Limits: client.Limits{OutputBytes: 100_000}}))
	t.Cleanup(func() { _ = c.DeleteSandbox(context.WithoutCancel(t.Context()), made.ID) })
	return made.ID
}

// A trigger is a writer that calls a function.
type trigger func()

func (f trigger) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestGoClientRunsProcesses(t *testing.T) {
	t.Parallel()
	c, _ := newClient(t)
	ctx, sandbox := t.Context(), memorySandbox(t, c)
	watcher := testkit.Must(c.Watch(ctx, sandbox, "", true))
	defer watcher.Close()

	data := make([]byte, 3<<20)
	_, _ = rand.Read(data)
	large := testkit.Must(c.Exec(ctx, sandbox, client.ProcessRequest{Command: "mkdir d; tee >(cat >&2)"}, client.ExecOptions{Stdin: bytes.NewReader(data)}))
	if !bytes.Equal(large.Stdout, data) || !bytes.Equal(large.Stderr, data) {
		t.Errorf("got %d and %d bytes", len(large.Stdout), len(large.Stderr))
	}
	if change := testkit.Must(watcher.Next()); change != (client.FileChange{Type: client.ChangeCreate, Path: "d"}) {
		t.Errorf("got %+v", change)
	}
	if _, err := c.Attach(sandbox, large.ID).Logs(ctx, client.LogQuery{}, io.Discard); codeOf(err) != client.CodeConflict {
		t.Errorf("dropped output gave %v", err)
	}
	var held bytes.Buffer
	if next := testkit.Must(c.Attach(sandbox, large.ID).Logs(ctx, client.LogQuery{Offset: client.FirstHeld}, &held)); next != 3<<20 || held.Len() != 100_000 {
		t.Errorf("got %d bytes, up to %d", held.Len(), next)
	}
	if got := testkit.Must(c.Exec(ctx, sandbox, client.ProcessRequest{Command: "head -c 3"}, client.ExecOptions{Stdin: rand.Reader})); len(got.Stdout) != 3 {
		t.Errorf("of endless input it read %q", got.Stdout)
	}

	leaving, leave := context.WithCancel(ctx)
	defer leave()
	_, err := c.Exec(leaving, sandbox, client.ProcessRequest{Command: "echo; sleep 600"}, client.ExecOptions{Stdout: trigger(leave)})
	if last := testkit.Must(c.Processes(ctx, sandbox))[2]; !errors.Is(err, context.Canceled) || last.Status != client.StatusKilled {
		t.Errorf("got %v, and left %+v", err, last)
	}
	if _, err := c.Exec(ctx, sandbox, client.ProcessRequest{Command: "true"}, client.ExecOptions{SandboxEnv: map[string]string{"A": "b"}}); !errors.Is(err, client.ErrUnverified) {
		t.Errorf("another env gave %v", err)
	}
}

func TestExecKeepsOutputForAReaderThatComesLate(t *testing.T) {
	t.Parallel()
	c, token := newClient(t)
	honest := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(server(t).URL)))
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/output") {
			time.Sleep(1500 * time.Millisecond) // longer than a process waits for a reader that it was not told of
		}
		honest.ServeHTTP(w, r)
	}))
	defer slow.Close()
	far := testkit.Must(client.New(slow.URL, client.Options{Token: token, Keys: testkit.Must(receipt.ParseKeys(server(t).PublicKey))}))
	got, err := far.Exec(t.Context(), memorySandbox(t, c), client.ProcessRequest{Command: "head -c 1000000 /dev/zero"}, client.ExecOptions{})
	if err != nil || len(got.Stdout) != 1_000_000 {
		t.Error("the output is not whole:", err)
	}
}

func TestVerifyTakesAProcess(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	c, _ := newClient(t)
	sandbox := memorySandbox(t, c)
	saved := string(testkit.Must(c.Exec(t.Context(), sandbox, client.ProcessRequest{Argv: []string{"echo", "hi"}, Nonce: "n"}, client.ExecOptions{})).JSON)
	u.write("p.json", saved)
	u.write("out", "hi\n")
	u.write("failed.json", strings.Replace(saved, `"exit_code":0`, `"exit_code":1`, 1))
	u.write("printed.json", strings.Replace(saved, `"exit_code":0`, `"exit_code":0,"stdout":"x"`, 1))
	running := testkit.Must(c.Start(t.Context(), sandbox, client.ProcessRequest{Command: "cat"}))
	u.write("running.json", string(testkit.Must(running.State(t.Context(), 0)).JSON))
	if got := u.run("sealbox", "verify", "p.json", "--arg", "echo", "--arg", "hi", "--stdout", "out", "--nonce", "n"); !strings.Contains(got, "exit     0\n") ||
		!strings.Contains(got, "demands met: arg, stdout, nonce") {
		t.Error(got)
	}
	for args, want := range map[string]string{
		"failed.json": "exit_code does not match", "printed.json": "records a process_end", "running.json": "has no receipt",
		"p.json --stderr out": "stderr is not", "p.json --arg echo": "args is not", "p.json --fresh": "not fresh",
	} {
		if got := u.try("sealbox", append([]string{"verify"}, strings.Fields(args)...)...); got.code != 1 || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: %+v", args, got)
		}
	}
}
