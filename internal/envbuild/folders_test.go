//go:build linux

package envbuild

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestSweepSparesRunningBuilds(t *testing.T) {
	dir := t.TempDir()
	running, killed := must(beginBuild(dir)), must(beginBuild(dir))
	defer running.end()
	check(t, killed.held.Close())
	check(t, os.MkdirAll(dir+"/unrecorded/v-1/venv", 0o755))

	must(beginBuild(dir)).end()
	if left := must(filepath.Glob(dir + "/*")); len(left) != 1 || left[0] != running.path {
		t.Errorf("left %v", left)
	}
}

func TestReplacingSparesVersionsInUse(t *testing.T) {
	o := options(t)
	o.Image = envtest.Pushed(t, envtest.Image(envtest.PythonLayer(t)))
	first, err := Create(t.Context(), o)
	check(t, err)
	s, err := (&builder{Options: o}).startSession(t.Context(), first)
	check(t, err)

	o.Image, o.Python = "", testkit.Python(t)
	for range 3 {
		must(Create(t.Context(), o))
	}
	if err := s.run(t.Context(), "import colorsys", nil, 100, os.Stdout); err != nil || !first.Stale() {
		t.Errorf("in the old version: %v; stale: %t", err, first.Stale())
	}
	s.close()
	must(Create(t.Context(), o))
	if left := versions(o.Dir + "/e"); exists(first.Root) || len(left) > 2 {
		t.Errorf("left %v", left)
	}

	check(t, Remove(o.Dir, "e"))
	for _, name := range []string{"e", "..", ""} {
		if err := Remove(o.Dir, name); !errors.Is(err, environment.ErrNotFound) || !exists(o.Dir) || tree(o.Dir) != "" {
			t.Errorf("removing %q gave %v, and left %s", name, err, tree(o.Dir))
		}
	}
}
