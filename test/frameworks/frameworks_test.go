// Package frameworks runs the Python SDK's adapters inside the real agent
// frameworks, against a real server.
package frameworks

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// TestFrameworks runs pytest on each test_NAME.py, as the subtest and the tenant NAME.
// PYTEST_ADDOPTS chooses among a file's tests.
func TestFrameworks(t *testing.T) {
	python := os.Getenv("SEALBOX_TEST_FRAMEWORKS_PYTHON")
	if python == "" {
		testkit.Missing(t, "set SEALBOX_TEST_FRAMEWORKS_PYTHON to a Python with the frameworks that .ci/install names")
	}
	policy := testkit.Must(filepath.Abs("policy.toml"))
	server := testkit.StartServer(t, testkit.ServerOptions{Backend: os.Getenv("SEALBOX_TEST_BACKEND"), Args: []string{"--policy", policy}})
	liar, sdk := lyingRelay(t, server.URL), installSDK(t)
	for _, file := range testkit.Must(filepath.Glob("test_*.py")) {
		name := strings.TrimSuffix(strings.TrimPrefix(file, "test_"), ".py")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scratch, root := t.TempDir(), testkit.Root()
			cmd := exec.CommandContext(t.Context(), python, "-m", "pytest", file)
			// None of this machine's variables, so that a framework finds no credentials and no address but the server's.
			cmd.Env = append([]string{
				"PATH=" + os.Getenv("PATH"), "HOME=" + scratch, "TMPDIR=" + scratch, "PYTEST_ADDOPTS=" + os.Getenv("PYTEST_ADDOPTS"),
				"PYTHONPATH=" + sdk + ":" + filepath.Join(root, "test/frameworks/offline"),
				"SEALBOX_URL=" + server.URL, "SEALBOX_TOKEN=" + server.NewToken(t, "--tenant", name), "SEALBOX_PUBLIC_KEY=" + string(server.PublicKey),
				"TEST_LYING_URL=" + liar, "TEST_REFUSED_HOSTS=" + filepath.Join(scratch, "refused"),
				"TEST_THOROUGH=" + strconv.FormatBool(testkit.Thorough()),
			}, offline...)
			out, err := cmd.CombinedOutput()
			if t.Logf("%s", out); err != nil {
				t.Error(err)
			}
			if hosts, err := os.ReadFile(filepath.Join(scratch, "refused")); err == nil {
				t.Errorf("it tried to reach:\n%s", hosts)
			}
		})
	}
}

// installSDK returns a folder with the SDK as pip installs it, for Inspect finds its adapter by an entry point.
func installSDK(t *testing.T) string {
	t.Helper()
	python, source, target := testkit.Python(t), t.TempDir(), t.TempDir()
	if exec.Command(python, "-c", "import setuptools, wheel, pip").Run() != nil {
		testkit.Missing(t, "%s lacks pip, setuptools or wheel", python)
	}
	testkit.Check(t, os.CopyFS(source, os.DirFS(filepath.Join(testkit.Root(), "sdk/python"))))
	pip := exec.Command(python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", target, source)
	if out, err := pip.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return target
}

// offline turns off telemetry and tracing. A library with sockets out of Python's sight gets a proxy that is not there.
var offline = []string{
	"OTEL_SDK_DISABLED=true", "OPENAI_AGENTS_DISABLE_TRACING=true", "LANGSMITH_TRACING=false",
	"HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", "NO_GCE_CHECK=true", "DO_NOT_TRACK=1",
	"HTTP_PROXY=http://127.0.0.1:1", "HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=127.0.0.1",
	"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
}

// lyingRelay returns the address of a relay that turns "honest" into "forged" in the server's replies.
func lyingRelay(t *testing.T, server string) string {
	t.Helper()
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(testkit.Must(url.Parse(server))) },
		ModifyResponse: func(r *http.Response) error {
			r.Body = forger{r.Body}
			return nil
		},
	}
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise the start of a streamed reply closes the request's body, which can break the connection to the server.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(relay.Close)
	return relay.URL
}

type forger struct{ io.ReadCloser }

func (f forger) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	return copy(p, bytes.ReplaceAll(p[:n], []byte("honest"), []byte("forged"))), err
}
