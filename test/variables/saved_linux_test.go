package variables_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// A story is cells that must print the same with a new process for each as they do in one interpreter.
// In testdata/saved, "=== name" begins one, and "---" parts its cells. A cell may have these comments:
//
//	# lost: a b      the variables that it loses
//	# prints: text   what it prints in a new process, where that differs
type story struct {
	name  string
	cells []string
}

var directive = regexp.MustCompile(`(?m)^# (lost|prints): (.*)$`)

func stories(t *testing.T, files ...string) (all []story) {
	for _, file := range files {
		text, err := os.ReadFile("testdata/saved/" + file + ".txt")
		testkit.Check(t, err)
		for _, part := range strings.Split("\n"+string(text), "\n=== ")[1:] {
			name, cells, _ := strings.Cut(part, "\n")
			all = append(all, story{name, strings.Split(cells, "\n---\n")})
		}
	}
	return all
}

func lostNames(result *client.Execution) (names []string) {
	for _, each := range result.VariablesLost {
		names = append(names, each.Name)
	}
	slices.Sort(names)
	return names
}

func shown(result *client.Execution) string {
	text := result.Stdout + result.Stderr
	if result.Error != nil {
		text += result.Error.Traceback
	}
	return text
}

// outputs runs the cells in one interpreter. With pauses, its variables are saved after each.
func (s story) outputs(t *testing.T, c *client.Client, pauses bool) (outputs []string) {
	id, run := open(t, c, client.SandboxRequest{State: client.StateMemory})
	for _, cell := range s.cells {
		result := run(client.Request{Code: cell})
		if result.Status != client.StatusOK {
			t.Fatalf("in one interpreter:\n%s\n-> %s: %s", cell, result.Status, shown(result))
		}
		outputs = append(outputs, shown(result))
		if pauses {
			testkit.Must(c.Pause(t.Context(), id))
		}
	}
	return outputs
}

func (s story) check(t *testing.T, c *client.Client, pauses bool) {
	straight := s.outputs(t, c, false)
	if straight[len(straight)-1] == "" {
		t.Fatal("the last cell prints nothing to compare")
	}
	_, run := open(t, c, client.SandboxRequest{State: client.StateVariables})
	for i, cell := range s.cells {
		want, lost := straight[i], []string(nil)
		for _, match := range directive.FindAllStringSubmatch(cell, -1) {
			if match[1] == "lost" {
				lost = slices.Sorted(slices.Values(strings.Fields(match[2])))
			} else {
				want = match[2] + "\n"
			}
		}
		got := run(client.Request{Code: cell})
		if shown(got) != want || got.RolledBack || !slices.Equal(lostNames(got), lost) {
			t.Fatalf("cell %d: %s, lost %v\n%.1200s\nwant lost %v\n%.1200s", i+1, got.Status, got.VariablesLost, shown(got), lost, want)
		}
	}
	if pauses {
		if saved := s.outputs(t, c, true); !slices.Equal(saved, straight) {
			t.Errorf("saving changed a live interpreter:\n%.3000q\nwant\n%.3000q", saved, straight)
		}
	}
}

func checkStories(t *testing.T, c *client.Client, pauses bool, files ...string) {
	for _, s := range stories(t, files...) {
		t.Run(s.name, func(t *testing.T) { s.check(t, c, pauses) })
	}
}

func otherPythons(t *testing.T) []string {
	pythons := filepath.SplitList(os.Getenv("SEALBOX_TEST_OTHER_PYTHONS"))
	if len(pythons) == 0 {
		testkit.Missing(t, "SEALBOX_TEST_OTHER_PYTHONS names no other Pythons with the data packages")
	}
	return pythons
}

func TestSavedForm(t *testing.T) {
	t.Parallel()
	checkStories(t, bare(t, "namespaces", testkit.Python(t)), true, "language", "resources", "settings")
}

func TestSavedFormOfLibraries(t *testing.T) {
	t.Parallel()
	checkStories(t, preloading(t), testkit.Thorough(), "libraries")
}

func TestSavedFormOfMoreLibraries(t *testing.T) {
	t.Parallel()
	const find = "from importlib.util import find_spec; assert all(map(find_spec, ['polars', 'pyarrow', 'sklearn', 'pydantic']))"
	if exec.CommandContext(t.Context(), testkit.DataPython(t), "-c", find).Run() != nil {
		testkit.Missing(t, "the data environment lacks polars, pyarrow, scikit-learn or pydantic")
	}
	checkStories(t, preloading(t), testkit.Thorough(), "science")
}

// Only files and processes differ on gVisor.
func TestSavedFormOnEachBackend(t *testing.T) {
	t.Parallel()
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		for _, s := range stories(t, "resources") {
			if backend != "namespaces" && (testkit.Thorough() || s.name == "temporary files" || s.name == "cursors") {
				t.Run(s.name, func(t *testing.T) { s.check(t, bare(t, backend, testkit.Python(t)), false) })
			}
		}
	})
}

func TestSavedFormOnOtherPythons(t *testing.T) {
	t.Parallel()
	check := func(python string, files ...string) {
		t.Run(filepath.Base(filepath.Dir(filepath.Dir(python))), func(t *testing.T) {
			checkStories(t, bare(t, "namespaces", python), false, files...)
		})
	}
	for _, python := range otherPythons(t) {
		check(python, "language")
		if testkit.Thorough() {
			check(python, "resources", "settings", "libraries")
		}
	}
	if python := os.Getenv("SEALBOX_TEST_FREE_THREADED_PYTHON"); python != "" && testkit.Thorough() {
		check(python, "language", "resources", "settings")
	}
}

