package service

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFirstStartShowsACallThatWorks(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "curl")
	s := testkit.StartServer(t, testkit.ServerOptions{Home: filepath.Join(t.TempDir(), "it's a $home")})
	var script string
	for line := range strings.Lines(s.Log()) {
		if strings.HasPrefix(line, "  ") {
			script += line
		}
	}
	shell := exec.Command("sh", "-ec", script)
	shell.Env = []string{"PATH=" + os.Getenv("PATH")}
	if out, err := shell.Output(); err != nil || !strings.Contains(string(out), `"stdout":"42\n"`) {
		t.Errorf("%s gave %s, %v", script, out, err)
	}

	wantNoStart(t, s.Command("serve", "--listen", "127.0.0.1:0"), "another `sealbox serve` is using")
	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
	offline := caller{s, s.NewToken(t, "--tenant", "made while it was down"), ""}
	if s.Start(t); strings.Count(s.Log(), "no token yet") != 1 {
		t.Errorf("the log is:\n%s", s.Log())
	}
	offline.run(t, "", "", "")
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	config := write(t, "sealbox.toml", "\ufeffmemory = \"100MiB\"\r\nprocesses = 10\r\ntimeout = \"100s\"\r\npreload = [\"json\", \"nmupy\"]\r\n")
	s := testkit.StartServer(t, testkit.ServerOptions{
		Args: []string{"--timeout", "300s"},
		Env:  []string{"SEALBOX_CONFIG=" + config, "SEALBOX_PROCESSES=20", "SEALBOX_TIMEOUT=200s"},
	})
	got := callerOf(s).try(t, "", client.Request{}).Verified.Requested.Limits
	if got.MemoryMiB != 100 || got.Processes != 20 || got.TimeoutSeconds != 300 || got.WorkspaceMiB != 1024 {
		t.Errorf("the limits are %+v", got)
	}
	if !strings.Contains(s.Log(), "modules=nmupy\n") {
		t.Errorf("the log does not name the module that cannot be preloaded:\n%s", s.Log())
	}
}

func TestBadSettingsStopTheStart(t *testing.T) {
	taken := httptest.NewServer(http.NotFoundHandler())
	defer taken.Close()
	for want, flags := range map[string][]string{
		`:2: unknown setting "max_memroy"`: {"--config", write(t, "a.toml", "memory = '1GiB'\nmax_memroy = '2GiB'")},
		`:1: timeout: "30" is not valid`:   {"--config", write(t, "a.toml", "timeout = 30")},
		"no such file":                     {"--config", "absent.toml"},
		"max-queue cannot be negative":     {"--max-queue", "-1"},
		"timeout must be above zero":       {"--timeout", "0s"},
		"above the maximum":                {"--memory", "2GiB", "--max-memory", "1GiB"},
		"ttl cannot be above max-ttl":      {"--ttl", "2h", "--max-ttl", "1h"},
		"both tls-cert and tls-key":        {"--tls-cert", "a.pem"},
		"must be a postgres:// URL":        {"--database", "mysql://a"},
		"no backend named":                 {"--backend", "docker"},
		"address already in use":           {"--listen", taken.Listener.Addr().String()},
	} {
		cmd := exec.CommandContext(t.Context(), testkit.Binary(t), append([]string{"serve", "--listen", "127.0.0.1:0", "--python", testkit.Python(t)}, flags...)...)
		cmd.Env = []string{"SEALBOX_HOME=" + t.TempDir()}
		wantNoStart(t, cmd, want)
	}
}

func wantNoStart(t *testing.T, serve *exec.Cmd, cause string) {
	t.Helper()
	var said strings.Builder
	serve.Stdout, serve.Stderr = signalWriter(func() { _ = serve.Process.Kill() }), &said // it greets only if it has started
	if _ = serve.Run(); serve.ProcessState.ExitCode() != 1 || !strings.Contains(said.String(), cause) {
		t.Errorf("%v: got %v and %q, want %s", serve.Args, serve.ProcessState, said.String(), cause)
	}
}

