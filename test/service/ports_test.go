package service

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

//go:embed testdata/site.py
var siteCode string

// A site is a sandbox with testdata/site.py on its port 8000.
type site struct {
	caller
	id string
}

func (c caller) site(t *testing.T) site {
	t.Helper()
	s := site{c, c.sandbox(t, memory)}
	c.run(t, s.id, siteCode+"serve(8000)", "")
	t.Cleanup(func() { _ = c.client().DeleteSandbox(context.Background(), s.id) })
	return s
}

// portServer has little patience with slow clients, and with sandboxes that work between calls.
func portServer(t *testing.T, backend string) *testkit.Server {
	t.Helper()
	return testkit.SharedServer(t, testkit.ServerOptions{Backend: backend, Args: []string{
		"--preview-domain", "localhost", "--client-timeout", "1s", "--background-cpu", "1s", "--preload", "none",
	}})
}

// at turns a line such as "GET /echo" into one for the site's port.
func (s site) at(line string) string {
	return strings.Replace(line, " /", " /api/v1/sandboxes/"+s.id+"/ports/8000/", 1)
}

// echoed is what the site says it was sent.
type echoed struct {
	Method, Path, Digest string
	Headers              map[string]string
}

// raw is the path at which the site gives this reply, whose lines end in \n.
func raw(reply string) string {
	return "/raw?" + url.PathEscape(strings.ReplaceAll(reply, "\n", "\r\n"))
}

// A socket is a connection that has switched protocols.
type socket struct {
	*net.TCPConn
	reply *http.Response
	from  *bufio.Reader
}

func dialSocket(t *testing.T, request *http.Request) socket {
	t.Helper()
	conn := testkit.Must(net.Dial("tcp", request.URL.Host)).(*net.TCPConn)
	t.Cleanup(func() { conn.Close() })
	testkit.Check(t, conn.SetDeadline(time.Now().Add(3*time.Minute)))
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", "websocket")
	testkit.Check(t, request.Write(conn))
	from := bufio.NewReader(conn)
	return socket{conn, testkit.Must(http.ReadResponse(from, request)), from}
}

func (s site) socket(t *testing.T) socket {
	t.Helper()
	ws := dialSocket(t, s.request(t, s.at("GET /socket"), nil))
	ws.echoes(t)
	return ws
}

func (s socket) echoes(t *testing.T) {
	t.Helper()
	if s.reply.StatusCode != http.StatusSwitchingProtocols {
		t.Fatalf("got %v", whole(t, s.reply, nil))
	}
	wantEcho(t, s, s.from)
}

func wantEcho(t *testing.T, to io.Writer, from io.Reader) {
	t.Helper()
	said := rand.Text()
	heard := make([]byte, len(said))
	_, _ = io.WriteString(to, said)
	if _, err := io.ReadFull(from, heard); err != nil || string(heard) != said {
		t.Fatalf("sent %q, and got %q and %v", said, heard, err)
	}
}

func (s socket) wantClosed(t *testing.T) {
	t.Helper()
	if rest, err := io.ReadAll(s.from); len(rest) > 0 || os.IsTimeout(err) {
		t.Fatalf("got %q and %v, want the end", rest, err)
	}
}

// duplex begins a request whose body is echoed as it is written.
func (s site) duplex(t *testing.T) (*io.PipeWriter, io.Reader) {
	t.Helper()
	body, to := io.Pipe()
	t.Cleanup(func() { to.Close() })
	response := testkit.Must(web.Do(s.request(t, s.at("POST /duplex"), body)))
	t.Cleanup(func() { response.Body.Close() })
	wantEcho(t, to, response.Body)
	return to, response.Body
}

