// Package service tests `sealbox serve` as its callers and its operator meet it.
package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// shared returns the server of the tests that do it no harm. It logs each request.
func shared(t *testing.T) *testkit.Server {
	t.Helper()
	return testkit.SharedServer(t, testkit.ServerOptions{Args: []string{"--log-level", "debug", "--preview-domain", "localhost"}})
}

func start(t *testing.T, flags ...string) *testkit.Server {
	t.Helper()
	return testkit.StartServer(t, testkit.ServerOptions{Args: flags})
}

// A caller makes requests as one owner.
type caller struct {
	server         *testkit.Server
	token, subject string
}

func callerOf(s *testkit.Server) caller { return caller{server: s, token: s.Token} }

// tenant returns a caller of a tenant that only this test has.
func tenant(t *testing.T, s *testkit.Server, flags ...string) caller {
	t.Helper()
	return caller{server: s, token: s.NewToken(t, append([]string{"--tenant", t.Name()}, flags...)...)}
}

func (c caller) as(subject string) caller {
	c.subject = subject
	return c
}

// web follows no redirect, and keeps a connection for each of many callers.
var web = &http.Client{
	Transport:     &http.Transport{MaxIdleConnsPerHost: 300},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// client returns the Go client, which verifies each result.
func (c caller) client() *client.Client {
	keys := testkit.Must(receipt.ParseKeys(c.server.PublicKey))
	return testkit.Must(client.New(c.server.URL, client.Options{Token: c.token, Subject: c.subject, Keys: keys, HTTP: web}))
}

// request makes a request from a line such as "GET /healthz", and headers as names and values.
func (c caller) request(t *testing.T, line string, body io.Reader, headers ...string) *http.Request {
	method, path, _ := strings.Cut(line, " ")
	request := testkit.Must(http.NewRequestWithContext(t.Context(), method, c.server.URL+path, body))
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if c.subject != "" {
		request.Header.Set(client.HeaderSubject, c.subject)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return request
}

// A reply is a whole response.
type reply struct {
	status int
	header http.Header
	body   string
}

func (r reply) String() string { return fmt.Sprintf("%d %.600s", r.status, r.body) }

func (c caller) send(t *testing.T, line, body string, headers ...string) reply {
	t.Helper()
	response, err := web.Do(c.request(t, line, strings.NewReader(body), headers...))
	return whole(t, response, err)
}

func whole(t *testing.T, response *http.Response, err error) reply {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply{response.StatusCode, response.Header, string(body)}
}

// decode returns the body of a reply that must have this status.
func decode[T any](t *testing.T, r reply, status int) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.body), &value); err != nil || r.status != status {
		t.Fatalf("got %v, want %d and JSON: %v", r, status, err)
	}
	return value
}

// problem demands a problem with this status and code, whose detail has this part.
func (r reply) problem(t *testing.T, status int, code, part string) {
	t.Helper()
	var p client.Problem
	if json.Unmarshal([]byte(r.body), &p) != nil || r.header.Get("Content-Type") != "application/problem+json" ||
		r.status != status || p.Status != status || p.Code != code || !strings.Contains(p.Detail, part) {
		t.Errorf("got %v, want the problem %d %s with %q", r, status, code, part)
	}
}