// issueCertificate writes a new one with its key, and returns a client that trusts it.
func issueCertificate(t *testing.T, cert, key string) *http.Client {
	out, err := exec.Command(testkit.Need(t, "openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(testkit.Must(os.ReadFile(cert)))
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
}

func TestTLSWithRenewal(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	secure := issueCertificate(t, cert, key)
	c := callerOf(start(t, "--tls-cert", cert, "--tls-key", key))
	response, err := secure.Do(c.request(t, "POST /api/v1/executions", strings.NewReader(codeBody("print(6*7)")), "Accept", "text/event-stream"))
	if got := whole(t, response, err); response.ProtoMajor != 2 || !strings.Contains(got.body, `"stdout":"42\n"`) {
		t.Errorf("got %v over %s", got, response.Proto)
	}
	renewed := issueCertificate(t, cert, key)
	testkit.Eventually(t, func() error {
		response, err := renewed.Get(c.server.URL + "/healthz")
		if err == nil {
			response.Body.Close()
		}
		return err
	})
}

func TestMetricsAndTraces(t *testing.T) {
	var mu sync.Mutex
	var spans []byte
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if r.URL.Path == "/v1/traces" {
			spans = append(spans, testkit.Must(io.ReadAll(r.Body))...)
		}
	}))
	defer collector.Close()
	s := start(t, "--otlp-endpoint", collector.URL, "--metrics-listen", "127.0.0.1:0")
	c := callerOf(s).as("a-private-name")
	const traceID = "sixteen byte id!"
	parent := fmt.Sprintf("00-%x-00000000000000a1-01", traceID)
	id := decode[client.Result](t, c.send(t, "POST /api/v1/executions", codeBody("1/0"), "Traceparent", parent), 200).ID

	c.send(t, "GET /metrics", "").problem(t, 404, "not_found", "")
	_, rest, _ := strings.Cut(s.Log(), `msg="serving metrics" url=`)
	at, _, _ := strings.Cut(rest, "\n")
	response, err := web.Get(at)
	metrics := whole(t, response, err).body
	for _, want := range []string{
		`sealbox_executions_total{outcome="error",state="none"} 1`, `sealbox_http_requests_total{route="POST /api/v1/executions",status="200"} 1`,
		`sealbox_execution_seconds_count{state="none"} 1`, "sealbox_queue_seconds_count 1", "sealbox_boxes ", "process_open_fds ",
	} {
		if !strings.Contains(metrics, want) {
			t.Errorf("there is no %s in:\n%s", want, metrics)
		}
	}

	if err := s.Stop(); err != nil { // which sends the last spans
		t.Fatal(err)
	}
	mu.Lock()
	defer mu.Unlock()
	// The request, the execution and its four steps all belong to the caller's trace.
	if text := string(spans); strings.Count(text, traceID) != 6 || !strings.Contains(text, id) || strings.Contains(text+metrics, "a-private-name") {
		t.Errorf("the spans are %q", spans)
	}
}

func TestReadinessFollowsRealExecutions(t *testing.T) {
	t.Parallel()
	s := start(t)
	anyone := caller{server: s}
	anyone.awaitStatus(t, "GET /readyz", 200)

	// Frozen boxes look well to anything but an execution.
	frozen := descendants(s.Pid())
	signalAll := func(signal syscall.Signal) {
		for _, pid := range frozen {
			_ = syscall.Kill(pid, signal)
		}
	}
	signalAll(syscall.SIGSTOP)
	thaw := sync.OnceFunc(func() { signalAll(syscall.SIGCONT) })
	defer thaw()
	anyone.awaitStatus(t, "GET /readyz", 503).problem(t, 503, "unavailable", "")
	anyone.awaitStatus(t, "GET /healthz", 200)
	thaw()
	anyone.awaitStatus(t, "GET /readyz", 200)
}

