// Package jupyter runs cells in a real Jupyter kernel, for tests to compare a sandbox's results with.
package jupyter

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// Outcome is what is compared of a cell.
type Outcome struct {
	Stdout, Error, Value string
	ValueTypes           []string
	DisplayTypes         [][]string
}

// OutcomeOf returns that of a cell in a sandbox.
func OutcomeOf(r *client.Result) Outcome {
	o := Outcome{Stdout: r.Stdout, Error: cmp.Or(r.Error, new(client.Exception)).Name, ValueTypes: slices.Sorted(maps.Keys(r.Value))}
	o.Value, _ = r.Value.Text("text/plain")
	for _, display := range r.Displays {
		o.DisplayTypes = append(o.DisplayTypes, slices.Sorted(maps.Keys(display)))
	}
	return o
}

// Run gives a new kernel the cells. Each has the members Code and Files, which are contents by path.
func Run[Cell any](t *testing.T, python string, cells []Cell) (outcomes []Outcome) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), python, filepath.Join(testkit.Root(), "test/python/testdata/kernel.py"))
	cmd.Dir, cmd.Stdin, cmd.Stderr = t.TempDir(), bytes.NewReader(testkit.Must(json.Marshal(cells))), &stderr
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + t.TempDir()}
	stdout, err := cmd.Output()
	if err != nil || json.Unmarshal(stdout, &outcomes) != nil || len(outcomes) != len(cells) {
		t.Fatalf("the Jupyter kernel: %v\n%s%s", err, stdout, &stderr)
	}
	return outcomes
}
