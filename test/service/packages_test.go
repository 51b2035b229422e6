package service

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// packageServer has an index and a registry on loopback, and the environment "made", which has uv and packages of both kinds, and no pip.
func packageServer(t *testing.T, backend string) *testkit.Server {
	t.Helper()
	testkit.Need(t, "npm")
	uv := os.Getenv("SEALBOX_TEST_UV")
	if uv == "" {
		testkit.Missing(t, "SEALBOX_TEST_UV does not name uv")
	}
	wheels, modules := map[string][]byte{}, []envtest.NPMPackage{}
	for _, name := range []string{"base", "one", "two", "three", "four"} {
		file, content := envtest.Wheel(name, "1.0", map[bool]string{true: "base"}[name != "base"], name+".py=name = '"+name+"'")
		wheels[file] = content
		modules = append(modules, envtest.NPMPackage{Name: "@s/" + name, Version: "1.0.0", Files: []string{"index.js=module.exports = '" + name + "'"}})
	}
	s := testkit.StartServer(t, testkit.ServerOptions{
		Backend: backend, Args: []string{"--preload", "none", "--log-level", "debug", "--allow", "@pypi,@npm", "--npm-registry", envtest.Registry(t, modules...)},
		Env: append(slices.Clone(testkit.NoProxy), "PIP_INDEX_URL="+envtest.Index(t, wheels), "NPM_CONFIG_REGISTRY=none:"),
	})
	s.Run(t, "env", "create", "made", "--pip", "base", "--npm", "@s/base", "--npm-registry", envtest.Registry(t, modules...))
	bin := testkit.Must(filepath.Glob(s.Home + "/*/made/v-*/venv/bin"))[0]
	testkit.Check(t, exec.Command("cp", uv, bin).Run())
	return s
}

func (c caller) runAs(t *testing.T, sandbox, language, code, stdout string) *client.Execution {
	t.Helper()
	run := c.try(t, sandbox, client.Request{Language: language, Code: code, Limits: patient})
	if run.Status != client.StatusOK || run.Stdout != stdout || len(run.NotKept) > 0 {
		t.Fatalf("%.80q: got %s with %q, %q, %v and %+v, want %q", code, run.Status, run.Stdout, run.Stderr, run.NotKept, run.Error, stdout)
	}
	return run
}

