package clients

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

type operation struct {
	Name     string
	Response struct{ Name string }
}

// vertexSandbox makes one as Python's client does with an API key, and returns its URL.
func vertexSandbox(t *testing.T, s *testkit.Server) string {
	base := s.URL + "/v1beta1/"
	engine := decode[operation](t, post(t, base+"reasoningEngines", "", "x-goog-api-key", s.Token).Body).Response.Name
	made := post(t, base+engine+"/sandboxEnvironments",
		`{"spec": {"code_execution_environment": {"code_language": "LANGUAGE_PYTHON", "machine_config": "MACHINE_CONFIG_UNSPECIFIED"}}, "displayName": "d"}`,
		"x-goog-api-key", s.Token).want(t, 200, `"machineConfig":"MACHINE_CONFIG_UNSPECIFIED"`)
	return base + decode[operation](t, made.Body).Response.Name
}

func vertexCode(code string) string {
	return fmt.Sprintf(`{"mime_type": "application/json", "data": %q}`, base64.URLEncoding.EncodeToString([]byte(encode(map[string]string{"code": code}))))
}

func vertexOutputs(t *testing.T, r reply) []struct{ Data []byte } {
	t.Helper()
	return decode[struct{ Outputs []struct{ Data []byte } }](t, r.want(t, 200).Body).Outputs
}

func TestVertexTakesPythonsHabits(t *testing.T) {
	s := shared(t)
	sandbox := vertexSandbox(t, s)
	execute := func(verb string, chunks ...string) reply {
		return post(t, sandbox+verb, `{"inputs": [`+strings.Join(chunks, ",")+`]}`, "x-goog-api-key", s.Token)
	}
	code := vertexCode("open('out', 'wb').write(open('a', 'rb').read() + open('b', 'rb').read())")
	for i, data := range []string{"-__-AA==", "-__-AA", "+//+AA=="} {
		got := execute([]string{":execute", "/:execute", "/%3Aexecute"}[i], code,
			fmt.Sprintf(`{"mime_type": "", "data": %q, "metadata": {"attributes": {"file_name": "YQ=="}}}`, data),
			`{"mime_type": "", "data": "", "metadata": {"attributes": {"file_name": "Yg"}}}`).want(t, 200, `"data":"+//+AA=="`)
		verify(t, s, got.Body)
		execute(":execute", vertexCode("import os\nos.remove('out')"))
	}
	execute(":execute").want(t, 400, "INVALID_ARGUMENT", "neither code nor files")
	execute(":execute", code, code).want(t, 400, "more than once")
	execute(":execute", `{"mime_type": "text/plain", "data": "aGk="}`).want(t, 400, "inputs[0] is neither")
	execute(":execute", `{"data": "!"}`).want(t, 400, "base64")
	execute(":executeBash", code).want(t, 400, ":executeBash is not supported")
	execute("/execute", code).want(t, 400, "/execute is not supported")

	create := sandbox[:strings.LastIndex(sandbox, "/")]
	for body, want := range map[string]string{
		`{"spec": {"code_execution_environment": {"code_language": "LANGUAGE_COBOL"}}}`: "not supported",
		`{"spec": {"shell_environment": {}}}`:                                           "not supported",
		`{"sandbox_environment_template": "t"}`:                                         "not supported",
		`{"ttl": "1h"}`:                                                                 "ttl",
		`{"ttl": 60}`:                                                                   "ttl",
		`{`:                                                                             "JSON",
	} {
		post(t, create, body, "x-goog-api-key", s.Token).want(t, 400, "INVALID_ARGUMENT", want)
	}
}

type e2bSandbox struct{ SandboxID, EnvdAccessToken string }

func newE2BSandbox(t *testing.T, s *testkit.Server, headers ...string) e2bSandbox {
	return decode[e2bSandbox](t, post(t, s.URL+"/v2/sandboxes", `{"allow_internet_access": true}`, headers...).want(t, 201).Body)
}

