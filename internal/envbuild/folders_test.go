//go:build linux

package envbuild

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/box/gvisor"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestSweepSparesRunningBuilds(t *testing.T) {
	dir := t.TempDir()
	running, killed := testkit.Must(beginBuild(dir)), testkit.Must(beginBuild(dir))
	defer running.end()
	testkit.Check(t, killed.held.Close())
	testkit.Check(t, os.MkdirAll(dir+"/unrecorded/v-1/venv", 0o755))

	testkit.Must(beginBuild(dir)).end()
	if left := testkit.Must(filepath.Glob(dir + "/*")); len(left) != 1 || left[0] != running.path {
		t.Errorf("left %v", left)
	}
}

func TestReplacingSparesVersionsInUse(t *testing.T) {
	o := options(t)
	o.Image = envtest.Pushed(t, envtest.Image(envtest.PythonLayer(t)))
	first, err := Create(t.Context(), o)
	testkit.Check(t, err)
	s, err := (&builder{Options: o}).startSession(t.Context(), first, nil)
	testkit.Check(t, err)

	o.Image, o.Python = "", testkit.Python(t)
	for range 3 {
		testkit.Must(Create(t.Context(), o))
	}
	if err := s.run(t.Context(), "import colorsys", nil, 100, os.Stdout); err != nil || !first.Stale() {
		t.Errorf("in the old version: %v; stale: %t", err, first.Stale())
	}
	s.close()
	testkit.Must(Create(t.Context(), o))
	if left := versions(o.Dir + "/e"); exists(first.Root) || len(left) > 2 {
		t.Errorf("left %v", left)
	}

	testkit.Must(Remove(o.Dir, "e"))
	for _, name := range []string{"e", "..", ""} {
		if _, err := Remove(o.Dir, name); !errors.Is(err, environment.ErrNotFound) || !exists(o.Dir) || tree(o.Dir) != "" {
			t.Errorf("removing %q gave %v, and left %s", name, err, tree(o.Dir))
		}
	}
}

func TestRemovingSparesARunningBox(t *testing.T) {
	o := options(t)
	o.Wheels = t.TempDir()
	envtest.WriteWheel(t, o.Wheels, "late", "1.0", "", "late.py=")
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		running := &builder{Options: o}
		if running.MaxBytes = 1 << 30; backend == "gvisor" {
			running.Backend = testkit.Must(gvisor.New(jail.Options{}))
			defer running.Backend.Close()
		}
		s := testkit.Must(running.startSession(t.Context(), testkit.Must(Create(t.Context(), o)), nil))
		spared := testkit.Must(Remove(o.Dir, "e"))
		testkit.Must(beginBuild(o.Dir)).end() // which sweeps
		if err := s.run(t.Context(), "import late", nil, 100, os.Stdout); err != nil || !spared || len(testkit.Must(environment.List(o.Dir))) > 0 {
			t.Errorf("in the box: %v; spared: %t", err, spared)
		}
		s.close()
		if testkit.Must(beginBuild(o.Dir)).end(); tree(o.Dir) != "" {
			t.Errorf("left %.500s", tree(o.Dir))
		}
	})
}

func TestARefusalAfterTheBuildChangesNothing(t *testing.T) {
	o := options(t)
	testkit.Must(Create(t.Context(), o))
	before, refusal, asked := tree(o.Dir), errors.New("in use"), 0
	o.Allow = func(context.Context) error {
		if asked++; asked == 1 {
			return nil
		}
		return refusal
	}
	if _, err := Create(t.Context(), o); !errors.Is(err, refusal) || tree(o.Dir) != before {
		t.Errorf("got %v", err)
	}
}