// carriesAll demands that requests, uploads, streams and WebSockets get through unchanged.
func (s site) carriesAll(t *testing.T) {
	t.Helper()
	body := strings.Repeat(rand.Text(), 100_000)
	for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"} {
		const path = "/a%2Fb/%C3%A9%20c/?x=1;y=%zz&x=2"
		got := decode[echoed](t, s.send(t, s.at(method+" "+path), body), 200)
		if got.Method != method || got.Path != path || got.Digest != receipt.Digest([]byte(body)) || got.Headers["Host"] != "localhost:8000" {
			t.Errorf("%s: the guest got %+v", method, got)
		}
	}
	for _, status := range []int{204, 404, 421, 503} {
		if got := s.send(t, s.at("GET "+raw(fmt.Sprintf("HTTP/1.1 %d X\n\n", status))), ""); got.status != status || got.header.Get(client.HeaderPort) != "8000" {
			t.Errorf("got %v with %v, want %d", got, got.header, status)
		}
	}
	for range 8 { // the reply races with the failure to write the rest
		if got := s.send(t, s.at("POST "+raw("HTTP/1.1 413 X\nContent-Length: 2\n\nno")), body); got.status != 413 || got.body != "no" {
			t.Errorf("a reply that came before the body's end: %v", got)
		}
	}
	if response, err := web.Do(s.request(t, s.at("GET "+raw("HTTP/1.1 200 X\nTransfer-Encoding: chunked\n\n2\nab\n")), nil)); err == nil {
		if body, err := io.ReadAll(response.Body); err == nil {
			t.Errorf("a reply that was cut short looks whole: %q", body)
		}
	}

	ws := s.socket(t)
	to, from := s.duplex(t)
	time.Sleep(1500 * time.Millisecond) // past --client-timeout
	wantEcho(t, to, from)
	ws.echoes(t)
	testkit.Check(t, ws.CloseWrite())
	if rest, err := io.ReadAll(ws.from); string(rest) != "goodbye" || err != nil {
		t.Errorf("after closing one side: %q, %v", rest, err)
	}
}

func TestAPortIsReached(t *testing.T) {
	t.Parallel()
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		t.Parallel()
		c := tenant(t, portServer(t, backend))
		s := c.site(t)
		s.carriesAll(t)

		c.run(t, s.id, "serve(8006, '::1')", "")
		response := testkit.Must(c.client().Fetch(t.Context(), s.id, 8006, "GET", "/six", nil, nil))
		if got := decode[echoed](t, whole(t, response, nil), 200); got.Path != "/six" {
			t.Errorf("the guest got %+v", got)
		}
		if _, err := c.client().Fetch(t.Context(), s.id, 8001, "GET", "/", nil, nil); codeOf(err) != "port_unreachable" || !strings.Contains(err.Error(), "nothing listens") {
			t.Errorf("a closed port: %v", err)
		}

		// Another sandbox has a loopback of its own, and its first cell may be the server.
		other := site{c, c.sandbox(t, memory)}
		c.send(t, other.at("GET /"), "").problem(t, 502, "port_unreachable", "nothing listens")
		cell := c.begin(t, other.id, siteCode+"server = listen(8001)\nprint(flush=True)\nserver.handle_request()\ntime.sleep(1)")
		c.send(t, other.at("GET /"), "").problem(t, 502, "port_unreachable", "port 8000")
		decode[echoed](t, c.send(t, "GET /api/v1/sandboxes/"+other.id+"/ports/8001", ""), 200)
		cell.wantStatus(t, client.StatusOK)

		// A process's port outlives the interpreter.
		process := client.ProcessRequest{Argv: []string{"python3", "-c", siteCode + "listen(8000).serve_forever()"}}
		decode[client.Process](t, c.send(t, "POST /api/v1/sandboxes/"+other.id+"/processes", string(testkit.Must(json.Marshal(process)))), 201)
		c.awaitStatus(t, other.at("GET /"), 200)
		ws := other.socket(t)
		c.try(t, other.id, client.Request{Code: "import os; os.abort()"})
		ws.echoes(t)
		other.socket(t)
		c.run(t, other.id, "", "")
		ws.echoes(t)
		other.socket(t)
	})
}

