package javascript_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/testkit/calls"
)

func TestCopiesAndRestartsNameTheVariablesThatTheyLack(t *testing.T) {
	server := testkit.StartServer(t, testkit.ServerOptions{Args: []string{"--preload", "none"}})
	c, ctx := calls.Connect(t, server), t.Context()
	check := func(sandbox string, one calls.Call) {
		t.Helper()
		execution, err := c.Do(ctx, one.Request(t, 1), client.Call{Sandbox: sandbox})
		testkit.Check(t, err)
		if wrong := one.Faults(execution.Result); len(wrong) > 0 {
			t.Errorf("%s\n-> %s\n%s", one.Code, strings.Join(wrong, "\n-> "), calls.Summary(execution.Result))
		}
	}
	none := &[]string{}
	lacksThem := func(sandbox string) {
		t.Helper()
		check(sandbox, calls.Call{Code: "both", Value: new("'python'"), Lost: &[]string{"both", "loose"}})
		check(sandbox, calls.Call{
			Language: client.JavaScript, Code: "both", Error: new("ReferenceError"), Lost: none,
			Message: new("both is not defined, as it was lost: it is a JavaScript variable, and those cannot be saved"),
		})
		check(sandbox, calls.Call{Language: client.JavaScript, Code: "const both = process.env.A; both", Value: new("'kept'")})
	}
	id := testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{State: client.StateMemory})).ID
	check(id, calls.Call{Code: "both = 'python'"})
	check(id, calls.Call{Language: client.JavaScript, Code: "const both = 1; loose = 2; process.env.A = 'kept'"})

	lacksThem(testkit.Must(c.Fork(ctx, id, client.ForkRequest{}))[0].ID)
	snapshot := testkit.Must(c.CreateSnapshot(ctx, id, client.SnapshotRequest{}))
	lacksThem(testkit.Must(c.CreateSandbox(ctx, client.SandboxRequest{Snapshot: snapshot.ID})).ID)
	testkit.Must(c.Pause(ctx, id))
	check(id, calls.Call{Language: client.JavaScript, Code: "both + loose", Value: new("3"), Lost: none})

	testkit.Check(t, server.Stop())
	server.Start(t)
	c = calls.Connect(t, server)
	lacksThem(id)
}

func TestARefusalNamesTheCauseAndTheCure(t *testing.T) {
	server := place{backend: "namespaces"}.server(t)
	c := calls.Connect(t, server)
	web := testkit.Must(c.Environments(t.Context()))[1]
	if got := web.Node.Packages; len(got) != 2 || got[1] != (client.Package{Name: "both", Version: "1.0.0"}) {
		t.Errorf("the environment lists %v", got)
	}
	refused := func(environment, language, cause string) {
		t.Helper()
		_, err := c.Run(t.Context(), client.Request{Environment: environment, Language: language, Code: "1"})
		problem, _ := errors.AsType[*client.Problem](err)
		if problem == nil || problem.Code != client.CodeInvalidRequest || !strings.Contains(problem.Detail, cause) || !strings.Contains(problem.Detail, "--node PATH") {
			t.Errorf("%s in %s: got %v", language, environment, err)
		}
	}
	record := func(name string, record environment.Record) {
		folder := filepath.Join(server.Home, "environments", name)
		testkit.Check(t, errors.Join(os.MkdirAll(folder, 0o755), environment.WriteRecord(folder, record)))
	}
	// Each is refused before anything runs, so any program can stand for Node.js.
	old := t.TempDir()
	testkit.Check(t, os.CopyFS(old, fstest.MapFS{
		"bin/node":                    {Data: []byte("\x7fELF")},
		"include/node/node_version.h": {Data: []byte("#define NODE_MAJOR_VERSION 22\n#define NODE_MINOR_VERSION 17\n#define NODE_PATCH_VERSION 1\n")},
	}))
	record("x-old", environment.Record{Python: testkit.Python(t), Node: old + "/bin/node"})
	refused("x-old", client.TypeScript, `"x-old" has 22.17.1`)

	bare := t.TempDir()
	testkit.Check(t, os.CopyFS(bare, fstest.MapFS{"usr/bin/python3": {}, "usr/lib/python3.12/os.py": {}}))
	record("x-bare", environment.Record{Root: bare, Python: "/usr/bin/python3"})
	refused("x-bare", client.JavaScript, `needs Node.js, and the environment "x-bare" has none`)
}

func TestRunTellsTheLanguageByTheFile(t *testing.T) {
	server, dir := place{"namespaces", true}.server(t), t.TempDir()
	for name, code := range map[string]string{
		"a.mjs": "console.log(await 42)", "b.ts": "console.log(42 as number)", "c": "#!/usr/bin/env node\nconsole.log(42)",
	} {
		file := filepath.Join(dir, name)
		testkit.Check(t, os.WriteFile(file, []byte(code), 0o644))
		if got := server.Run(t, "run", "--env", "web", file); strings.TrimSpace(got) != "42" {
			t.Errorf("%s printed %q", name, got)
		}
	}
}
