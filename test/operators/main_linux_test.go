// Package operators tests ps, kill, usage, backup and restore, with real servers and databases.
package operators

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var postgres *storetest.Postgres

// newPostgres returns the variable that names an empty database.
func newPostgres(t *testing.T) string {
	if postgres == nil {
		postgres = storetest.StartPostgres(t)
	}
	return "SEALBOX_DATABASE=" + postgres.NewDatabase(t)
}

func shared(t *testing.T) *testkit.Server { return testkit.SharedServer(t, testkit.ServerOptions{}) }

// startReplicas returns two that share a home and a database.
func startReplicas(t *testing.T) (first, second *testkit.Server) {
	key := filepath.Join(t.TempDir(), "replica.key")
	testkit.Check(t, os.WriteFile(key, []byte(rand.Text()+rand.Text()), 0o600))
	options := testkit.ServerOptions{Args: []string{"--replica-listen", "127.0.0.1:0", "--replica-key", key}, Env: []string{newPostgres(t)}}
	first = testkit.StartServer(t, options)
	options.Home = first.Home
	return first, testkit.StartServer(t, options)
}

func connect(s *testkit.Server, token, subject string) *client.Client {
	return testkit.Must(client.New(s.URL, client.Options{Token: token, Subject: subject, Keys: testkit.Must(receipt.ParseKeys(s.PublicKey))}))
}

func get(t *testing.T, s *testkit.Server, token, route string) (status int, body string) {
	t.Helper()
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL+"/api/v1"+route, nil))
	request.Header.Set("Authorization", "Bearer "+token)
	response := testkit.Must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	return response.StatusCode, string(testkit.Must(io.ReadAll(response.Body)))
}

// A shell runs commands with a server's home, and with more variables.
type shell struct {
	server *testkit.Server
	env    []string
}

func at(s *testkit.Server, env ...string) shell { return shell{s, env} }

// remote has a token, and no home.
func remote(t *testing.T, s *testkit.Server, token string) shell {
	return at(s, "SEALBOX_URL="+s.URL, "SEALBOX_TOKEN="+token, "SEALBOX_HOME="+filepath.Join(t.TempDir(), "none"))
}

type outcome struct {
	stdout, stderr string
	code           int
}

func (sh shell) try(args ...string) outcome {
	cmd, stdout, stderr := sh.server.Command(args...), new(bytes.Buffer), new(bytes.Buffer)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, sh.env...), stdout, stderr
	_ = cmd.Run() // the code says it
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (sh shell) run(t *testing.T, args ...string) outcome {
	t.Helper()
	got := sh.try(args...)
	if got.code != 0 {
		t.Fatalf("sealbox %q: got %+v", args, got)
	}
	return got
}

// refuses demands that a command fails, and says why.
func (sh shell) refuses(t *testing.T, why string, args ...string) {
	t.Helper()
	if got := sh.try(args...); got.code != 1 || !strings.Contains(got.stderr, why) {
		t.Errorf("sealbox %q: got %+v, want a refusal with %q", args, got, why)
	}
}

func printed[T any](t *testing.T, sh shell, args ...string) (value T) {
	t.Helper()
	testkit.Check(t, json.Unmarshal([]byte(sh.run(t, append(args, "--json")...).stdout), &value))
	return value
}

// listed returns what ps says of an id, or the zero value.
func (sh shell) listed(t *testing.T, id string) (found client.Activity) {
	t.Helper()
	all := printed[[]client.Activity](t, sh, "ps")
	if i := slices.IndexFunc(all, func(a client.Activity) bool { return a.ID == id }); i >= 0 {
		found = all[i]
	}
	return found
}

var patient = client.Limits{TimeoutSeconds: 300}

func open(t *testing.T, c *client.Client, state client.State) string {
	t.Helper()
	made, err := c.CreateSandbox(t.Context(), client.SandboxRequest{State: state})
	testkit.Check(t, err)
	return made.ID
}

func expect(t *testing.T, c *client.Client, sandbox, code, stdout string) *client.Execution {
	t.Helper()
	run, err := c.Do(t.Context(), client.Request{Code: code, Limits: patient}, client.Call{Sandbox: sandbox})
	testkit.Check(t, err)
	if run.Status != client.StatusOK || run.Stdout != stdout {
		t.Fatalf("%.80q: got %s with %.300q and %.600q, want %q", code, run.Status, run.Stdout, run.Stderr, stdout)
	}
	return run
}

// burn uses 0.3 s of processor time.
const burn = "import time\nuntil = time.process_time() + 0.3\nwhile time.process_time() < until: pass\n"

// hog then holds 64 MiB and a file of 2 MiB, until it is ended.
const hog = burn + "held = b'x' * (64 << 20)\nopen('big', 'wb').write(held[:2 << 20])\ntime.sleep(300)"

// background starts a call that is not streamed, and returns what waits for its status.
func background(t *testing.T, c *client.Client, sandbox, code string) func() client.Status {
	ended := make(chan client.Status, 1)
	go func() {
		run, err := c.Do(t.Context(), client.Request{Code: code, Limits: patient}, client.Call{Sandbox: sandbox})
		if err != nil {
			ended <- client.Status(err.Error())
			return
		}
		ended <- run.Status
	}()
	return sync.OnceValue(func() client.Status { return <-ended })
}