func TestInstalledPackagesAreThereAtOnceAndStay(t *testing.T) {
	t.Parallel()
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		states := []client.State{client.StateMemory}
		if testkit.Thorough() {
			states = append(states, client.StateVariables, client.StateFiles)
		} else if backend != "namespaces" {
			t.Skip("it is left to the thorough run")
		}
		s := packageServer(t, backend)
		c, network := callerOf(s), allow("@pypi", "@npm")
		check := func(id string) {
			t.Helper()
			c.runAs(t, id, client.Python, "import one, two, base; print(one.name, two.name, '.local' in base.__file__)", "one two False\n")
			c.runAs(t, id, client.JavaScript, "console.log(require('@s/one'), require('@s/base'))", "one base\n")
		}
		var ids []string
		for _, state := range states {
			id := c.sandbox(t, client.SandboxRequest{State: state, Environment: "made", Network: network})
			install := "%pip install -q one"
			if state == client.StateFiles {
				install = "import subprocess; subprocess.run('pip install -q one', shell=True)"
			}
			run := c.runAs(t, id, client.Python, "try: import one\nexcept ImportError: print('absent')\n"+install+"\nimport one", "absent\n")
			if got := contacts(run.Network); got != "+pypi.sealbox.internal:80" {
				t.Errorf("it reached %s", got)
			}
			c.runAs(t, id, client.JavaScript, "try { require('@s/one') } catch { console.log('absent') }", "absent\n")
			c.runAs(t, id, client.Bash, "uv pip install -q two && npm install --silent @s/one && ! env | grep sesame", "")
			check(id)
			fork := testkit.Must(c.client().Fork(t.Context(), id, client.ForkRequest{}))[0].ID
			check(fork)
			testkit.Check(t, c.client().DeleteSandbox(t.Context(), fork))
			testkit.Must(c.client().Pause(t.Context(), id))
			check(id)
			ids = append(ids, id)
		}

		// Lock files that are made before a restart are used after it.
		const project = `mkdir project && cd project && echo {} >package.json && uv init -q --bare && uv add -q three && npm install --silent @s/three &&
			uv run -q python -c 'import three; print(three.name)' && ! grep sealbox pyproject.toml && ! grep -e sesame -e 127.0 uv.lock package-lock.json &&
			uv pip install -q four && ls .venv/lib/*/*/four.py >/dev/null && rm -r .venv node_modules`
		done := testkit.Must(c.client().Exec(t.Context(), ids[0], client.ProcessRequest{Command: project}, client.ExecOptions{}))
		if string(done.Stdout) != "three\n" || done.ExitCode == nil || *done.ExitCode != 0 {
			t.Fatalf("got %q and %q", done.Stdout, done.Stderr)
		}
		testkit.Check(t, s.Stop())
		s.Start(t)
		for _, id := range ids {
			check(id)
		}
		c.runAs(t, ids[0], client.Bash, `cd project && rm -r ~/.cache/npm && npm ci --silent && node -p "require('@s/three')" &&
			uv run -q --frozen python -c 'import three; print(three.name)'`, "three\nthree\n")

		if _, err := c.client().Install(t.Context(), ids[0], client.InstallRequest{Packages: []string{"--version"}, Limits: patient}); !errors.Is(err, client.ErrNotInstalled) {
			t.Errorf("an option was taken for a package: %v", err)
		}
		plain := c.sandbox(t, client.SandboxRequest{Network: allow("@pypi")})
		testkit.Must(c.client().Install(t.Context(), plain, client.InstallRequest{Packages: []string{"four>=1"}, Limits: patient}))
		c.run(t, plain, fetcher+"import four; print(four.name, get('http://npm.sealbox.internal/@s/one'))", "four gaierror\n")
		if _, err := c.client().Install(t.Context(), plain, client.InstallRequest{Packages: []string{"@s/one"}, Manager: "npm"}); !errors.Is(err, client.ErrNotInstalled) || !strings.Contains(err.Error(), "@npm") {
			t.Errorf("without the rule: %v", err)
		}
		if strings.Contains(s.Log(), "sesame") {
			t.Error("the password is in the log")
		}
	})
}

func TestCommandsWithNoServerInstallPackages(t *testing.T) {
	t.Parallel()
	name, wheel := envtest.Wheel("one", "1.0", "", "one.py=print('imported')")
	flags := []string{"--allow", "@pypi", "--index-url", envtest.Index(t, map[string][]byte{name: wheel}), "--python", testkit.Python(t)}
	command := func(args ...string) *exec.Cmd {
		cmd := shared(t).Command(append(args, flags...)...)
		cmd.Env = slices.Concat(cmd.Env, testkit.NoProxy, []string{"PIP_INDEX_URL=none:"})
		return cmd
	}
	if out, err := command("run", "--timeout", "300", "--language", "bash", "-c", "pip install -q one && python -m one").Output(); string(out) != "imported\n" {
		t.Errorf("run gave %q and %v", out, err)
	}
	session := testkit.Must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: command("mcp")}, nil))
	defer session.Close()
	if about := testkit.Must(session.ListTools(t.Context(), nil)).Tools[0].Description; !strings.Contains(about, "%pip install") || strings.Contains(about, "npm install") {
		t.Errorf("the model is told %q", about)
	}
	result := testkit.Must(session.CallTool(t.Context(), &sdk.CallToolParams{Name: "execute_code", Arguments: map[string]any{"code": "%pip install -q one\nimport one"}}))
	if text := result.Content[0].(*sdk.TextContent).Text; !strings.Contains(text, "imported") {
		t.Errorf("mcp gave %q", text)
	}
}
