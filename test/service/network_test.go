package service

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

const secretValue = "Bearer s3cr3t-of-the-tests"

// outside is the world as the servers of these tests have it. Every name that they allow leads to loopback.
type outside struct {
	flags       []string
	certificate string   // a file
	heard       sync.Map // each line that was sent to raw.test
}

// greet says which host was asked, and whether with the secret.
func greet(w http.ResponseWriter, r *http.Request) {
	switch {
	case strings.HasSuffix(r.URL.Path, "/info/refs"):
		fmt.Fprintf(w, "%040d\trefs/heads/secret-%t\n", 1, r.Header.Get("Authorization") == secretValue)
	case strings.HasSuffix(r.URL.Path, "/HEAD"):
		http.NotFound(w, r)
	default:
		fmt.Fprint(w, r.Host, " ", r.Header.Get("Authorization") == secretValue)
	}
}

var world = sync.OnceValue(func() *outside {
	o := &outside{certificate: filepath.Join(testkit.Dir(), "outside.pem")}
	plain := httptest.NewServer(http.HandlerFunc(greet))
	secure, certificate := testkit.StartTLS(http.HandlerFunc(greet), "api.test", "other.test", "*.wild.test")
	raw := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for conn, err := raw.Accept(); err == nil; conn, err = raw.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, "hello\n")
				said, _ := io.ReadAll(conn)
				o.heard.Store(string(said), true)
				if string(said) == "cut" {
					_ = conn.(*net.TCPConn).SetLinger(0)
					return
				}
				fmt.Fprint(conn, len(said))
			}()
		}
	}()
	testkit.AtExit(func() { plain.Close(); secure.Close(); raw.Close() })
	if err := os.WriteFile(o.certificate, certificate, 0o644); err != nil {
		panic(err)
	}
	o.flags = []string{"--preload", "none", "--log-level", "debug", "--allow", "api.test,other.test", "--allow", "*.wild.test", "--allow", "raw.test:7000"}
	o.flags = append(o.flags, "--resolve", "raw.test:7000="+raw.Addr().String())
	for _, host := range []string{"api.test", "other.test", "a.wild.test"} {
		o.flags = append(o.flags, "--resolve", host+":80="+plain.Listener.Addr().String(), "--resolve", host+":443="+secure.Listener.Addr().String())
	}
	return o
})

func networkOptions(backend string) testkit.ServerOptions {
	return testkit.ServerOptions{Backend: backend, Args: world().flags, Env: append(slices.Clone(testkit.NoProxy), "SSL_CERT_FILE="+world().certificate)}
}

func networkServer(t *testing.T, backend string) *testkit.Server {
	t.Helper()
	return testkit.SharedServer(t, networkOptions(backend), func(s *testkit.Server) { setSecret(t, s) })
}

