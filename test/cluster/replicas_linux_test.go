package cluster_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func open(t testing.TB, c *client.Client, state client.State) string {
	t.Helper()
	sandbox, err := c.CreateSandbox(t.Context(), client.SandboxRequest{State: state})
	if err != nil {
		t.Fatal(err)
	}
	return sandbox.ID
}

// expect runs code in a sandbox, or in none, and checks what it prints.
func expect(t testing.TB, c *client.Client, sandbox, code, stdout string) *client.Execution {
	t.Helper()
	result, err := c.Do(t.Context(), client.Request{Code: code}, client.Call{Sandbox: sandbox})
	if err != nil {
		t.Fatal(err)
	}
	if result.Status != client.StatusOK || result.Stdout != stdout {
		t.Fatalf("got %s and %q, want %q\n%s", result.Status, result.Stdout, stdout, result.Stderr)
	}
	return result
}

func TestReplicasWithoutKubernetes(t *testing.T) {
	key := filepath.Join(t.TempDir(), "replica.key")
	if err := os.WriteFile(key, []byte(rand.Text()+rand.Text()+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	options := testkit.ServerOptions{
		Args: []string{"--replica-listen", "127.0.0.1:0", "--replica-key", key},
		Env:  []string{"SEALBOX_DATABASE=" + storetest.StartPostgres(t).NewDatabase(t)},
	}
	holder := testkit.StartServer(t, options)
	options.Home = holder.Home
	other := testkit.StartServer(t, options)

	keys, err := receipt.ParseKeys(holder.PublicKey)
	if err != nil {
		t.Fatal(err)
	}
	through := func(server *testkit.Server) *client.Client {
		c, err := client.New(server.URL, client.Options{Token: holder.Token, Keys: keys})
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	sandbox := open(t, through(holder), client.StateMemory)
	expect(t, through(holder), sandbox, "x = 41", "")
	expect(t, through(other), sandbox, "open('kept', 'w').write(str(x + 1))", "")

	answersThroughAnother(t, holder, other, client.Options{Token: holder.Token, Keys: keys})

	snapshot := testkit.Must(through(other).CreateSnapshot(t.Context(), sandbox, client.SnapshotRequest{}))

	holder.Kill()
	var result *client.Execution
	testkit.Eventually(t, func() (err error) { // a first try may still go to the dead holder
		result, err = through(other).RunIn(t.Context(), sandbox, client.Request{Code: "print('x' in globals(), open('kept').read())"})
		return err
	})
	if result.Stdout != "False 42\n" || !result.StateLost || result.Generation != 2 {
		t.Errorf("want the file kept and the variable's loss declared, got %s", result.JSON)
	}
	if _, err := through(other).History(t.Context(), result.Verified); err != nil {
		t.Error(err)
	}
	copied := testkit.Must(through(other).CreateSandbox(t.Context(), client.SandboxRequest{Snapshot: snapshot.ID})).ID
	expect(t, through(other), copied, "x += 1\nprint(x, open('kept').read())", "42 42\n")

	holder.Start(t)
	testkit.Check(t, other.Stop())
	if result := expect(t, through(holder), copied, "print(x)", "42\n"); !result.Restored || result.StateLost {
		t.Errorf("want the variables handed over at the drain, got %s", result.JSON)
	}
}

// rerouting sends the answers of tools to another address than their call.
type rerouting struct{ host string }

func (to rerouting) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasSuffix(r.URL.Path, "/tool_results") {
		r = r.Clone(r.Context())
		r.URL.Host = to.host
	}
	return http.DefaultTransport.RoundTrip(r)
}

func answersThroughAnother(t *testing.T, holder, other *testkit.Server, options client.Options) {
	options.HTTP = &http.Client{Transport: rerouting{strings.TrimPrefix(other.URL, "http://")}}
	long := client.NewFunction("long", "", func(context.Context, struct{}) (string, error) { return strings.Repeat("x", 2e6), nil })
	c := testkit.Must(client.New(holder.URL, options))
	run := testkit.Must(c.Do(t.Context(), client.Request{Code: "print(len(long()))"}, client.Call{Tools: client.Functions{long}}))
	if run.Stdout != "2000000\n" {
		t.Errorf("an answer through another replica gave %s", run.JSON)
	}
}
