// Package clients drives a real server with other products' unmodified
// clients, and with requests that those do not send.
package clients

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const policy = `version = 1
[rules.word]
deny = '[code, stdin].exists(text, text.contains("FORBIDDEN")) || "FORBIDDEN" in env || files.exists(f, f.size < 100 && f.text().contains("FORBIDDEN"))'
message = "that word is not here to be used"
`

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

var policyFile = sync.OnceValue(func() string {
	path := filepath.Join(testkit.Dir(), "policy.toml")
	return testkit.Must(path, os.WriteFile(path, []byte(policy), 0o644))
})

var sharedTokens string // as JSON, by their --state

// shared returns a server with the data libraries and a policy.
func shared(t *testing.T) *testkit.Server {
	t.Helper()
	return testkit.SharedServer(t, testkit.ServerOptions{
		Python: testkit.DataPython(t), Backend: os.Getenv("SEALBOX_TEST_BACKEND"), Args: append([]string{"--log-level", "debug", "--policy", policyFile()}, testkit.EchoFlags()...),
	}, func(s *testkit.Server) {
		sharedTokens = encode(map[string]string{
			"plain": s.Token, "none": s.NewToken(t, "--tenant", "test", "--state", "none"), "files": s.NewToken(t, "--tenant", "test", "--state", "files"),
			"variables": s.NewToken(t, "--tenant", "test", "--state", "variables"), "memory": s.NewToken(t, "--tenant", "test", "--state", "memory"),
		})
	})
}

func node(t *testing.T, env []string, args ...string) string {
	t.Helper()
	program := testkit.Need(t, "node")
	if _, err := os.Stat("node_modules"); err != nil {
		testkit.Missing(t, "the clients are not installed: run `npm ci` in test/clients")
	}
	return runClient(t, env, program, append([]string{"--import", testkit.Must(filepath.Abs("loopback.js"))}, args...)...)
}

// python runs the Python that has the clients. Its sitecustomize keeps them on loopback.
func python(t *testing.T, env []string, args ...string) string {
	t.Helper()
	program := os.Getenv("SEALBOX_TEST_CLIENTS_PYTHON")
	if program == "" {
		testkit.Missing(t, "set SEALBOX_TEST_CLIENTS_PYTHON to a Python with the clients that .ci/install names")
	}
	// E2B's client has sockets of its own, out of Python's sight. For any other host it gets a proxy that is not there.
	env = append(env, "PYTHONPATH="+testkit.Must(filepath.Abs("python")), "NO_GCE_CHECK=true",
		"HTTP_PROXY=http://127.0.0.1:1", "HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=127.0.0.1")
	return runClient(t, env, program, args...)
}

// runClient gives a program none of this machine's variables, so that it has
// no credentials but the test's and no address but the server's.
func runClient(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	s, scratch := shared(t), t.TempDir()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + scratch, "TMPDIR=" + scratch,
		"TEST_URL=" + s.URL, "TEST_HOME=" + s.Home, "TEST_TOKENS=" + sharedTokens, "TEST_BINARY=" + testkit.Binary(t),
		"TEST_KEY=" + write(t, scratch, "key.pem", string(s.PublicKey)), "TEST_PYTHON=" + testkit.Python(t),
		"E2B_API_URL=" + s.URL, "E2B_SANDBOX_URL=" + s.URL, "E2B_API_KEY=" + s.Token, "E2B_DOMAIN=localhost",
		"GOOGLE_CLOUD_PROJECT=demo", "METADATA_SERVER_DETECTION=none",
	}, env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return string(out)
}

// suite runs a file of node:test's tests.
func suite(t *testing.T, file string, env ...string) {
	t.Helper()
	out := node(t, env, "--test-reporter=spec", "--test-force-exit", file) // E2B's clients leave timers running
	if t.Log(out); !strings.Contains(out, "✔") {
		t.Error("no test ran")
	}
}

type reply struct {
	Status int
	Body   string
}

// post sends a body, with headers as names and values.
func post(t *testing.T, url, body string, headers ...string) reply {
	t.Helper()
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response := testkit.Must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	return reply{response.StatusCode, string(testkit.Must(io.ReadAll(response.Body)))}
}

func (r reply) want(t *testing.T, status int, parts ...string) reply {
	t.Helper()
	for _, part := range append(parts, "") {
		if r.Status != status || !strings.Contains(r.Body, part) {
			t.Errorf("got %d %.500s, want %d with %q", r.Status, r.Body, status, part)
			break
		}
	}
	return r
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %.500s", err, text)
	}
	return value
}

func encode(value any) string { return string(testkit.Must(json.Marshal(value))) }

func verify(t *testing.T, s *testkit.Server, saved string, demands ...string) {
	t.Helper()
	s.Run(t, append([]string{"verify", write(t, t.TempDir(), "reply", saved)}, demands...)...)
}