func setSecret(t *testing.T, s *testkit.Server) {
	t.Helper()
	set := s.Command("secret", "set", "key", "--tenant", "test", "--host", "api.test", "--header", "Authorization")
	set.Stdin = strings.NewReader(secretValue + "\n")
	if out, err := set.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func allow(rules ...string) client.Network { return client.Network{Allow: rules} }

// fetcher defines get, which gives a page or the name of an error.
const fetcher = `
import urllib.request
def get(url):
    try:
        return urllib.request.urlopen(url, timeout=200).read().decode()
    except OSError as error:
        return type(getattr(error, "reason", error)).__name__
`

// contacts is a list in short: a refusal has a minus, and one with bytes both ways a plus.
func contacts(list []client.Contact) string {
	var words []string
	for _, c := range list {
		sign := map[bool]string{true: "+"}[c.Sent > 0 && c.Received > 0] + map[bool]string{false: "-"}[c.Allowed]
		words = append(words, fmt.Sprint(sign, c.Host, ":", c.Port, c.Reason))
	}
	return strings.Join(words, " ")
}

func wantRun(t *testing.T, run *client.Execution, stdout, reached string) {
	t.Helper()
	if got := contacts(run.Network); run.Stdout != stdout || got != reached || !slices.Equal(run.Network, run.Verified.Observed.Network) {
		t.Errorf("got %s with %q, %q and %+v, having reached %q; want %q and %q", run.Status, run.Stdout, run.Stderr, run.Error, got, stdout, reached)
	}
}

func TestTheWayOutIsListedInEveryState(t *testing.T) {
	t.Parallel()
	const code = fetcher + `
import socket
print(get("http://api.test/"), get("http://a.wild.test/"), get("http://other.test/"), get("http://raw.test/"))
with socket.create_server(("127.0.0.1", 7000)), socket.create_connection(("raw.test", 7000)) as s:
    print(s.recv(6), end=" ")
    s.sendall(b"ping")
    s.shutdown(socket.SHUT_WR)
    print(s.recv(9), s.recv(9))
`
	const stdout = "api.test false a.wild.test false gaierror ConnectionResetError\nb'hello\\n' b'4' b''\n"
	const reached = "+api.test:80 +a.wild.test:80 -other.test:0 -raw.test:80 +raw.test:7000"
	network := allow("api.test", "*.wild.test", "raw.test:7000")
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		c := callerOf(networkServer(t, backend))
		run := c.try(t, "", client.Request{Code: code, Network: network, Limits: patient})
		if wantRun(t, run, stdout, reached); run.Verified.Observed.Fresh || run.Network[4].Sent != 4 || run.Network[4].Received != 7 {
			t.Errorf("got %+v", run.Verified.Observed)
		}
		if run.Verified.Check(receipt.Demands{Network: new(allow("api.test"))}) == nil {
			t.Error("a wider list met the demand")
		}
		// The next guest has nothing of it, and a name is as unknown there as ever.
		run = c.run(t, "", "import socket\ntry: socket.getaddrinfo('api.test', 80)\nexcept OSError as e: print(e.errno == socket.EAI_NONAME)", "True\n")
		wantRun(t, run, "True\n", "")
		for _, state := range []client.State{client.StateFiles, client.StateVariables, client.StateMemory} {
			id := c.sandbox(t, client.SandboxRequest{State: state, Network: network})
			wantRun(t, c.try(t, id, client.Request{Code: code, Limits: patient}), stdout, reached)
			wantRun(t, c.try(t, id, client.Request{Code: fetcher + "print(get('http://api.test/'))", Limits: patient}), "api.test false\n", "+api.test:80")
			testkit.Check(t, c.client().DeleteSandbox(t.Context(), id))
		}
		// A reply that the host breaks off has no good end.
		const cut = "import socket\ns = socket.create_connection(('raw.test', 7000))\ns.recv(6)\ns.send(b'cut')\ns.shutdown(socket.SHUT_WR)\n" +
			"try: s.recv(9)\nexcept ConnectionResetError: print('reset')"
		wantRun(t, c.try(t, "", client.Request{Code: cut, Network: network, Limits: patient}), "reset\n", "+raw.test:7000")
		// What a script sends as it leaves still arrives.
		last := "last words on " + backend
		run = c.try(t, "", client.Request{Code: fmt.Sprintf("import os, socket\ns = socket.create_connection(('raw.test', 7000))\ns.recv(6)\ns.send(b%q)\nos._exit(0)", last), Network: network, Limits: patient})
		wantRun(t, run, "", "+raw.test:7000")
		testkit.Eventually(t, func() error {
			if _, heard := world().heard.Load(last); !heard && !t.Failed() {
				return fmt.Errorf("%q has not arrived", last)
			}
			return nil
		})
	})
}

