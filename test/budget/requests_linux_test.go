package budget

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// usualPeak is in MiB: the budget on a small machine, within which Go keeps garbage too, and the program itself.
const usualPeak = 384 + 116

// JSON writes each of these bytes as six.
const controlBytes = "import sys\nfor out in sys.stdout, sys.stderr: out.write('\\1' * (8 << 20)); out.flush()"

// Clients may stall for long, so that it is not the pace that saves the server.
func startPatient(t *testing.T) *testkit.Server {
	return testkit.StartServer(t, testkit.ServerOptions{MemoryCap: smallMachine, Args: []string{"--client-timeout", "5m"}})
}

// mebibytes reads a line of the server process's status. It fails if the server has died.
func mebibytes(t *testing.T, s *testkit.Server, name string) (size int) {
	t.Helper()
	status, _ := os.ReadFile(fmt.Sprint("/proc/", s.Pid(), "/status"))
	_, rest, _ := strings.Cut(string(status), name+":")
	if _, err := fmt.Sscan(rest, &size); err != nil {
		t.Fatal("the server has died")
	}
	return size >> 10
}

func wantPeakBelow(t *testing.T, s *testkit.Server, bound int) {
	t.Helper()
	peak := mebibytes(t, s, "VmHWM")
	if t.Logf("the server's peak was %d MiB", peak); peak > bound {
		t.Errorf("that is above %d", bound)
	}
}

func awaitMemoryBack(t *testing.T, s *testkit.Server) {
	t.Helper()
	for tries := 0; mebibytes(t, s, "RssAnon") > 80; tries++ {
		if tries == 100 { // left to itself, Go takes minutes
			t.Fatalf("the server still holds %d MiB", mebibytes(t, s, "RssAnon"))
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// dial sends some text on a connection that nobody reads. The server may cut it.
func dial(t *testing.T, s *testkit.Server, text string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	testkit.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetWriteDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, text)
	return conn
}

// A post is a request through any door.
type post struct {
	path, body string
	headers    []string
}

func (p post) request(t *testing.T, s *testkit.Server) *http.Request {
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+p.path, strings.NewReader(p.body)))
	request.Header.Set("Authorization", "Bearer "+s.Token)
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(p.headers); i += 2 {
		request.Header.Set(p.headers[i], p.headers[i+1])
	}
	return request
}

// read returns the status of the reply, its start and its length.
func (p post) read(t *testing.T, s *testkit.Server) (status int, start []byte, length int64) {
	response, err := http.DefaultClient.Do(p.request(t, s))
	if err != nil {
		t.Errorf("%s: %v", p.path, err)
		return 0, nil, 0
	}
	defer response.Body.Close()
	start, _ = io.ReadAll(io.LimitReader(response.Body, 4096))
	if length, err = io.Copy(io.Discard, response.Body); err != nil {
		t.Errorf("%s: %v", p.path, err)
	}
	return response.StatusCode, start, length + int64(len(start))
}

func (p post) decode(t *testing.T, s *testkit.Server, into any) {
	_, reply, _ := p.read(t, s)
	testkit.Check(t, json.Unmarshal(reply, into))
}

func (p post) neverRead(t *testing.T, s *testkit.Server) net.Conn {
	var text strings.Builder
	testkit.Check(t, p.request(t, s).Write(&text))
	return dial(t, s, text.String())
}

func oneShot(code string) post {
	return post{path: "/api/v1/executions", body: string(testkit.Must(json.Marshal(client.Request{Code: code, Limits: client.Limits{TimeoutSeconds: 300}})))}
}

