package python_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/testkit/calls"
)

func TestAScriptThatCannotBeSavedDoesNotRun(t *testing.T) {
	server := calls.Connect(t, place{backend: "namespaces"}.server(t))
	for language, code := range map[string]string{client.Python: "print('ran')", client.Bash: "echo ran"} {
		execution, err := server.Run(t.Context(), client.Request{
			Language: language, Code: code + "\n#" + strings.Repeat("x", 1<<20), Limits: client.Limits{WorkspaceMiB: 1},
		})
		testkit.Check(t, err)
		if execution.Status == client.StatusOK || execution.Stdout != "" || !strings.Contains(execution.Stderr, "cannot save the script") {
			t.Errorf("%s: %s", language, calls.Summary(execution.Result))
		}
	}
}

// Python leaves the user's packages out of a virtual environment, and pip refuses to install any.
func TestInstallingIntoAVirtualEnvironment(t *testing.T) {
	venv := filepath.Join(testkit.Dir(), "venv-with-pip")
	if out, err := exec.CommandContext(t.Context(), testkit.Python(t), "-m", "venv", venv).CombinedOutput(); err != nil {
		testkit.Missing(t, "Python cannot make a virtual environment: %s", out)
	}
	server := calls.Connect(t, testkit.StartServer(t, testkit.ServerOptions{Backend: "namespaces", Python: venv + "/bin/python"}))
	ran := 0
	for _, c := range calls.Load[testCase](t, "testdata/imports.toml") {
		if !strings.HasPrefix(c.Name, "a wheel that pip installs") {
			continue
		}
		ran++
		sandbox, err := server.CreateSandbox(t.Context(), client.SandboxRequest{State: c.State})
		testkit.Check(t, err)
		for _, one := range c.Call {
			// Here the hook has no other way in than this variable.
			one.Code = strings.ReplaceAll(one.Code, "PYTHONPATH=", "PYTHONPATH=$PYTHONPATH:")
			execution, err := server.Do(t.Context(), one.Request(t, 1), client.Call{Sandbox: sandbox.ID})
			testkit.Check(t, err)
			if wrong := one.Faults(execution.Result); len(wrong) > 0 {
				t.Errorf("%s\n-> %s\n%s", one.Code, strings.Join(wrong, "\n-> "), calls.Summary(execution.Result))
			}
		}
	}
	if ran == 0 {
		t.Error("there is no case that installs a wheel")
	}
}