func TestUsualClientsSendASecretThatTheyNeverHold(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"curl", "git", "node"} {
		testkit.Need(t, program)
	}
	network := client.Network{Allow: []string{"api.test", "other.test"}, Secrets: []string{"key"}}
	certificate := []client.InputFile{{Path: "outside.pem", ContentBase64: testkit.Must(os.ReadFile(world().certificate))}}
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		s := networkServer(t, backend)
		c := callerOf(s)
		id := c.sandbox(t, client.SandboxRequest{State: client.StateMemory, Network: network})
		wantRun(t, c.try(t, id, client.Request{Code: fetcher + "print(get('https://api.test/'))", Limits: patient}), "api.test true\n", "+api.test:443")
		wantRun(t, c.try(t, id, client.Request{Language: client.JavaScript, Code: "console.log(await (await fetch('https://api.test/')).text())", Limits: patient}), "api.test true\n", "+api.test:443")
		testkit.Check(t, c.client().DeleteSandbox(t.Context(), id))
		// Only the host's own certificate is good for one without a secret.
		run := c.try(t, "", client.Request{Language: client.Bash, Network: network, Files: certificate, Limits: patient, Code: `
env -i curl -sS -w '\n' https://api.test/
git ls-remote https://api.test/repo | cut -f2
curl -sS -w '\n' --cacert outside.pem https://other.test/
curl -s https://other.test/; echo $?
env | cat - "$SSL_CERT_FILE" | grep -c -e s3cr3t -e PRIVATE`})
		wantRun(t, run, "api.test true\nrefs/heads/secret-true\nother.test false\n60\n0\n", "+api.test:443 +other.test:443")
		// A guest that has no secret does not trust the authority.
		const count = "print(open('/etc/ssl/certs/ca-certificates.crt').read().count('BEGIN'))"
		with, without := c.try(t, "", client.Request{Code: count, Network: network}), c.try(t, "", client.Request{Code: count})
		if with.Stdout == without.Stdout || !with.Verified.Observed.Fresh {
			t.Errorf("%q and %q certificates", with.Stdout, without.Stdout)
		}
		if strings.Contains(s.Log()+s.Run(t, "secret", "list", "--json"), "s3cr3t") {
			t.Error("the secret is in the log or the list")
		}
		tenant(t, s).send(t, "POST /api/v1/executions", string(testkit.Must(json.Marshal(client.Request{Code: "1", Network: network})))).
			problem(t, 400, client.CodeInvalidRequest, `no secret named "key"`)
	})
}

func TestNoMoreIsGivenThanIsAllowed(t *testing.T) {
	t.Parallel()
	s := networkServer(t, "namespaces")
	wide, narrow, closed := tenant(t, s), tenant(t, s, "--allow", "api.test", "--allow", "beyond.test"), tenant(t, s, "--allow", "none")
	for _, c := range []struct {
		who  caller
		rule string
	}{{callerOf(shared(t)), "api.test"}, {wide, "*.test"}, {wide, "api.test:22"}, {wide, "@pypi"}, {narrow, "other.test"}, {narrow, "beyond.test"}, {closed, "api.test"}} {
		c.who.send(t, "POST /api/v1/executions", `{"code": "1", "network": {"allow": ["`+c.rule+`"]}}`).problem(t, 400, client.CodeInvalidRequest, c.rule)
		c.who.send(t, "POST /api/v1/sandboxes", `{"network": {"allow": ["`+c.rule+`"]}}`).problem(t, 400, client.CodeInvalidRequest, c.rule)
	}
	both := client.Request{Code: fetcher + "print(get('http://api.test/'), get('http://other.test/'))", Limits: patient}
	wantBoth := func(run *client.Execution) {
		t.Helper()
		wantRun(t, run, "api.test false other.test false\n", "+api.test:80 +other.test:80")
	}
	wantOne := func(run *client.Execution) {
		t.Helper()
		wantRun(t, run, "api.test false gaierror\n", "+api.test:80 -other.test:0")
	}
	id := wide.sandbox(t, client.SandboxRequest{Network: allow("api.test", "other.test")})
	wide.send(t, "POST /api/v1/sandboxes/"+id+"/executions", `{"code": "1", "network": {"allow": ["api.test"]}}`).problem(t, 400, client.CodeInvalidRequest, "cannot change")
	wantOne(narrow.try(t, id, both))
	wantRun(t, closed.try(t, id, both), "gaierror gaierror\n", "-api.test:0 -other.test:0")
	wantBoth(wide.try(t, id, both))

	fork := func(who caller) string {
		return decode[client.ForkList](t, who.send(t, "POST /api/v1/sandboxes/"+id+"/forks", "{}"), 201).Sandboxes[0].ID
	}
	snapshot := func(who caller) string {
		return decode[client.Snapshot](t, who.send(t, "POST /api/v1/sandboxes/"+id+"/snapshots", "{}"), 201).ID
	}
	wantBoth(wide.try(t, fork(wide), both))
	wantOne(wide.try(t, fork(narrow), both))
	wantOne(wide.try(t, wide.sandbox(t, client.SandboxRequest{Snapshot: snapshot(narrow)}), both))
	wantOne(wide.try(t, narrow.sandbox(t, client.SandboxRequest{Snapshot: snapshot(wide)}), both))

	// What the narrower token has left running does not gain from a later call.
	id = wide.sandbox(t, client.SandboxRequest{State: client.StateMemory, Network: allow("api.test", "other.test")})
	wantBoth(wide.try(t, id, both))
	wantOne(narrow.try(t, id, both))
	wantOne(wide.try(t, id, both))
}