func (c caller) sandbox(t *testing.T, request client.SandboxRequest) string {
	t.Helper()
	made, err := c.client().CreateSandbox(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return made.ID
}

var (
	files  = client.SandboxRequest{State: client.StateFiles}
	memory = client.SandboxRequest{State: client.StateMemory}
)

// try returns the verified result of a request in a sandbox, or in a one-shot if that is empty.
func (c caller) try(t *testing.T, sandbox string, request client.Request) *client.Execution {
	t.Helper()
	run, err := c.client().Do(t.Context(), request, client.Call{Sandbox: sandbox})
	if err != nil {
		t.Fatalf("%.80q: %v", request.Code, err)
	}
	return run
}

// run is try for code that must reach its end, having printed this.
func (c caller) run(t *testing.T, sandbox, code, stdout string) *client.Execution {
	t.Helper()
	run := c.try(t, sandbox, client.Request{Code: code, Limits: patient})
	if run.Status != client.StatusOK || run.Stdout != stdout {
		t.Fatalf("%.80q: got %s with %.300q and %.600q, want %q", code, run.Status, run.Stdout, run.Stderr, stdout)
	}
	return run
}

// patient limits are never what ends a call, however loaded the machine is.
var patient = client.Limits{TimeoutSeconds: 300}

func (c caller) put(t *testing.T, sandbox, path, content string) {
	t.Helper()
	if _, err := c.client().PutFile(t.Context(), sandbox, path, strings.NewReader(content)); err != nil {
		t.Fatal(err)
	}
}

func (c caller) wantFile(t *testing.T, sandbox, path, content string) {
	t.Helper()
	if got := c.send(t, "GET /api/v1/sandboxes/"+sandbox+"/files/"+path, ""); got.status != 200 || got.body != content {
		t.Errorf("%s: got %v, want %.80q", path, got, content)
	}
}

// A running call has printed something, and has yet to end.
type running struct {
	id   string
	done chan struct{}
	run  *client.Execution
	err  error
}

// sleeper is code for begin that does not end by itself.
const sleeper = "import time\nprint('up', flush=True)\ntime.sleep(300)"

// begin returns once code has printed something.
func (c caller) begin(t *testing.T, sandbox, code string) *running {
	t.Helper()
	r, printed := &running{done: make(chan struct{})}, make(chan struct{})
	call := client.Call{Sandbox: sandbox, Started: func(id string) { r.id = id }, Stdout: signalWriter(sync.OnceFunc(func() { close(printed) }))}
	sender := c.client()
	go func() {
		defer close(r.done)
		r.run, r.err = sender.Do(t.Context(), client.Request{Code: code, Limits: patient}, call)
	}()
	select {
	case <-printed:
	case <-r.done:
		if r.err != nil || r.run.Stdout == "" {
			t.Fatalf("the call ended without printing: %+v, %v", r.run, r.err)
		}
	}
	return r
}

func (r *running) wantStatus(t *testing.T, status client.Status) {
	t.Helper()
	if <-r.done; r.err != nil {
		t.Fatalf("got %v, want %s", r.err, status)
	} else if r.run.Status != status {
		t.Fatalf("got %s with %q, want %s", r.run.Status, r.run.Stderr, status)
	}
}

func (r *running) wantProblem(t *testing.T, code string) {
	t.Helper()
	if <-r.done; codeOf(r.err) != code {
		t.Fatalf("got %+v and %v, want the problem %s", r.run, r.err, code)
	}
}

func codeOf(err error) string {
	if problem, ok := errors.AsType[*client.Problem](err); ok {
		return problem.Code
	}
	return ""
}

type signalWriter func()

func (f signalWriter) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// metric returns the value of a series, named as /metrics writes it, or 0 if there is none yet.
func metric(t *testing.T, s *testkit.Server, series string) (value float64) {
	t.Helper()
	if _, rest, ok := strings.Cut(caller{server: s}.send(t, "GET /metrics", "").body, "\n"+series+" "); ok {
		testkit.Must(fmt.Sscan(rest, &value))
	}
	return value
}

func awaitMetric(t *testing.T, s *testkit.Server, series string, want float64) {
	t.Helper()
	testkit.Eventually(t, func() error {
		if got := metric(t, s, series); got != want {
			return fmt.Errorf("%s is %v, not %v", series, got, want)
		}
		return nil
	})
}

// awaitStatus repeats a request until it gets this status.
func (c caller) awaitStatus(t *testing.T, line string, status int) (got reply) {
	t.Helper()
	testkit.Eventually(t, func() error {
		if got = c.send(t, line, ""); got.status != status {
			return fmt.Errorf("%s: got %v, want %d", line, got, status)
		}
		return nil
	})
	return got
}

func codeBody(code string) string {
	return string(testkit.Must(json.Marshal(client.Request{Code: code, Limits: patient})))
}
