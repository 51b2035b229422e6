// Package python_test holds ordinary Python to the results that python3 and a
// Jupyter kernel give, through a real server on each backend.
package python_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/testkit/calls"
	"github.com/sealbox-dev/sealbox/internal/testkit/jupyter"
)

var plainPython = flag.String("python", "", "another Python for the cases that need no library")

func TestMain(m *testing.M) { testkit.Main(m) }

type testCase struct {
	calls.Case
	Backend string // the one backend to run on
	Data    bool   // it needs numpy, pandas and matplotlib

	NeedsFont   bool `toml:"needs_font"`
	OneBuild    bool `toml:"one_build"` // it depends on the data environment's builds of Python and numpy
	NoIPython   bool `toml:"no_ipython"`
	Distinct    bool // no two calls print the same
	LikePython  bool `toml:"like_python"`  // each call does what `python main.py` does
	LikeJupyter bool `toml:"like_jupyter"` // each call gives what a Jupyter kernel gives
	BothZygotes bool `toml:"both_zygotes"` // a server that preloads nothing gives the same
}

// A place is a server's settings.
type place struct {
	backend    string
	data, bare bool
	release    string // a Python with the data environment's packages, in its place
}

func (p place) python(t *testing.T) string {
	if p.release != "" {
		return p.release
	}
	if p.data {
		return testkit.DataPython(t)
	}
	if *plainPython != "" {
		return *plainPython
	}
	return testkit.Python(t)
}

func (p place) server(t *testing.T) *testkit.Server {
	options := testkit.ServerOptions{Backend: p.backend, Python: p.python(t)}
	if p.bare || !p.data {
		options.Args = []string{"--preload", "none"}
		return testkit.SharedServer(t, options)
	}
	return testkit.SharedServer(t, options, func(s *testkit.Server) { awaitPreloading(t, calls.Connect(t, s)) })
}

// awaitPreloading waits for the second zygote. Until it is warm, calls get the bare one.
func awaitPreloading(t *testing.T, c *client.Client) {
	const code = "# import numpy\nprint('_sealbox.libraries' in __import__('sys').__dict__['modules'])"
	testkit.Eventually(t, func() error {
		execution, err := c.Run(t.Context(), client.Request{Code: code})
		if err == nil && execution.Stdout != "True\n" {
			err = fmt.Errorf("nothing is preloaded: %s", calls.Summary(execution.Result))
		}
		return err
	})
}

func ownCases(t *testing.T) []testCase {
	paths, err := filepath.Glob("testdata/*.toml")
	testkit.Check(t, err)
	return calls.Load[testCase](t, paths...)
}

func TestCases(t *testing.T) { onEachBackend(t, ownCases(t)) }

// The data environment is another release of Python, from another builder, and is preloaded.
// It runs every case under .ci/slow, and else the third that the other releases leave out.
func TestCasesOnAnotherPython(t *testing.T) {
	for i, c := range ownCases(t) {
		if !c.Data && (testkit.Thorough() || (i+2)%3 == 0) {
			t.Run(c.Name, func(t *testing.T) { c.check(t, place{backend: "namespaces", data: true}) })
		}
	}
}

// The oldest and the newest release of Python that are supported run every case under .ci/slow, and else a third each.
func TestCasesOnOtherReleases(t *testing.T) {
	pythons := filepath.SplitList(os.Getenv("SEALBOX_TEST_OTHER_PYTHONS"))
	if len(pythons) == 0 {
		testkit.Missing(t, "SEALBOX_TEST_OTHER_PYTHONS names no other Pythons with the data packages")
	}
	cases := append(ownCases(t), casesBesideTheCheckout(t)...)
	for shift, python := range pythons {
		t.Run(filepath.Base(filepath.Dir(filepath.Dir(python))), func(t *testing.T) {
			t.Parallel()
			for i, c := range cases {
				if c.Backend != "gvisor" && !c.OneBuild && (testkit.Thorough() || (i+shift)%3 == 0) {
					t.Run(c.Name, func(t *testing.T) { c.check(t, place{backend: "namespaces", data: true, release: python}) })
				}
			}
		})
	}
}

func TestCasesBesideTheCheckout(t *testing.T) {
	cases := casesBesideTheCheckout(t)
	if len(cases) == 0 {
		t.Skip("there is no folder of cases beside the checkout")
	}
	onEachBackend(t, cases)
}

// A comment above such a case says if it needs packages. The data environment has them.
var needsPackages = regexp.MustCompile(`(?m)^# Needs extra packages.*\n\[\[case]]\nname = "(.*)"`)

func casesBesideTheCheckout(t *testing.T) (cases []testCase) {
	for _, name := range []string{"cases.toml", "cases-open.toml"} {
		path := filepath.Join(testkit.Root(), "..", "shared", name)
		text, err := os.ReadFile(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		testkit.Check(t, err)
		needy := needsPackages.FindAllStringSubmatch(string(text), -1)
		for _, c := range calls.Load[testCase](t, path) {
			c.Data = c.Data || slices.ContainsFunc(needy, func(match []string) bool { return match[1] == c.Name })
			for i := range c.Call {
				c.Call[i].Status = cmp.Or(c.Call[i].Status, client.StatusOK)
			}
			cases = append(cases, c)
		}
	}
	return cases
}

func onEachBackend(t *testing.T, cases []testCase) {
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		t.Parallel()
		for _, c := range cases {
			if c.Backend == "" || c.Backend == backend {
				t.Run(c.Name, func(t *testing.T) { c.check(t, place{backend: backend, data: c.Data}) })
			}
		}
	})
}

func (c testCase) check(t *testing.T, p place) {
	if c.NoIPython && p.data {
		t.Skip("this environment has IPython")
	}
	if c.NeedsFont {
		needCJKFont(t)
	}
	results := c.Check(t, p.server(t))
	switch {
	case c.Distinct:
		printed := map[string]bool{}
		for _, result := range results {
			if printed[result.Stdout] {
				t.Errorf("two calls printed %q", result.Stdout)
			}
			printed[result.Stdout] = true
		}
	case c.LikePython:
		for i, one := range c.Call {
			calls.Compare(t, one, "python", calls.EffectsOf(results[i]), calls.RunOutside(t, one, p.python(t), "-B", "main.py"))
		}
	case c.LikeJupyter && p.data:
		for i, want := range jupyter.Run(t, p.python(t), c.Call) {
			calls.Compare(t, c.Call[i], "Jupyter", jupyter.OutcomeOf(results[i]), want)
		}
	case c.BothZygotes:
		p.bare = true
		bare := c.Check(t, p.server(t))
		for i, one := range c.Call {
			calls.Compare(t, one, "the bare zygote", calls.AllOf(results[i]), calls.AllOf(bare[i]))
		}
	}
}

func needCJKFont(t *testing.T) {
	if _, err := os.Stat("/usr/share/fonts/truetype/wqy"); err != nil {
		testkit.Missing(t, "the package fonts-wqy-microhei is not installed")
	}
}