func TestAnOperatorWhoNarrowsTheListNarrowsOldSandboxes(t *testing.T) {
	t.Parallel()
	options := networkOptions("namespaces")
	s := testkit.StartServer(t, options)
	setSecret(t, s)
	id := callerOf(s).sandbox(t, client.SandboxRequest{Network: client.Network{Allow: []string{"api.test", "other.test"}, Secrets: []string{"key"}}})
	testkit.Check(t, s.Stop())
	for _, file := range testkit.Must(filepath.Glob(filepath.Join(s.Home, "sealbox.db*"))) {
		if strings.Contains(string(testkit.Must(os.ReadFile(file))), "s3cr3t") {
			t.Errorf("%s has the secret in the clear", file)
		}
	}
	options.Home, options.Args = s.Home, slices.Clone(options.Args)
	options.Args[slices.Index(options.Args, "api.test,other.test")] = "api.test:443"
	s = testkit.StartServer(t, options)
	all := client.Request{Code: fetcher + "print(get('https://api.test/'), get('http://api.test/'), get('http://other.test/'))", Limits: patient}
	wantRun(t, callerOf(s).try(t, id, all), "api.test true ConnectionResetError gaierror\n", "+api.test:443 -api.test:80 -other.test:0")
	s.Run(t, "secret", "remove", "key", "--tenant", "test")
	if run := callerOf(s).try(t, id, all); !strings.HasPrefix(run.Stdout, "SSLCertVerificationError") {
		t.Errorf("TLS is still ended for a secret that is gone: %q", run.Stdout)
	}
}

func TestWhatIsReachedBetweenCallsIsInTheChain(t *testing.T) {
	t.Parallel()
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		c := callerOf(networkServer(t, backend))
		id := c.sandbox(t, client.SandboxRequest{State: client.StateMemory, Network: allow("api.test", "other.test")})
		route := "/api/v1/sandboxes/" + id
		start := func(code string) string {
			body := testkit.Must(json.Marshal(client.ProcessRequest{Argv: []string{"python3", "-c", fetcher + code}}))
			return decode[client.Process](t, c.send(t, "POST "+route+"/processes", string(body)), 201).ID
		}
		ended := decode[client.Process](t, c.send(t, "GET "+route+"/processes/"+start("get('http://api.test/'); get('http://no.test/')")+"?wait=200", ""), 200)
		testkit.Must(receipt.OpenProcess(testkit.Must(json.Marshal(ended)), testkit.Must(receipt.ParseKeys(c.server.PublicKey))))
		if got := contacts(ended.Network); got != "+api.test:80 -no.test:0" {
			t.Errorf("the process reached %q", got)
		}
		linger := func(host string) {
			start(fmt.Sprintf("get('http://%s/'); open(%[1]q, 'w').close(); import time; time.sleep(300)", host))
			c.awaitStatus(t, "GET "+route+"/files/"+host, 200)
		}
		linger("other.test")
		last := c.run(t, id, "1", "")
		wantRun(t, last, "", "")
		var got []string
		for _, entry := range testkit.Must(c.client().History(t.Context(), last.Verified)) {
			if len(entry.Observed.Network) > 0 {
				got = append(got, string(entry.Kind)+" "+contacts(entry.Observed.Network))
			}
		}
		if want := []string{string(receipt.KindProcessEnd) + " +api.test:80 -no.test:0", string(receipt.KindNetwork) + " +other.test:80"}; !slices.Equal(got, want) {
			t.Errorf("the chain has %q", got)
		}
		testkit.Check(t, c.client().DeleteSandbox(t.Context(), id))
	})
}
