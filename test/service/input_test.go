package service

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestBadRequestsGetTheContractsErrors(t *testing.T) {
	c := tenant(t, shared(t))
	sandbox := c.sandbox(t, client.SandboxRequest{Limits: client.Limits{WorkspaceMiB: 1, MemoryMiB: 128}})
	c.put(t, sandbox, "folder/file", "kept")
	const run = "POST /api/v1/executions"
	at := "/api/v1/sandboxes/" + sandbox
	codes := map[int]string{400: "invalid_request", 404: "not_found", 405: "method_not_allowed", 409: "conflict", 413: "too_large"}
	for _, bad := range []struct {
		line, body string
		status     int
		detail     string
	}{
		{run, `{"code": `, 400, "not JSON"},
		{run, ``, 400, `"code" is required`},
		{run, `{"code": null}`, 400, `"code" is required`},
		{run, `{"code": "1", "timeout": 5}`, 400, `unknown field "timeout"`},
		{run, `{"code": "1", "limits": {"memory": 5}}`, 400, `unknown field "limits.memory"`},
		{run, `{"code": ` + strings.Repeat("[", 100_000), 400, "not JSON"},
		{run, `{"code": "1", "limits": {"timeout_seconds": 3601}}`, 400, "timeout_seconds"},
		{run, `{"code": "1", "limits": {"timeout_seconds": 0}}`, 400, "limits.timeout_seconds must be above zero"},
		{run, `{"code": "1", "limits": {"timeout_seconds": 0e0}}`, 400, "limits.timeout_seconds must be above zero"},
		{run, `{"code": "1", "limits": {"timeout_seconds": 1e-999 }}`, 400, "limits.timeout_seconds must be above zero"},
		{run, `{"code": "1", "limits": {"processes": -1}}`, 400, "processes"},
		{run, `{"code": "1", "env": {"LD_PRELOAD": "x"}}`, 400, "LD_PRELOAD"},
		{run, `{"code": "1", "environment": "../x"}`, 400, "no environment"},
		{run, `{"code": "1", "files": [{"path": "../x"}]}`, 400, `".."`},
		{run, `{"code": "1", "files": [{"path": "/etc/x"}]}`, 400, "outside /workspace"},
		{run, `{"code": "` + strings.Repeat("#", 4<<20+1) + `"}`, 413, "the code"},
		{run, `{"code": "1", "files": [` + strings.Repeat("{},", 1_000_000) + `{}]}`, 413, "fields and items"},
		{"POST " + at + "/executions", `{"code": "1", "limits": {"memory_mib": 129}}`, 400, "the sandbox's limit"},
		{"POST /api/v1/sandboxes", `{"state": "none"}`, 400, "one-shot"},
		{"POST /api/v1/sandboxes", `{"ttl_seconds": 0}`, 400, "ttl_seconds"},
		{"POST /api/v1/sandboxes", `{"ttl_seconds": 1209601}`, 400, "ttl_seconds"},
		{"POST /api/v1/sandboxes", strings.Repeat(" ", 100_000), 413, "longer"},
		{"PATCH " + at, `{}`, 400, "ttl_seconds"},
		{"PATCH " + at, `{"ttl_seconds": 5, "state": "memory"}`, 400, `unknown field "state"`},
		{"PUT " + at + "/files/../../x", "x", 400, `".."`},
		{"PUT " + at + "/files/%2e%2e/x", "x", 400, `".."`},
		{"PUT " + at + "/files/a%2f..%2f..%2fx", "x", 400, `".."`},
		{"GET " + at + "/files//etc/passwd", "", 400, "empty"},
		{"GET " + at + "/files/%2Fetc%2Fpasswd", "", 400, "outside /workspace"},
		{"DELETE " + at + "/files/%2e", "", 400, "own folders"},
		{"DELETE " + at + "/files/", "", 400, "own folders"},
		{"PUT " + at + "/files/a%00b", "x", 400, "NUL"},
		{"PUT " + at + "/files/folder", "x", 409, "is a folder"},
		{"PUT " + at + "/files/folder/file/x", "x", 409, "is a file"},
		{"PUT " + at + "/files/folder/file", strings.Repeat("x", 2<<20), 413, "workspace_mib"},
		{"GET /api/v1/sandboxes/%00%ff", "", 404, "no such sandbox"},
		{"GET /api/v1/sandboxes/%2e%2e/files", "", 404, "no such sandbox"},
		{"GET /api/v1/receipts/'%20OR%201=1--", "", 404, "no such receipt"},
		{"POST /api/v1/executions/nothing/cancel", "", 404, "no such execution"},
		{"GET /api/v1/nothing", "", 404, "no such route"},
		{"GET /api/v1/executions", "", 405, "POST"},
	} {
		c.send(t, bad.line, bad.body).problem(t, bad.status, codes[bad.status], bad.detail)
	}
	c.run(t, sandbox, "import glob; print(glob.glob('**', recursive=True), open('folder/file').read())", "['folder', 'folder/file'] kept\n")
}