// The script calls the saved form directly, to give it what no server would.
func TestSavedFormFromInside(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile("testdata/saved/inside.py")
	testkit.Check(t, err)
	_, run := open(t, bare(t, "namespaces", testkit.Python(t)), client.SandboxRequest{State: client.StateMemory})
	run(client.Request{Code: string(script)})
	for _, name := range regexp.MustCompile(`(?m)^def (check_\w+)`).FindAllStringSubmatch(string(script), -1) {
		if result := run(client.Request{Code: fmt.Sprintf("%s(); print('done')", name[1])}); shown(result) != "done\n" {
			t.Errorf("%s: %s: %s", name[1], result.Status, shown(result))
		}
	}
}

func TestForksShareOnlySeededNumbers(t *testing.T) {
	t.Parallel()
	const before = `
import random, numpy as np
random.seed(1); random.seed()
unseeded = [random, random.Random(), np.random, np.random.default_rng(), np.random.RandomState(), np.random.default_rng().spawn(1)[0]]
seeded = [random.Random(1), np.random.default_rng(2**127 + 1), np.random.RandomState(1), np.random.default_rng(1).spawn(1)[0]]`
	c := preloading(t)
	for _, state := range []client.State{client.StateVariables, client.StateMemory} {
		id, run := open(t, c, client.SandboxRequest{State: state})
		run(client.Request{Code: before})
		// Whether a generator was seeded must outlast a load.
		run(client.Request{Code: "for each in unseeded + seeded: each.random()"})
		counts := map[string]int{}
		for _, fork := range testkit.Must(c.Fork(t.Context(), id, client.ForkRequest{Count: 2})) {
			const code = "for each in unseeded: print('free', each.random())\nfor n, each in enumerate(seeded): print(n, each.random())"
			for line := range strings.Lines(shown(testkit.Must(c.RunIn(t.Context(), fork.ID, client.Request{Code: code})))) {
				counts[line]++
			}
			testkit.Check(t, c.DeleteSandbox(t.Context(), fork.ID))
		}
		for line, count := range counts {
			if strings.HasPrefix(line, "free") != (count == 1) || len(counts) != 2*6+4 {
				t.Fatalf("in state %s, two forks printed %v", state, counts)
			}
		}
	}
}

func TestLargeArraysAreNotCopied(t *testing.T) {
	t.Parallel()
	limits := client.Limits{MemoryMiB: 384, WorkspaceMiB: 300}
	_, run := open(t, preloading(t), client.SandboxRequest{State: client.StateVariables, Limits: limits})
	for _, each := range []step{
		{Code: "import numpy as np, pandas as pd\ndf = pd.DataFrame(np.ones((3_200_000, 8)), copy=False); column = df[0]"},
		{Code: "print(column.sum(), df.shape)", Stdout: "3200000.0 (3200000, 8)\n", Inherited: true},
		{Code: "import numpy as np\nhuge = np.zeros(10**8); head = huge[:3]", Lost: []string{"huge"}},
		{Code: "print(head, df.shape)", Stdout: "[0. 0. 0.] (3200000, 8)\n", Inherited: true},
	} {
		each.check(t, run)
	}
}

func TestUncommittedWorkDoesNotUndoLaterCommits(t *testing.T) {
	t.Parallel()
	_, run := open(t, bare(t, "namespaces", testkit.Python(t)), client.SandboxRequest{State: client.StateVariables})
	const connect = "import sqlite3\nother = sqlite3.connect('a.db', isolation_level=None)\n"
	for _, each := range []step{
		{Code: "import sqlite3\ndb = sqlite3.connect('a.db'); db.execute('create table t(n)'); db.execute('insert into t values (1)');"},
		{Code: connect + "other.execute('insert into t values (2)');"},
		{Code: "db.commit()", Error: "has changed since its uncommitted work was saved", Inherited: true, Lost: []string{"db"}},
		{Code: connect + "print(*other.execute('select n from t'))", Stdout: "(2,)\n"},
	} {
		each.check(t, run)
	}
}

// A layer is saved by one Python and loaded by another, as after a change of environment.
func TestSavedByAnotherPython(t *testing.T) {
	t.Parallel()
	const save = `
import dataclasses, enum, io, sys
def scaled(n): return lambda: n * scale
class Plain:
    def get(self): return super().__repr__()[:15]
class Color(enum.Enum): RED = 1
@dataclasses.dataclass
class Point: x: int
scale, twice, plain, data = 3, scaled(2), Plain(), {1: [2.5]}
parts = []
keys, _ = sys.modules['_sealbox.saved'].save({'': globals()}, parts.append, sandbox='', room=1 << 20, seconds=60, whole=True)
print((keys, b''.join(parts)))`
	const load = `
import io, sys
keys, layer = %s
lost = sys.modules['_sealbox.saved'].load([(keys, len(layer), io.BytesIO(layer).readinto)], lambda _: globals(), sandbox='')
print(twice(), plain.get(), data, *dict(lost), all('Python 3.' in reason for _, reason in lost))`
	pythons := otherPythons(t)
	_, first := open(t, bare(t, "namespaces", pythons[0]), client.SandboxRequest{State: client.StateMemory})
	_, second := open(t, bare(t, "namespaces", pythons[len(pythons)-1]), client.SandboxRequest{State: client.StateMemory})
	got := shown(second(client.Request{Code: fmt.Sprintf(load, shown(first(client.Request{Code: save})))}))
	if got != "6 <__main__.Plain {1: [2.5]} Color Point True\n" {
		t.Error(got)
	}
}