func TestBadRequestsForPorts(t *testing.T) {
	c := tenant(t, shared(t))
	s := c.site(t)
	for _, port := range []string{"0", "65536", "-1", "+80", "08000", "http"} {
		c.send(t, "GET /api/v1/sandboxes/"+s.id+"/ports/"+port+"/", "").problem(t, 400, "invalid_request", "from 1 to 65535")
	}
	for _, state := range []client.State{client.StateFiles, client.StateVariables} {
		other := site{c, c.sandbox(t, client.SandboxRequest{State: state})}
		c.send(t, other.at("GET /"), "").problem(t, 400, "invalid_request", "state is "+string(state))
		c.send(t, "POST /api/v1/sandboxes/"+other.id+"/previews", `{"port": 80}`).problem(t, 400, "invalid_request", "state is "+string(state))
	}
	for body, part := range map[string]string{
		`{}`: "port", `{"port": 65536}`: "port", `{"port": 1, "ttl_seconds": 0}`: "ttl_seconds", `{"port": 1, "ttl_seconds": 9999999999}`: "ttl_seconds",
	} {
		c.send(t, "POST /api/v1/sandboxes/"+s.id+"/previews", body).problem(t, 400, "invalid_request", part)
	}
}

func TestAGuestGetsNoCredentials(t *testing.T) {
	s := tenant(t, shared(t)).as("alice").site(t)
	got := s.send(t, s.at("GET /echo"), "", "Cookie", "login=hidden", "X-Api-Key", s.token, "Sealbox-Holder", "hidden",
		"X-Forwarded-User", "hidden", "Proxy-Authorization", "hidden", "E2b-Sandbox-Id", "hidden", "Connection", "Upgrade", "Upgrade", "h2c", "X-Mine", "kept")
	if decode[echoed](t, got, 200).Headers["X-Mine"] != "kept" {
		t.Errorf("got %v", got)
	}
	for _, secret := range []string{s.token, "alice", "hidden", "Authorization", "h2c"} {
		if strings.Contains(got.body, secret) {
			t.Errorf("the guest was given %q: %v", secret, got)
		}
	}
	s.send(t, s.at("GET /echo?key="+s.token), "").problem(t, 400, "invalid_request", "has a token")
}

func TestAGuestHasNoSayOnTheAPIsOrigin(t *testing.T) {
	s := tenant(t, shared(t)).site(t)
	var hostile string
	for _, name := range []string{
		"Set-Cookie", "Strict-Transport-Security", "Clear-Site-Data", "Alt-Svc", "Access-Control-Allow-Origin", "WWW-Authenticate", "Link", "Refresh", "NEL",
		"Service-Worker-Allowed", "Content-Security-Policy", "Cache-Control", "Sealbox-Port", "Sealbox-Holder", "X-Accel-Redirect", "X-Content-Type-Options", "Yet-To-Come",
	} {
		hostile += name + ": hostile\n"
	}
	for name, text := range map[string]string{
		"headers":             "HTTP/1.1 200 OK\nX-Mine: kept\nContent-Type: text/html\n" + hostile + "\nbody",
		"an early reply":      "HTTP/1.1 103 Hints\n" + hostile + "\nHTTP/1.1 200 OK\nX-Mine: kept\n\nbody",
		"trailers":            "HTTP/1.1 200 OK\nX-Mine: kept\nTrailer: Set-Cookie\nTransfer-Encoding: chunked\n\n4\nbody\n0\n" + hostile + "\n",
		"unannounced trailer": "HTTP/1.1 200 OK\nX-Mine: kept\nTransfer-Encoding: chunked\n\n4\nbody\n0\n" + hostile + "\n",
	} {
		conn := testkit.Must(net.Dial("tcp", strings.TrimPrefix(s.server.URL, "http://")))
		testkit.Check(t, s.request(t, s.at("GET "+raw(text)), nil, "Connection", "close").Write(conn))
		wire := string(testkit.Must(io.ReadAll(conn)))
		conn.Close()
		for _, part := range []string{"body", "X-Mine: kept", "Content-Security-Policy: sandbox;", "nosniff", "no-store", "Sealbox-Port: 8000"} {
			if !strings.Contains(wire, part) || strings.Contains(wire, "hostile") || !strings.HasPrefix(wire, "HTTP/1.1 200") {
				t.Fatalf("%s: want %q and nothing hostile in\n%s", name, part, wire)
			}
		}
	}
	if ws := s.socket(t); ws.reply.Header.Get("Set-Cookie") != "" || ws.reply.Status != "101 Switching Protocols" {
		t.Errorf("a WebSocket's reply is %s with %v", ws.reply.Status, ws.reply.Header)
	}
	s.send(t, s.at("GET /echo"), "", "Service-Worker", "script").problem(t, 400, "invalid_request", "service worker")

	forged := s.send(t, s.at("GET "+raw("HTTP/1.1 401 X\nContent-Type: Application/Problem+JSON\n\n{}")), "")
	if forged.header.Get("Content-Type") != "application/json" {
		t.Errorf("a guest's reply passes for a problem: %v", forged.header)
	}
	for _, text := range []string{
		"", "SSH-2.0\n", "HTTP/1.1 099 X\n\n", "HTTP/1.1 999 X\n\n", "HTTP/1.1 101 X\nConnection: Upgrade\nUpgrade: websocket\n\n",
		"HTTP/1.1 200 OK\nX-Long: " + strings.Repeat("x", 40<<10) + "\n\n",
	} {
		s.send(t, s.at("GET "+raw(text)), "").problem(t, 502, "port_unreachable", "no valid HTTP reply")
	}

	own := strings.TrimPrefix(s.at("GET /"), "GET ")
	for location, want := range map[string]string{
		"/in?a=b": own + "in?a=b", "in": own + "in", "http://localhost:8000/in": own + "in", "../../../x": own + "x", "/api/v1/keys": own + "api/v1/keys",
		"/%2e%2e/%2e%2e": "", `/..\..\x`: "", "//elsewhere.test/": "", s.server.URL + "/api/v1/keys": "",
	} {
		if got := s.send(t, s.at("GET "+raw("HTTP/1.1 307 X\nLocation: "+location+"\n\n")), "").header.Get("Location"); got != want {
			t.Errorf("a redirect to %s leads to %q, not %q", location, got, want)
		}
	}
}