// open sends the head of a request over a connection of its own.
func (c caller) open(t *testing.T, line string, headers ...string) net.Conn {
	conn := testkit.Must(net.Dial("tcp", strings.TrimPrefix(c.server.URL, "http://")))
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	testkit.Must(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer %s\r\n%s\r\n\r\n", line, c.token, strings.Join(headers, "\r\n")))
	return conn
}

func answerOn(t *testing.T, conn net.Conn) reply {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	return whole(t, response, err)
}

func TestOversizedBodiesAreRefused(t *testing.T) {
	c := callerOf(start(t, "--max-inline", "1MiB", "--max-code", "1KiB", "--workspace", "1MiB", "--client-timeout", "1m"))
	sandbox := c.sandbox(t, files)
	for _, line := range []string{"POST /api/v1/executions", "PUT /api/v1/sandboxes/" + sandbox + "/files/f"} {
		// Before a byte of it is sent.
		answerOn(t, c.open(t, line, "Content-Length: 1000000000000")).problem(t, 413, "too_large", "")
		answerOn(t, c.open(t, line, "Content-Length: 1000000000", "Expect: 100-continue")).problem(t, 413, "too_large", "")

		// To a client that reads nothing until it has sent all.
		blind := c.open(t, line, fmt.Sprint("Content-Length: ", 64<<20))
		if _, err := blind.Write(make([]byte, 64<<20)); err != nil {
			t.Errorf("%s: sending: %v", line, err)
		}
		answerOn(t, blind).problem(t, 413, "too_large", "")

		// And with no length and no end.
		endless := c.open(t, line, "Transfer-Encoding: chunked")
		go func() {
			for chunk, err := "10000\r\n"+strings.Repeat(" ", 1<<16)+"\r\n", error(nil); err == nil; {
				_, err = io.WriteString(endless, chunk)
			}
		}()
		answerOn(t, endless).problem(t, 413, "too_large", "")
		endless.Close()
	}
	c.send(t, "GET /api/v1/sandboxes/"+sandbox+"/files/f", "").problem(t, 404, "not_found", "")
}

func TestSlowClientsAreDropped(t *testing.T) {
	t.Parallel()
	s := start(t, "--client-timeout", "1s")
	c := callerOf(s)
	sandbox := c.sandbox(t, files)
	c.put(t, sandbox, "f", "the first")
	upload := "PUT /api/v1/sandboxes/" + sandbox + "/files/f"

	// One never reads its stream. Its guest does not wait for it, and its request is ended.
	flood := codeBody("import sys\nsys.stdout.write('\\1' * (8 << 20))")
	testkit.Must(io.WriteString(c.open(t, "POST /api/v1/executions", "Accept: text/event-stream", fmt.Sprint("Content-Length: ", len(flood))), flood))

	headless := testkit.Must(net.Dial("tcp", strings.TrimPrefix(s.URL, "http://")))
	defer headless.Close()
	testkit.Must(io.WriteString(headless, "GET /healthz HTTP/1.1\r\nHo"))
	var slow []net.Conn
	var drips sync.WaitGroup
	for _, line := range []string{"POST /api/v1/executions", upload} {
		stalled, dripping := c.open(t, line, "Content-Length: 100000"), c.open(t, line, "Content-Length: 100000")
		slow = append(slow, stalled, dripping)
		drips.Go(func() {
			for err := error(nil); err == nil; time.Sleep(50 * time.Millisecond) {
				_, err = dripping.Write([]byte(" "))
			}
		})
	}
	cut := c.open(t, upload, "Content-Length: 100")
	testkit.Must(io.WriteString(cut, "half"))
	_ = cut.(*net.TCPConn).CloseWrite()
	answerOn(t, cut).problem(t, 400, "invalid_request", "")
	for _, conn := range slow {
		answerOn(t, conn).problem(t, 400, "invalid_request", "too slowly")
	}
	drips.Wait()
	_ = headless.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(headless); os.IsTimeout(err) {
		t.Error("half a header holds a connection")
	}
	c.wantFile(t, sandbox, "f", "the first")

	// A call may be silent for longer than a client may.
	c.run(t, "", "import time; time.sleep(1.5)", "")
	awaitMetric(t, s, `sealbox_executions_total{outcome="ok",state="none"}`, 2)
	awaitMetric(t, s, "sealbox_http_requests_in_flight", 1) // the one that asks
}

func TestOddFilesExposeNothing(t *testing.T) {
	c := tenant(t, shared(t))
	hosts := filepath.Join(testkit.Dir(), "hosts-own")
	if err := os.WriteFile(hosts, []byte("the host's secret"), 0o666); err != nil {
		t.Fatal(err)
	}
	code := fmt.Sprintf(`
import os, socket
os.symlink(%q, "link")
os.symlink(%q, "folder")
os.symlink("loop", "loop")
os.mkfifo("fifo")
socket.socket(socket.AF_UNIX).bind("socket")
try:
    open("sparse", "w").truncate(1 << 40)
except OSError:
    os.remove("sparse")
open("plain", "w").write("x")
`, hosts, testkit.Dir())
	for _, sandbox := range []string{"", c.sandbox(t, files), c.sandbox(t, memory)} {
		if made := c.run(t, sandbox, code, "").Files; len(made) != 1 || made[0].Path != "plain" {
			t.Errorf("the result's files are %+v", made)
		}
		if sandbox == "" {
			continue
		}
		for _, path := range []string{"link", "folder/hosts-own", "loop", "fifo", "socket", "sparse"} {
			c.send(t, "GET /api/v1/sandboxes/"+sandbox+"/files/"+path, "").problem(t, 404, "not_found", "")
		}
		for _, path := range []string{"link", "folder/hosts-own", "fifo"} {
			c.put(t, sandbox, path, "put")
			c.run(t, sandbox, fmt.Sprintf("print(open(%q).read())", path), "put\n")
		}
	}
	if got := string(testkit.Must(os.ReadFile(hosts))); got != "the host's secret" {
		t.Errorf("the host's file now holds %q", got)
	}
}

func TestAMillionFilesDoNotStallTheServer(t *testing.T) {
	c := tenant(t, shared(t))
	sandbox := c.sandbox(t, files)
	call := c.begin(t, sandbox, `
import os
print("up", flush=True)
try:
    for i in range(1_000_000):
        os.mknod(str(i))
except OSError as full:
    print(i, full)
`)
	for ended := false; !ended; {
		c.run(t, "", "print(1)", "1\n")
		c.awaitStatus(t, "GET /api/v1/sandboxes/"+sandbox+"/files", 200)
		select {
		case <-call.done:
			ended = true
		case <-time.After(200 * time.Millisecond):
		}
	}
	call.wantStatus(t, client.StatusOK)
	t.Logf("the guest says %q; %d files are listed, and the cuts are %v", call.run.Stdout, len(call.run.Files), call.run.Truncated)
	if _, cut := call.run.Truncated["files"]; len(call.run.Files) > 100_000 || !cut || call.run.LimitHit != "workspace_entries" {
		t.Error("files were dropped without a word")
	}
	if page := decode[client.FilePage](t, c.send(t, "GET /api/v1/sandboxes/"+sandbox+"/files?limit=1000000", ""), 200); len(page.Files) != 1000 {
		t.Errorf("a page has %d files", len(page.Files))
	}
	c.run(t, sandbox, "print(open('0').read())", "\n")
	if got := c.send(t, "DELETE /api/v1/sandboxes/"+sandbox, ""); got.status != 204 {
		t.Errorf("got %v", got)
	}
}

func TestGuestTextStaysText(t *testing.T) {
	const hostile = "\"\r\nSet-Cookie: a=b\r\n\r\nlevel=ERROR msg=forged \x1b[2J<script>.html"
	for _, format := range []string{"text", "json"} {
		s := start(t, "--log-level", "debug", "--log-format", format)
		c := callerOf(s).as(`a" level=ERROR msg="forged`)
		greeting := len(s.Log())
		sandbox := c.sandbox(t, files)
		c.try(t, sandbox, client.Request{Stdin: hostile, Code: "import sys\ns = sys.stdin.buffer.read().decode()\nopen(s, 'w').write('<html><script>')\nprint(s)\nraise ValueError(s)"})

		at := "GET /api/v1/sandboxes/" + sandbox + "/files/"
		got := c.send(t, at+url.PathEscape(hostile), "")
		if got.status != 200 || got.header.Get("Content-Type") != "application/octet-stream" || got.header.Get("X-Content-Type-Options") != "nosniff" ||
			strings.Contains(fmt.Sprint(got.header), "Cookie") {
			t.Errorf("got %v with %v", got, got.header)
		}
		c.send(t, at+url.PathEscape(hostile+"2"), "").problem(t, 404, "not_found", "forged")
		c.send(t, at+c.token+"?key="+c.token, "").problem(t, 404, "not_found", "")
		if err := s.Stop(); err != nil {
			t.Fatal(err)
		}

		log := s.Log()[greeting:]
		if !strings.Contains(log, "Set-Cookie") || strings.ContainsAny(log, "\r\x1b") || strings.Contains(log, c.token) {
			t.Errorf("the log is %q", log)
		}
		for line := range strings.Lines(log) {
			if format == "json" && !json.Valid([]byte(line)) || format == "text" && !strings.HasPrefix(line, "time=") {
				t.Errorf("a line of the log is %q", line)
			}
		}
	}
}
