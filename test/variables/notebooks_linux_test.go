package variables_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/testkit/jupyter"
)

// A cell follows a line "# %%". After "differs:", that line quotes the docs on why a notebook gives something else.
type cell struct {
	Code   string
	Files  map[string]string // kernel.py wants this member
	listed string
}

var cellHead = regexp.MustCompile(`(?m)^# %%(?: differs: (.*))?\n`)

func readNotebook(path string) (cells []cell) {
	text := "# %%\n" + string(testkit.Must(os.ReadFile(path)))
	heads := cellHead.FindAllStringSubmatch(text, -1)
	for i, code := range cellHead.Split(text, -1)[1:] {
		cells = append(cells, cell{Code: code, listed: heads[i][1]})
	}
	return cells
}

// describe leaves out how a value's lines are wrapped, which IPython does in its own way.
func describe(o jupyter.Outcome) string {
	o.Value = strings.Join(strings.Fields(o.Value), " ")
	return fmt.Sprintf("%+q", o)
}

const findLearning = "import importlib.util as u; assert u.find_spec('sklearn')"

func TestNotebooksAgreeWithJupyter(t *testing.T) {
	t.Parallel()
	c, docs := preloading(t), string(testkit.Must(os.ReadFile(filepath.Join(testkit.Root(), "docs/loading.md"))))
	var all, differing atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d of %d cells differ", differing.Load(), all.Load())
		if all.Load() >= 100 && 100*differing.Load() > all.Load() {
			t.Error("fewer than 99% agree")
		}
	})
	for _, path := range testkit.Must(filepath.Glob("testdata/notebooks/*.cells")) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			if filepath.Base(path) == "learning.cells" && exec.CommandContext(t.Context(), testkit.DataPython(t), "-c", findLearning).Run() != nil {
				testkit.Missing(t, "the data environment lacks scikit-learn")
			}
			cells := readNotebook(path)
			all.Add(int64(len(cells)))
			_, run := open(t, c, client.SandboxRequest{State: client.StateVariables})
			var lost []client.LostVariable
			for i, want := range jupyter.Run(t, testkit.DataPython(t), cells) {
				result, listed := run(client.Request{Code: cells[i].Code}), cells[i].listed
				lost = append(lost, result.VariablesLost...)
				if got := jupyter.OutcomeOf(result.Result); describe(got) != describe(want) {
					differing.Add(1)
					report := t.Errorf
					if namesLoss(result.Error, lost) || listed != "" && strings.Contains(docs, listed) {
						report = t.Logf
					}
					report("%s got %s\nwant %s\n%s%+v", cells[i].Code, describe(got), describe(want), result.Stderr, result.Error)
				} else if listed != "" {
					t.Errorf("%sno longer differs", cells[i].Code)
				}
			}
			t.Logf("lost: %v", lost)
		})
	}
}

func namesLoss(raised *client.Exception, lost []client.LostVariable) bool {
	return raised != nil && raised.Name == "NameError" && slices.ContainsFunc(lost, func(each client.LostVariable) bool {
		return strings.Contains(raised.Message, "'"+each.Name+"'") && strings.Contains(raised.Message, each.Reason)
	})
}