func TestDrain(t *testing.T) {
	s := start(t, "--drain-timeout", "5m")
	c := callerOf(s)
	notebook := c.sandbox(t, memory)
	finishing := c.begin(t, notebook, "import ctypes, signal\nsignal.pthread_sigmask(0, [10])\nctypes.CDLL(None).prctl(15, b'finishing')\n"+
		"print('up', flush=True)\nsignal.sigwait([10])\nn = open('late', 'w').write('kept')")
	cancelled := c.begin(t, "", sleeper)
	family := descendants(s.Pid())

	_ = syscall.Kill(s.Pid(), syscall.SIGTERM)
	c.awaitStatus(t, "GET /readyz", 503)
	testkit.Eventually(t, func() error {
		got := c.send(t, "POST /api/v1/executions", codeBody("1"))
		return require(got.status == 503 && got.header.Get("Retry-After") != "" && strings.Contains(got.body, "shutting down"), "a new call got %v", got)
	})
	c.send(t, "POST /api/v1/executions/"+cancelled.id+"/cancel", "")
	cancelled.wantStatus(t, client.StatusCancelled)
	line := ancestry(t, s.Pid(), "finishing")
	_ = syscall.Kill(line[len(line)-1], syscall.SIGUSR1)
	finishing.wantStatus(t, client.StatusOK)
	if err := s.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, pid := range family {
		testkit.Eventually(t, func() error { return require(!alive(pid), "%s outlives the server", status(pid, "Name")) })
	}
	s.Start(t)
	if run := c.run(t, notebook, "print(open('late').read(), n)", "kept 4\n"); run.StateLost || !run.Restored {
		t.Errorf("the variables are not restored: %s", run.JSON)
	}

	// A second signal does not wait.
	stopped := c.begin(t, "", sleeper)
	_ = syscall.Kill(s.Pid(), syscall.SIGTERM)
	c.awaitStatus(t, "GET /readyz", 503)
	if err := s.Stop(); err != nil {
		t.Error(err)
	}
	stopped.wantProblem(t, client.CodeUnavailable)
}

func TestDrainHasAnEnd(t *testing.T) {
	s := start(t, "--drain-timeout", "100ms")
	call := callerOf(s).begin(t, "", sleeper)
	if err := s.Stop(); err != nil {
		t.Error(err)
	}
	call.wantProblem(t, client.CodeUnavailable)
}

func TestIdleBoxesAreReclaimed(t *testing.T) {
	t.Parallel()
	c := callerOf(start(t, "--idle", "100ms", "--warm-boxes", "0"))
	sandbox := c.sandbox(t, files)
	c.run(t, sandbox, "n = open('f', 'w').write('kept')", "")
	awaitMetric(t, c.server, "sealbox_boxes", 0)
	c.run(t, sandbox, "print(open('f').read())", "kept\n")
}

func TestRetention(t *testing.T) {
	t.Parallel()
	c := callerOf(start(t, "--retention", "1ms", "--sync"))
	sandbox := c.sandbox(t, files)
	chained := "GET /api/v1/executions/" + c.run(t, sandbox, "", "").ID + "/receipt"
	c.awaitStatus(t, "GET /api/v1/executions/"+c.run(t, "", "", "").ID+"/receipt", 404)
	if got := c.send(t, chained, ""); got.status != 200 {
		t.Errorf("a living sandbox's chain was cut: %v", got)
	}
	c.send(t, "DELETE /api/v1/sandboxes/"+sandbox, "")
	c.awaitStatus(t, chained, 404)
}

func TestServeOnPostgreSQL(t *testing.T) {
	database := storetest.StartPostgres(t)
	s := testkit.StartServer(t, testkit.ServerOptions{Env: []string{"SEALBOX_DATABASE=" + database.NewDatabase(t)}})
	c := callerOf(s)
	sandbox := c.sandbox(t, memory)
	c.run(t, sandbox, "x = 1", "")

	database.Stop()
	c.awaitStatus(t, "GET /readyz", 503)
	c.send(t, "POST /api/v1/executions", codeBody("1")).problem(t, 503, "unavailable", "database")
	database.Start(t)
	c.awaitStatus(t, "GET /readyz", 200)
	kinds(t, c, c.run(t, sandbox, "print(x)", "1\n"))
	if _, err := os.Stat(filepath.Join(s.Home, "sealbox.db")); err == nil {
		t.Error("there is a SQLite file too")
	}
}