func TestE2BAccessTokenEndsWithItsKey(t *testing.T) {
	s := shared(t)
	key := s.NewToken(t, "--tenant", "revoked", "--require-subject")
	owner := []string{"X-API-Key", key, "Sealbox-Subject", "alice", "Idempotency-Key", "once"}
	box := newE2BSandbox(t, s, owner...)
	if again := newE2BSandbox(t, s, owner...); again != box {
		t.Errorf("a repeat made %v after %v", again, box)
	}
	execute := func(headers ...string) reply {
		const body = `{"code": "print(6 * 7)", "context_id": null, "language": null, "env_vars": null, "nonce": "n-1"}`
		return post(t, s.URL+"/execute", body, append(headers, "X-Access-Token", box.EnvdAccessToken)...)
	}
	verify(t, s, execute().want(t, 200, `"text":"42`).Body, "--subject", "alice", "--nonce", "n-1")
	execute("Sealbox-Subject", "bob").want(t, 401)
	post(t, s.URL+"/sandboxes", "", "X-API-Key", box.EnvdAccessToken).want(t, 401)
	post(t, s.URL+"/files?path=a&signature=v1_x", "").want(t, 400, "not supported")
	s.Run(t, "token", "revoke", key)
	execute().want(t, 401, "revoked")
}

func TestSandboxFusion(t *testing.T) {
	s := shared(t)
	run := func(body string) reply { return post(t, s.URL+"/fusion/"+s.Token+"/run_code", body) }
	// As verl sends it.
	got := run(`{"compile_timeout": 10, "run_timeout": 60, "code": "print(sum(map(int, input().split())))", "stdin": "1 2\n",
		"memory_limit_MB": 1024, "language": "python", "files": {}, "fetch_files": []}`)
	got.want(t, 200, `{"status":"Success","message":"","compile_result":null,"run_result":{"status":"Finished"`, `"return_code":0,"stdout":"3\n"`)
	verify(t, s, got.Body, "--fresh")

	for body, want := range map[string][]string{
		`{"code": "1/0", "stdin": null}`:                                                                 {`"Failed"`, `"Finished"`, `"return_code":1,`, "ZeroDivisionError"},
		`{"code": "raise SystemExit(0)", "memory_limit_MB": -1}`:                                         {`"Success"`},
		`{"code": "exit 7", "language": "bash"}`:                                                         {`"Failed"`, `"return_code":7,`},
		`{"code": "import os; os.kill(os.getpid(), 9)"}`:                                                 {`"Failed"`, `"return_code":-9,`},
		`{"code": "while True: pass", "run_timeout": 0.2}`:                                               {`"Failed"`, `"TimeLimitExceeded"`, `"return_code":null`},
		`{"code": "x = b'x' * 2**30\nwhile 1: 0", "memory_limit_MB": 128}`:                               {`"Failed"`, "emory"},
		`{"code": "console.log(require('fs').readFileSync(0) * 7)", "language": "nodejs", "stdin": "6"}`: {`"Success"`, `"stdout":"42\n"`},
		`{"code": "", "language": "cpp"}`:                                                                {`"SandboxError"`, "not supported"},
		`{"code": "", "run_timeout": 1e6}`:                                                               {`"SandboxError"`, "above the server's limit"},
		`{"code": "", "stdin": "FORBIDDEN"}`:                                                             {`"SandboxError"`, "policy_denied"},
		`{"code": "", "fetch_files": ["/etc/passwd"]}`:                                                   {`"SandboxError"`, "outside"},
		`{"code": "open('b', 'w').write(open('d/a').read() * 2); open('c', 'w'); open('unasked', 'w')",
		  "files": {"d/a": "aGk=", "x": null}, "fetch_files": ["./b", "c", "d/a", "absent"]}`: {`"files":{"./b":"aGloaQ==","c":"","d/a":"aGk="}`},
	} {
		run(body).want(t, 200, want...)
	}
	run(`{}`).want(t, 422, "code is required")
	run(`{"code": 1}`).want(t, 422, "code cannot be this number")
}

func TestTokenInAURLReachesNoLog(t *testing.T) {
	s := shared(t)
	token, unknown := s.NewToken(t, "--tenant", "in-urls"), "not-a-real-token"
	for secret, status := range map[string]int{token: 200, unknown: 401} {
		for _, url := range []string{
			s.URL + "/fusion/" + secret + "/run_code", s.URL + "/run_code?token=" + secret, strings.Replace(s.URL, "//", "//x:"+secret+"@", 1) + "/run_code",
		} {
			post(t, url, `{"code": "'FORBIDDEN'"}`).want(t, status, "SandboxError")
		}
		post(t, s.URL+"/fusion/"+secret+"/other", "").want(t, 404)
		post(t, s.URL+"/v1/run_code?token="+secret, "").want(t, 401)
	}
	testkit.Eventually(t, func() error {
		if count := strings.Count(s.Log(), "tenant=in-urls"); count < 3 {
			return fmt.Errorf("%d of the requests are in the log", count)
		}
		return nil
	})
	if log := s.Log(); strings.Contains(log, token[4:]) || strings.Contains(log, unknown) {
		t.Errorf("the log has a token:\n%s", log)
	}
}

