package variables_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// A group is cells that each run in a sandbox of their own after Before, and then one story in a single sandbox.
type group struct {
	Name   string
	Data   bool // it needs pandas and IPython
	Before string
	Loads  []string // these print "ok", having loaded the variables
	Quiet  []string // these print "ok" without them
	Story  []step
}

type step struct {
	Code, Stdout string
	Cwd          string
	Env, Files   map[string]string
	Error        string // a part of the traceback
	Stderr       string // a part of it
	Inherited    bool
	Lost         []string
	RolledBack   bool `toml:"rolled_back"`

	mayLose bool
}

func (s step) check(t *testing.T, run runner) {
	t.Helper()
	request := client.Request{Code: s.Code, Cwd: s.Cwd, Env: s.Env}
	for path, content := range s.Files {
		request.Files = append(request.Files, client.InputFile{Path: path, Content: content})
	}
	got := run(request)
	var lost []string
	for _, each := range got.VariablesLost {
		lost = append(lost, each.Name)
	}
	traceback := cmp.Or(got.Error, new(client.Exception)).Traceback
	has := func(text, part string) bool {
		return strings.Contains(text, part) && (text == "") == (part == "") && !strings.Contains(text, "<sealbox>")
	}
	if got.Stdout != s.Stdout || !has(traceback, s.Error) || !has(got.Stderr, s.Stderr) ||
		got.Inherited != s.Inherited || got.RolledBack != s.RolledBack || !s.mayLose && !slices.Equal(lost, s.Lost) {
		t.Errorf("want %+v\ngot %s, stdout %q, inherited %t, rolled back %t, lost %v\n%s%s",
			s, got.Status, got.Stdout, got.Inherited, got.RolledBack, got.VariablesLost, got.Stderr, traceback)
	}
}

func (g group) check(t *testing.T, c *client.Client) {
	play := func(steps ...step) {
		t.Run(g.Name, func(t *testing.T) {
			_, run := open(t, c, client.SandboxRequest{State: client.StateVariables})
			if g.Before != "" {
				step{Code: g.Before}.check(t, run)
			}
			for _, each := range steps {
				each.check(t, run)
			}
		})
	}
	for _, code := range g.Loads {
		play(step{Code: code, Stdout: "ok\n", Inherited: true, mayLose: true})
	}
	for _, code := range g.Quiet {
		play(step{Code: code, Stdout: "ok\n", mayLose: true})
	}
	if len(g.Story) > 0 {
		play(g.Story...)
	}
}

func checkGroups(t *testing.T, c *client.Client, pick func(group) bool) {
	var file struct{ Group []group }
	meta, err := toml.DecodeFile("testdata/loading.toml", &file)
	if err != nil || len(meta.Undecoded()) > 0 {
		t.Fatal(err, meta.Undecoded())
	}
	for _, g := range file.Group {
		if pick(g) {
			g.check(t, c)
		}
	}
}

func plain(g group) bool { return !g.Data }

func TestLoading(t *testing.T) {
	t.Parallel()
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		// A call on gvisor takes many times longer, and only processes and descriptors differ there.
		checkGroups(t, bare(t, backend, testkit.Python(t)), func(g group) bool {
			return plain(g) && (backend != "gvisor" || testkit.Thorough() || g.Name == "forks")
		})
	})
}

func TestLoadingWithLibraries(t *testing.T) {
	t.Parallel()
	checkGroups(t, preloading(t), func(g group) bool { return g.Data || g.Name == "scopes" || g.Name == "imports" })
}

// How a name is looked up differs between releases and builds of Python.
func TestLoadingOnOtherPythons(t *testing.T) {
	t.Parallel()
	pythons := filepath.SplitList(os.Getenv("SEALBOX_TEST_OTHER_PYTHONS"))
	if pythons = append(pythons, os.Getenv("SEALBOX_TEST_FREE_THREADED_PYTHON")); slices.Contains(pythons, "") {
		testkit.Missing(t, "SEALBOX_TEST_FREE_THREADED_PYTHON names no Python")
	}
	for _, python := range pythons {
		t.Run(filepath.Base(filepath.Dir(filepath.Dir(python))), func(t *testing.T) {
			checkGroups(t, bare(t, "namespaces", python), func(g group) bool {
				quick := []string{"scopes", "peeks", "probes", "unseen", "listing", "speed", "settings that load in a scope"}
				return plain(g) && (testkit.Thorough() || slices.Contains(quick, g.Name))
			})
		})
	}
}

func TestADeepCellKeepsItsValue(t *testing.T) {
	t.Parallel()
	_, run := open(t, bare(t, "namespaces", testkit.Python(t)), client.SandboxRequest{State: client.StateVariables})
	step{Code: "k = 1"}.check(t, run)
	code := "k = 299\nif k == 0: r = 0\n"
	for n := 1; n < 300; n++ {
		code += fmt.Sprintf("elif k == %d: r = %[1]d\n", n)
	}
	step{Code: code + "r"}.check(t, run)
	step{Code: "print(_)", Stdout: "299\n", Inherited: true}.check(t, run)
}

func TestASaveWithNoRoomWritesNothingToStderr(t *testing.T) {
	t.Parallel()
	request := client.SandboxRequest{State: client.StateVariables, Limits: client.Limits{WorkspaceMiB: 1}}
	_, run := open(t, bare(t, "namespaces", testkit.Python(t)), request)
	step{Code: "open('full', 'wb').write(bytes(1 << 20));"}.check(t, run)
	step{Code: "x = 'ok'; print(x)", Stdout: "ok\n", RolledBack: true, Lost: []string{"x"}}.check(t, run)
}

func TestAQueryLoadsWherePandasIsNotPreloaded(t *testing.T) {
	t.Parallel()
	const query = "import pandas as pd\nprint(*pd.DataFrame({'a': ['no', 'ok']}).query('a == @x').a)"
	group{Name: "query", Before: "x = 'ok'", Loads: []string{query}}.check(t, bare(t, "namespaces", testkit.DataPython(t)))
}
