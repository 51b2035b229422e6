package variables_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func restart(t *testing.T, server *testkit.Server) {
	testkit.Check(t, server.Stop())
	server.Start(t)
}

func TestCellsGoOnAfterARestore(t *testing.T) {
	t.Parallel()
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		server := testkit.StartServer(t, testkit.ServerOptions{Backend: backend, Args: []string{"--preload", "none"}})
		sandbox, err := connect(t, server).CreateSandbox(t.Context(), client.SandboxRequest{State: client.StateMemory, Rollback: true})
		testkit.Check(t, err)
		play := func(steps ...step) {
			t.Helper()
			for _, each := range steps {
				each.check(t, runIn(t, connect(t, server), sandbox.ID))
			}
		}
		play(
			step{Code: "from __future__ import annotations\nimport socket\ns = t = socket.socket(socket.AF_UNIX); x = [1]"},
			step{Code: "def fails():\n    return x[1]\ndef use(): return s"},
		)
		restart(t, server)
		play(
			step{Code: "x.append(2); x.pop(); print(x)", Stdout: "[1]\n", Lost: []string{"s", "t"}},
			step{Code: "def f(a: unknown): pass\n1 / 0", Error: `"<cell-4>", line 2`},
			step{Code: "fails()", Error: "\"<cell-2>\", line 2, in fails\n    return x[1]"},
			step{Code: "use()", Error: "name 's' is not defined, as it was lost: "},
			step{Code: "try: s\nexcept NameError as e: print('was lost' in str(e))", Stdout: "True\n"},
			step{Code: "x = None; __import__('os')._exit(1)", RolledBack: true},
			step{Code: "del t"},
			step{Code: "print(x, type(__builtins__.__dict__) is dict)", Stdout: "[1] True\n"},
		)
		restart(t, server)
		play(
			// The standby that takes over has the restored variables.
			step{Code: "x = None; __import__('os')._exit(1)", RolledBack: true},
			step{Code: "print(x); s", Stdout: "[1]\n", Error: "as it was lost: "},
			step{Code: "try: t\nexcept NameError as e: print(e)", Stdout: "name 't' is not defined\n"},
		)
	})
}

// Contexts are reached through the routes of E2B.
func TestContextsGoOnAfterARestore(t *testing.T) {
	t.Parallel()
	server := testkit.StartServer(t, testkit.ServerOptions{Backend: "namespaces", Args: []string{"--preload", "none"}})
	var made struct{ SandboxID, EnvdAccessToken, ID string }
	post := func(path string, body map[string]string) []byte {
		request := testkit.Must(http.NewRequestWithContext(context.Background(), http.MethodPost, server.URL+path, strings.NewReader(string(testkit.Must(json.Marshal(body))))))
		request.Header = http.Header{"X-Api-Key": {server.Token}, "E2b-Sandbox-Id": {made.SandboxID}, "X-Access-Token": {made.EnvdAccessToken}}
		response, err := http.DefaultClient.Do(request)
		testkit.Check(t, err)
		defer response.Body.Close()
		return testkit.Must(io.ReadAll(response.Body))
	}
	expect := func(context, code string, wants ...string) {
		t.Helper()
		got := string(post("/execute", map[string]string{"context_id": context, "code": code}))
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("%s: want %s in %.1000s", code, want, got)
			}
		}
	}
	testkit.Check(t, json.Unmarshal(post("/sandboxes", map[string]string{}), &made))
	testkit.Check(t, json.Unmarshal(post("/contexts", map[string]string{"cwd": "/tmp"}), &made))
	expect("", "x = 'default'\ndef get(): return x", `"execution_count":1`)
	expect(made.ID, "import os, socket; os.mkdir('own'); os.chdir('own'); s = socket.socket(socket.AF_UNIX)")
	expect(made.ID, "x = 'other'\ndef get(): return x", `"execution_count":2`)
	restart(t, server)
	expect(made.ID, "print(get(), os.getcwd())", "other /tmp/own", `"execution_count":3`)
	expect(made.ID, "s", "as it was lost")
	expect("", "print(get()); s", "default", `name 's' is not defined"`, `"execution_count":2`)
}