func TestTheOperatorsLimits(t *testing.T) {
	s := testkit.StartServer(t, testkit.ServerOptions{Args: []string{"--timeout", "1s", "--slots", "1", "--max-running", "1", "--max-queue", "1"}})
	bearer := []string{"Authorization", "Bearer " + s.Token}

	t.Run("SandboxFusion queues", func(t *testing.T) {
		ctx, release := context.WithCancel(t.Context())
		defer release()
		blocker := testkit.Must(http.NewRequestWithContext(ctx, "POST", s.URL+"/api/v1/executions",
			strings.NewReader(`{"code": "import time; time.sleep(600)", "limits": {"timeout_seconds": 600}}`)))
		blocker.Header = http.Header{bearer[0]: {bearer[1]}, "Accept": {"text/event-stream"}}
		defer testkit.Must(http.DefaultClient.Do(blocker)).Body.Close()
		awaitMetric(t, s, "sealbox_executions_running 1")

		var calls sync.WaitGroup
		defer calls.Wait()
		defer release()
		for i := range 20 {
			calls.Go(func() {
				post(t, s.URL+"/run_code", fmt.Sprintf(`{"code": "print(%d)"}`, i), bearer...).want(t, 200, fmt.Sprintf(`"stdout":"%d\n"`, i))
			})
		}
		awaitMetric(t, s, "sealbox_executions_queued 20")
	})
	t.Run("a timeout holds where the protocol has none", func(t *testing.T) {
		outputs := vertexOutputs(t, post(t, vertexSandbox(t, s)+":execute", `{"inputs": [`+vertexCode("import time; time.sleep(600)")+`]}`, bearer...))
		reply{200, string(outputs[0].Data)}.want(t, 200, `"exit_status_int":124`, "[sealbox] Timeout")

		access := []string{"X-Access-Token", newE2BSandbox(t, s, bearer...).EnvdAccessToken}
		post(t, s.URL+"/execute", `{"code": "import time; time.sleep(600)"}`, access...).want(t, 200, `"name":"TimeoutError"`)
		const start = `{"process": {"cmd": "sleep", "args": ["600"]}}`
		post(t, s.URL+"/process.Process/Start", frame(start), access...).want(t, 200, "deadline_exceeded")
	})
}

func awaitMetric(t *testing.T, s *testkit.Server, line string) {
	t.Helper()
	testkit.Eventually(t, func() error {
		response := testkit.Must(http.Get(s.URL + "/metrics"))
		defer response.Body.Close()
		if metrics := string(testkit.Must(io.ReadAll(response.Body))); !strings.Contains(metrics, "\n"+line+"\n") {
			return fmt.Errorf("the metrics lack %q", line)
		}
		return nil
	})
}