func toolCall(name, arguments string) post {
	const form = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`
	return post{"/mcp", fmt.Sprintf(form, name, arguments), []string{"Accept", "application/json, text/event-stream"}}
}

// throughEachDoor returns requests that run some code.
func throughEachDoor(t *testing.T, s *testkit.Server, code string) []post {
	quoted := string(testkit.Must(json.Marshal(code)))
	var engine, sandbox struct{ Response struct{ Name string } }
	post{path: "/v1/projects/p/locations/l/reasoningEngines"}.decode(t, s, &engine)
	post{path: "/v1/" + engine.Response.Name + "/sandboxEnvironments"}.decode(t, s, &sandbox)
	var e2b struct{ EnvdAccessToken string }
	post{"/sandboxes", `{"templateID": "base"}`, []string{"X-API-Key", s.Token}}.decode(t, s, &e2b)
	inputs := fmt.Sprintf(`{"inputs": [{"mimeType": "application/json", "data": %q}]}`, base64.StdEncoding.EncodeToString([]byte(`{"code": `+quoted+`}`)))
	native := oneShot(code)
	return []post{
		{native.path, native.body, []string{"Accept", "text/event-stream"}},
		{native.path, native.body, []string{client.HeaderIdempotencyKey, "once"}},
		{native.path, native.body, []string{client.HeaderIdempotencyKey, "once"}},
		{path: "/v1/" + sandbox.Response.Name + ":execute", body: inputs},
		{"/execute", `{"code": ` + quoted + `}`, []string{"X-Access-Token", e2b.EnvdAccessToken}},
		{path: "/run_code", body: `{"language": "python", "run_timeout": 300, "code": ` + quoted + `}`},
		toolCall("execute_code", `{"timeout_seconds": 300, "code": `+quoted+`}`),
	}
}

// awaitHeld waits until requests hold so many MiB.
func awaitHeld(t *testing.T, s *testkit.Server, least float64) {
	t.Helper()
	testkit.Eventually(t, func() error {
		mebibytes(t, s, "VmHWM")
		response, err := http.Get(s.URL + "/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		_, rest, _ := strings.Cut(string(text), "\nsealbox_request_memory_bytes ")
		var held float64
		if _, _ = fmt.Sscan(rest, &held); held < least*(1<<20) {
			return fmt.Errorf("requests hold only %v bytes", held)
		}
		return nil
	})
}

// wantServed has another tenant send and get a few megabytes.
func wantServed(t *testing.T, s *testkit.Server) {
	t.Helper()
	request := client.Request{Code: "print(input())", Stdin: strings.Repeat("x", 2<<20) + "\n", Limits: client.Limits{TimeoutSeconds: 300}}
	run, err := userOf(t, s, "neighbour").Do(t.Context(), request, client.Call{})
	if err != nil || run.Stdout != request.Stdin {
		t.Fatalf("another tenant was not served: %v", err)
	}
}

func TestSlowConnectionsShutNobodyOut(t *testing.T) {
	s := startPatient(t)
	start := "POST /api/v1/executions HTTP/1.1\r\nHost: h\r\n"
	for range 2000 {
		dial(t, s, start+"Authorization: Bearer "+s.Token+"\r\nContent-Length: 2000000\r\n\r\n{")
	}
	// Strangers never end their headers, which are many and short.
	var headers strings.Builder
	for i := 0; headers.Len() < 60<<10; i++ {
		fmt.Fprintf(&headers, "%x:\r\n", i)
	}
	for range 500 {
		dial(t, s, start+headers.String())
	}
	wantServed(t, s)
	wantPeakBelow(t, s, usualPeak)
}

func TestStrangersWhoNeverReadOverHTTP2(t *testing.T) {
	cert, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	testkit.Must(exec.Command(testkit.Need(t, "openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert).Output())
	s := testkit.StartServer(t, testkit.ServerOptions{MemoryCap: smallMachine, Args: []string{"--client-timeout", "5m", "--tls-cert", cert, "--tls-key", key}})
	secure := &tls.Config{RootCAs: x509.NewCertPool(), NextProtos: []string{"h2"}}
	secure.RootCAs.AppendCertsFromPEM(testkit.Must(os.ReadFile(cert)))

	var headers bytes.Buffer
	for _, field := range [][2]string{{":method", "GET"}, {":scheme", "https"}, {":authority", "h"}, {":path", "/api/v1/openapi.json"}} {
		testkit.Check(t, hpack.NewEncoder(&headers).WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true}))
	}
	for range 40 {
		conn := testkit.Must(tls.Dial("tcp", strings.TrimPrefix(s.URL, "https://"), secure))
		defer conn.Close()
		_, _ = io.WriteString(conn, http2.ClientPreface) // the server may cut it at any point
		frames := http2.NewFramer(conn, conn)
		_ = frames.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
		const streams = 200
		for n := range uint32(streams) {
			_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*n + 1, BlockFragment: headers.Bytes(), EndStream: true, EndHeaders: true})
		}
		// Each stream gets its headers or is reset, and its body has no window.
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		for answered := map[uint32]bool{0: true}; len(answered) <= streams; {
			frame, err := frames.ReadFrame()
			if err != nil {
				break
			}
			answered[frame.Header().StreamID] = true
		}
	}
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: secure, ForceAttemptHTTP2: true}}
	response, err := web.Do(oneShot("print(1)").request(t, s))
	testkit.Check(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		t.Errorf("a tenant got %s", response.Status)
	}
	wantPeakBelow(t, s, usualPeak)
}

func TestRepliesThatAreNeverRead(t *testing.T) {
	s := startPatient(t)
	var unread []net.Conn
	for range 12 {
		unread = append(unread, oneShot(controlBytes).neverRead(t, s))
	}
	for _, p := range throughEachDoor(t, s, controlBytes) {
		unread = append(unread, p.neverRead(t, s))
	}
	awaitHeld(t, s, 140)
	wantServed(t, s)

	// More than a share needs the overdraft, which the tenant that does not read then loses.
	large := client.Request{Code: "print(len(input()))", Stdin: strings.Repeat("x", 30<<20)}
	if run, err := userOf(t, s, "large").Do(t.Context(), large, client.Call{}); err != nil || run.Stdout != "31457280\n" {
		t.Errorf("a large request was not served: %v", err)
	}
	wantPeakBelow(t, s, usualPeak+100)
	for _, conn := range unread {
		conn.Close()
	}
	awaitMemoryBack(t, s)
}

func TestLargeRepliesThroughEachDoor(t *testing.T) {
	s := startPatient(t)
	posts := throughEachDoor(t, s, controlBytes)
	for range 8 {
		posts = append(posts, oneShot(controlBytes))
	}
	var reading sync.WaitGroup
	for _, p := range posts {
		reading.Go(func() {
			least := int64(2 * 6 * 8 << 20)
			if p.path == "/mcp" { // it cuts output to what a model can read
				least = 20_000
			}
			if status, start, length := p.read(t, s); status != http.StatusOK || length < least {
				t.Errorf("%s: got %d with %d bytes: %.300s", p.path, status, length, start)
			}
		})
	}
	reading.Wait()
	wantPeakBelow(t, s, usualPeak)
}

func TestTheLargestCallWorksAlone(t *testing.T) {
	s := startPatient(t)
	const code = `import os, sys
os.rename('in', 'out')
for out in sys.stdout, sys.stderr:
    for _ in range(64): out.write('x' * (1 << 20))
for _ in range(63): display({'text/html': '<' * (1 << 20)}, raw=True)`
	request := client.Request{
		Code: code, Files: []client.InputFile{{Path: "in", ContentBase64: bytes.Repeat([]byte{0xff}, 100<<20)}},
		Limits: client.Limits{TimeoutSeconds: 300, OutputBytes: 64 << 20},
	}
	largest := post{path: "/api/v1/executions", body: string(testkit.Must(json.Marshal(request)))}
	if status, start, length := largest.read(t, s); status != http.StatusOK || length < 300<<20 {
		t.Errorf("got %d with %d bytes: %.300s", status, length, start)
	}
	wantPeakBelow(t, s, 900)
	awaitMemoryBack(t, s)

	sandbox := userOf(t, s, "test").open(client.StateFiles, client.Limits{})
	content := base64.StdEncoding.EncodeToString(request.Files[0].ContentBase64)
	write := toolCall("write_file", `{"sandbox_id": "`+sandbox+`", "path": "f", "content_base64": "`+content+`"}`)
	if _, start, _ := write.read(t, s); !bytes.Contains(start, []byte("Wrote 104857600 bytes")) {
		t.Errorf("through MCP: %.300s", start)
	}
	wantPeakBelow(t, s, 900)
}

func TestIdleSandboxesListsOfFilesAreBounded(t *testing.T) {
	s := startPatient(t)
	u := userOf(t, s, "test")
	parent := u.open(client.StateFiles, client.Limits{})
	u.prints(parent, "for n in range(10_000): open(f'{n:0200}', 'w')", "")
	forks, err := u.Fork(t.Context(), parent, client.ForkRequest{Count: 100})
	testkit.Check(t, err)
	for _, fork := range forks {
		if status, start, _ := (post{path: "/api/v1/sandboxes/" + fork.ID + "/resume"}).read(t, s); status != http.StatusOK {
			t.Fatalf("got %d: %s", status, start)
		}
	}
	u.prints(forks[0].ID, "import os; print(len(os.listdir()))", "10000\n")
	wantPeakBelow(t, s, usualPeak)
}

func TestWhatSwellsWhenItIsDecodedIsRefused(t *testing.T) {
	s := startPatient(t)
	nested := strings.Repeat(`{"a":`, 50) + "0" + strings.Repeat("}", 50)
	swelling := post{path: "/api/v1/executions", body: `{"code": "", "x": [` + strings.Repeat(nested+",", 60_000) + `0]}`}
	if status, start, _ := swelling.read(t, s); status != http.StatusRequestEntityTooLarge || !bytes.Contains(start, []byte("more memory")) {
		t.Errorf("got %d: %.300s", status, start)
	}

	// A call whose result has no room loses its files, and leaves its sandbox whole.
	swellingDisplay := "display({f'application/x{n}+json': [" + nested + "] * 15_000 for n in range(4)}, raw=True)"
	u := userOf(t, s, "test")
	sandbox := u.open(client.StateMemory, client.Limits{})
	u.prints(sandbox, "x = 1", "")
	_, err := u.try(sandbox, "open('f', 'w').close()\n"+swellingDisplay, client.Limits{})
	wantProblem(t, err, client.CodeTooLarge, "the code ran")
	u.prints(sandbox, "import os; print(x, os.listdir())", "1 []\n")
	wantPeakBelow(t, s, usualPeak)
}
