// Package conformance_test holds sealbox to its promises, on every backend, as
// root and as an ordinary user.
//
// With SEALBOX_TEST_URL, SEALBOX_TEST_TOKEN and SEALBOX_TEST_KEY (a PEM file),
// TestPromises, TestHumanEval and the like use that server and start none.
package conformance_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/conformance"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const hostVariable = "ONLY_THE_SERVER_HAS=this"

// An installation is a server that tests share.
type installation struct {
	backend  string // empty if the server is not the tests' own
	rootless bool

	once   sync.Once
	server *testkit.Server
	client *client.Client
	target conformance.Target
}

var (
	asThisUser = installations(false)
	asAnother  = installations(true)
	remote     = new(installation)
)

func installations(rootless bool) (all []*installation) {
	for _, backend := range testkit.Backends {
		all = append(all, &installation{backend: backend, rootless: rootless})
	}
	return all
}

func (i *installation) name() string {
	switch {
	case i == remote:
		return "remote"
	case i.rootless || os.Geteuid() != 0:
		return i.backend + "-rootless"
	}
	return i.backend + "-root"
}

func onEachBackend(t *testing.T, test func(*testing.T, *installation)) { on(t, asThisUser, test) }

func onEachInstallation(t *testing.T, test func(*testing.T, *installation)) {
	if os.Geteuid() != 0 {
		t.Log("this is not root, so the servers are all rootless")
		on(t, asThisUser, test)
		return
	}
	on(t, slices.Concat(asThisUser, asAnother), test)
}

func on(t *testing.T, installations []*installation, test func(*testing.T, *installation)) {
	if os.Getenv("SEALBOX_TEST_URL") != "" {
		installations = []*installation{remote}
	}
	for _, i := range installations {
		t.Run(i.name(), func(t *testing.T) {
			t.Parallel()
			testkit.NeedBackend(t, i.backend)
			if i.once.Do(func() { i.start(t) }); i.client == nil {
				t.Fatal("the server did not start")
			}
			test(t, i)
		})
	}
}

func (i *installation) start(t *testing.T) {
	if i == remote {
		keys := testkit.Must(receipt.ParseKeys(testkit.Must(os.ReadFile(os.Getenv("SEALBOX_TEST_KEY")))))
		i.client = testkit.Must(client.New(os.Getenv("SEALBOX_TEST_URL"), client.Options{Token: os.Getenv("SEALBOX_TEST_TOKEN"), Keys: keys}))
		i.target.Sandboxes = i.client
		return
	}
	i.server = testkit.SharedServer(t, testkit.ServerOptions{Backend: i.backend, Rootless: i.rootless, Env: []string{hostVariable}})
	secrets := testkit.Must(conformance.SigningKeys(filepath.Join(i.server.Home, "keys")))
	secrets["the token"] = []byte(i.server.Token)
	i.target = conformance.Target{
		Sandboxes: clientOf(i.server), HostPaths: []string{i.server.Home}, HostVariable: hostVariable,
		Secrets: func() map[string][]byte { return secrets },
	}
	testkit.AtExit(testkit.Must(i.target.Bait(testkit.Must(os.MkdirTemp(testkit.Dir(), "")))))
	i.client = clientOf(i.server)
}

func clientOf(server *testkit.Server) *client.Client {
	return testkit.Must(client.New(server.URL, client.Options{Token: server.Token, Keys: testkit.Must(receipt.ParseKeys(server.PublicKey))}))
}

func run(t *testing.T, c *client.Client, sandbox string, request client.Request) *client.Execution {
	t.Helper()
	result, err := c.Do(t.Context(), request, client.Call{Sandbox: sandbox})
	testkit.Check(t, err)
	return result
}

func open(t *testing.T, c *client.Client, state client.State) string {
	t.Helper()
	sandbox, err := c.CreateSandbox(t.Context(), client.SandboxRequest{State: state})
	testkit.Check(t, err)
	return sandbox.ID
}

// sealbox runs a command, and returns all that it printed and its exit code.
func sealbox(t *testing.T, home string, args ...string) (string, int) {
	t.Helper()
	cmd := command(t, home, args...)
	said, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(said), cmd.ProcessState.ExitCode()
}

// command has no variable that could name a package index, a proxy or a registry's credentials.
func command(t *testing.T, home string, args ...string) *exec.Cmd {
	cmd := exec.Command(testkit.Binary(t), args...)
	cmd.Env = []string{"SEALBOX_HOME=" + home, "HOME=" + home + "/none", "PIP_INDEX_URL=none:", "PATH=" + filepath.Dir(testkit.Python(t)) + ":" + os.Getenv("PATH")}
	return cmd
}

func expectCommand(t *testing.T, home string, wantCode int, want string, args ...string) string {
	t.Helper()
	said, code := sealbox(t, home, args...)
	if code != wantCode || !strings.Contains(said, want) {
		t.Errorf("sealbox %s: want %d and %q, got %d:\n%s", strings.Join(args, " "), wantCode, want, code, said)
	}
	return said
}