func TestMCPTakesNullForLeftOut(t *testing.T) {
	s := shared(t)
	call := func(arguments string) reply {
		const start = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "execute_code", "arguments": `
		return post(t, s.URL+"/mcp", start+arguments+"}}", "Authorization", "Bearer "+s.Token,
			"Content-Type", "application/json", "Accept", "application/json, text/event-stream")
	}
	call(`{"code": "6 * 7", "sandbox_id": null, "fresh": null, "timeout_seconds": null}`).want(t, 200, `"value":"42"`)
	call(`{"code": null}`).want(t, 200, `"isError":true`, "missing")
}

func TestMCPOnAPipe(t *testing.T) {
	mcp := shared(t).Command("mcp", "--python", testkit.Python(t))
	mcp.Stdin = strings.NewReader("\ufeff" + strings.Join([]string{
		`{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}}`,
		"", "garbage", "[]", `{"jsonrpc": "2.0", "method": "notifications/initialized"}`, `{"jsonrpc": "2.0", "id": "last", "method": "tools/list"}`,
	}, "\r\n"))
	reply{0, string(testkit.Must(mcp.Output()))}.want(t, 0, `"serverInfo"`, "-32700", "-32600", `"id":"last","result"`)
}

// startQuietCommand returns once the command has a pid. Its stream stays open.
func startQuietCommand(t *testing.T, s *testkit.Server, access []string) {
	const start = `{"process": {"cmd": "sleep", "args": ["600"]}}`
	request := testkit.Must(http.NewRequestWithContext(t.Context(), "POST", s.URL+"/process.Process/Start", strings.NewReader(frame(start))))
	request.Header.Set(access[0], access[1])
	body := testkit.Must(http.DefaultClient.Do(request)).Body
	t.Cleanup(func() { _ = body.Close() })
	first := make([]byte, 1000)
	if n, _ := io.ReadAtLeast(body, first, 20); !strings.Contains(string(first[:n]), `"start"`) {
		t.Fatalf("the command began with %q", first[:n])
	}
}

func TestABusyInterpreterKeepsItsVariablesWhenACommandStarts(t *testing.T) {
	s := shared(t)
	access := []string{"X-Access-Token", newE2BSandbox(t, s, "X-API-Key", s.Token).EnvdAccessToken}
	execute := func(code string) reply {
		return post(t, s.URL+"/execute", encode(map[string]string{"code": code}), access...)
	}
	// A thread holds the interpreter's lock for longer than an interrupt's grace.
	execute(`import ctypes, threading
threading.Timer(0.1, ctypes.PyDLL(None).usleep, [2_000_000]).start()
x = 6 * 7`).want(t, 200)
	time.Sleep(300 * time.Millisecond) // too short only makes the test easier
	startQuietCommand(t, s, access)
	execute("x").want(t, 200, `"text":"42"`)
}

func TestQuietCommandsHoldNoSlot(t *testing.T) {
	s := shared(t)
	box := newE2BSandbox(t, s, "X-API-Key", s.Token)
	access := []string{"X-Access-Token", box.EnvdAccessToken}
	t.Cleanup(func() {
		request := testkit.Must(http.NewRequest("DELETE", s.URL+"/sandboxes/"+box.SandboxID, nil))
		request.Header.Set("X-API-Key", s.Token)
		_ = testkit.Must(http.DefaultClient.Do(request)).Body.Close()
	})
	for range 120 {
		startQuietCommand(t, s, access)
	}
	const count = "import os; sum(open(f'/proc/{p}/comm').read().strip() == 'sleep' for p in os.listdir('/proc') if p.isdigit())"
	post(t, s.URL+"/execute", encode(map[string]string{"code": count}), access...).want(t, 200, `"text":"120"`)
	post(t, s.URL+"/fusion/"+s.Token+"/run_code", `{"code": "print(6 * 7)", "language": "python"}`).want(t, 200, `"stdout":"42`)
}

func frame(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func TestAnE2BWatcherIsPolledThroughItsOwnSandboxAlone(t *testing.T) {
	s := shared(t)
	own, other := newE2BSandbox(t, s, "X-API-Key", s.Token), newE2BSandbox(t, s, "X-API-Key", s.Token)
	ask := func(token, method, body string) reply {
		return post(t, s.URL+"/filesystem.Filesystem/"+method, body, "X-Access-Token", token)
	}
	watcher := ask(own.EnvdAccessToken, "CreateWatcher", `{"path": "/tmp"}`).want(t, 200).Body
	ask(own.EnvdAccessToken, "MakeDir", `{"path": "/tmp/new"}`).want(t, 200)
	ask(other.EnvdAccessToken, "GetWatcherEvents", watcher).want(t, 404)
	ask(other.EnvdAccessToken, "RemoveWatcher", watcher).want(t, 404)
	ask(own.EnvdAccessToken, "GetWatcherEvents", watcher).want(t, 200, `{"events":[{"name":"new","type":"EVENT_TYPE_CREATE"}]}`)
	ask(own.EnvdAccessToken, "GetWatcherEvents", watcher).want(t, 200, `{"events":[]}`)
	ask(own.EnvdAccessToken, "RemoveWatcher", watcher).want(t, 200)
	ask(own.EnvdAccessToken, "GetWatcherEvents", watcher).want(t, 404, "no such watcher")
}