// zeros counts what has been read of an endless body.
type zeros struct{ read atomic.Int64 }

func (z *zeros) Read(p []byte) (int, error) {
	clear(p)
	z.read.Add(int64(len(p)))
	return len(p), nil
}

// awaitStall waits until a count has stopped growing, which it must do well short of a gigabyte.
func awaitStall(t *testing.T, count func() int64) {
	t.Helper()
	for last, now := int64(-1), count(); now != last || now == 0; last, now = now, count() {
		if now > 64<<20 {
			t.Fatalf("%d bytes were taken that nobody reads", now)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// stallsAlone demands that a client and a guest who do not read hold up nothing else.
func (s site) stallsAlone(t *testing.T) {
	t.Helper()
	flood := testkit.Must(web.Do(s.request(t, s.at("GET /flood"), nil)))
	defer flood.Body.Close()
	upload := new(zeros)
	deaf := testkit.Must(web.Do(s.request(t, s.at("POST /deaf"), io.LimitReader(upload, 1<<30))))
	defer deaf.Body.Close()
	awaitStall(t, func() int64 { return decode[int64](t, s.send(t, s.at("GET /sent"), ""), 200) + upload.read.Load() })

	body := strings.Repeat("x", 4<<20)
	if got := decode[echoed](t, s.send(t, s.at("POST /echo"), body), 200); got.Digest != receipt.Digest([]byte(body)) {
		t.Errorf("the guest got %+v", got)
	}
	s.socket(t)
	s.run(t, s.id, "print('x' * 2_000_000) # "+body[:2<<20], body[:2_000_000]+"\n")
}

func TestAStalledReaderDelaysNoOtherStream(t *testing.T) {
	t.Parallel()
	tenant(t, shared(t)).site(t).stallsAlone(t)
}

func TestAStalledUploadDelaysNoOtherOverHTTP2(t *testing.T) {
	t.Parallel()
	cert, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	secure := issueCertificate(t, cert, key)
	c := callerOf(start(t, "--tls-cert", cert, "--tls-key", key, "--preload", "none"))
	sender := testkit.Must(client.New(c.server.URL, client.Options{Token: c.token, Keys: testkit.Must(receipt.ParseKeys(c.server.PublicKey)), HTTP: secure}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	id := testkit.Must(sender.CreateSandbox(ctx, memory)).ID
	testkit.Must(sender.RunIn(ctx, id, client.Request{Code: siteCode + "serve(8000)"}))

	upload := new(zeros)
	deaf := testkit.Must(sender.Fetch(ctx, id, 8000, "POST", "/deaf", nil, upload))
	defer deaf.Body.Close()
	awaitStall(t, upload.read.Load)
	body := strings.Repeat("x", 4<<20)
	response, err := sender.Fetch(ctx, id, 8000, "POST", "/echo", nil, strings.NewReader(body))
	if got := decode[echoed](t, whole(t, response, err), 200); got.Digest != receipt.Digest([]byte(body)) || response.ProtoMajor != 2 {
		t.Errorf("the guest got %+v over %s", got, response.Proto)
	}
}

func TestConnectionsAreBoundedAndCharged(t *testing.T) {
	t.Parallel()
	server := start(t, "--server-memory", "4GiB", "--preload", "none")
	c := callerOf(server)
	const quiet = "import socket\nlistener = socket.create_server(('127.0.0.1', 8000), backlog=512)"
	var held []net.Conn
	fill := func() site {
		s := site{c, c.sandbox(t, memory)}
		c.run(t, s.id, quiet, "")
		for range 256 {
			conn := testkit.Must(net.Dial("tcp", strings.TrimPrefix(server.URL, "http://")))
			t.Cleanup(func() { conn.Close() })
			testkit.Check(t, c.request(t, s.at("GET /"), nil).Write(conn))
			held = append(held, conn)
		}
		c.run(t, s.id, "taken = [listener.accept() for _ in range(256)]", "")
		return s
	}
	closedPort := func(s site) string { return "GET /api/v1/sandboxes/" + s.id + "/ports/1/" }
	first := fill()
	c.send(t, closedPort(first), "").problem(t, 429, "busy", "the sandbox has 256")
	testkit.Eventually(t, func() error {
		if got := metric(t, server, "sealbox_request_memory_bytes"); got < 256*(512<<10) {
			return fmt.Errorf("only %v bytes are charged", got)
		}
		return nil
	})
	for range 3 {
		fill()
	}
	fifth := c.site(t)
	c.send(t, fifth.at("GET /"), "").problem(t, 429, "busy", "the tenant has 1024")
	tenant(t, server).site(t).socket(t)

	held[0].Close()
	c.awaitStatus(t, closedPort(first), 502)
	c.awaitStatus(t, fifth.at("GET /"), 200)
}

func TestTrafficWakesASandbox(t *testing.T) {
	t.Parallel()
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		t.Parallel()
		server := portServer(t, backend)
		s := tenant(t, server).site(t)
		ws := s.socket(t)
		testkit.Must(s.client().Pause(t.Context(), s.id))
		ws.wantClosed(t)
		ws = s.socket(t)
		if got := testkit.Must(s.client().Sandbox(t.Context(), s.id)); got.Status != client.Running {
			t.Errorf("its status is %s", got.Status)
		}

		if backend == "gvisor" && !testkit.Thorough() {
			return
		}
		// It is frozen for its use of the processor only once the connection has closed.
		s.run(t, s.id, "import subprocess\nhog = subprocess.Popen(['sh', '-c', 'while :; do :; done'])", "")
		frozen := func() bool { return strings.Contains(server.Log(), "frozen until its next call\" tenant="+t.Name()) }
		for end := time.Now().Add(4 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			if ws.echoes(t); frozen() {
				t.Fatal("it was frozen while in use")
			}
		}
		ws.Close()
		testkit.Eventually(t, func() error {
			if !frozen() || !strings.Contains(s.chainText(t), "background_cpu") {
				return errors.New("it was never frozen")
			}
			return nil
		})
		s.socket(t)
	})
}

func TestAPortWaitsForNoCellThatResumesItsSandbox(t *testing.T) {
	t.Parallel()
	server := start(t, "--slots", "1", "--max-running", "1", "--preload", "none")
	s := callerOf(server).site(t)
	testkit.Must(s.client().Pause(t.Context(), s.id))
	inTheWay := s.begin(t, "", sleeper)
	go s.client().RunIn(t.Context(), s.id, client.Request{Code: sleeper, Limits: patient}) //nolint:errcheck // the test's end cancels it
	awaitMetric(t, server, "sealbox_executions_queued", 1)
	answered := make(chan error)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := s.client().Fetch(ctx, s.id, 8000, "GET", "/", nil, nil)
		answered <- err
	}()
	awaitMetric(t, server, "sealbox_executions_queued", 2)
	testkit.Check(t, s.client().Cancel(t.Context(), inTheWay.id))
	testkit.Check(t, <-answered)
}

func (s site) chainText(t *testing.T) (text string) {
	t.Helper()
	for _, envelope := range decode[struct{ Receipts []struct{ Payload []byte } }](t, s.send(t, "GET /api/v1/sandboxes/"+s.id+"/receipts", ""), 200).Receipts {
		text += string(envelope.Payload)
	}
	return text
}

func TestAConnectionEndsWithItsTokenOrSandbox(t *testing.T) {
	t.Parallel()
	server := shared(t)
	s := tenant(t, server).site(t)
	revoked := site{tenant(t, server), s.id}
	ours, theirs := s.socket(t), revoked.socket(t)
	server.Run(t, "token", "revoke", revoked.token)
	theirs.wantClosed(t)
	ours.echoes(t)
	testkit.Check(t, s.client().DeleteSandbox(t.Context(), s.id))
	ours.wantClosed(t)
}

func TestAClientCannotHoldAWebSocketThatIsNotInUse(t *testing.T) {
	t.Parallel()
	server := start(t, "--client-timeout", "500ms", "--preload", "none")
	s := callerOf(server).site(t)
	quiet, unread := s.socket(t), s.socket(t)
	go io.Copy(unread, new(zeros)) //nolint:errcheck // it ends when the server drops it
	closed := dialSocket(t, s.request(t, s.at("GET "+raw("HTTP/1.1 101 X\nConnection: Upgrade\nUpgrade: websocket\n\n")), nil))
	closed.wantClosed(t)
	awaitMetric(t, server, `sealbox_http_requests_total{route="/api/v1/sandboxes/{id}/ports/{port}/{path...}",status="101"}`, 2)
	quiet.echoes(t)
}

func TestPortsAcrossReplicas(t *testing.T) {
	t.Parallel()
	key := filepath.Join(t.TempDir(), "key")
	testkit.Check(t, os.WriteFile(key, bytes.Repeat([]byte("k"), 32), 0o600))
	options := testkit.ServerOptions{Args: []string{
		"--replica-listen", "127.0.0.1:0", "--replica-key", key, "--preview-domain", "localhost", "--client-timeout", "1s", "--preload", "none",
	}}
	holder := testkit.StartServer(t, options)
	options.Home = holder.Home
	held := callerOf(holder).site(t)
	s := site{caller{server: testkit.StartServer(t, options), token: holder.Token}, held.id}
	s.carriesAll(t)
	s.stallsAlone(t)
	s.send(t, "GET /api/v1/sandboxes/"+s.id+"/ports/1/", "").problem(t, 502, "port_unreachable", "nothing listens")

	// A link from one replica opens on the other.
	visitor := held.preview(t, 8000, 0)
	visitor.server = s.server
	visitor.enter(t)
	dialSocket(t, visitor.request(t, "GET /socket")).echoes(t)

	// An open connection holds up no stop.
	ws := s.socket(t)
	testkit.Check(t, holder.Stop())
	ws.wantClosed(t)
	if log := holder.Log() + s.server.Log(); strings.Contains(log, "cut short") || strings.Contains(log, "panic") {
		t.Errorf("the logs are:\n%s", log)
	}
}
