// Package javascript_test holds JavaScript and TypeScript to the results that
// Node.js gives, through a real server on each backend.
package javascript_test

import (
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/testkit/calls"
)

var otherNode = flag.String("node", "", "another Node.js, in the place of the one on PATH")

func TestMain(m *testing.M) { testkit.Main(m) }

// A testCase's calls are in JavaScript unless they name a language.
type testCase struct {
	calls.Case
	LikeNode bool `toml:"like_node"` // each call does what `node main.js` does
	// Quick marks the few that always run on gVisor too. Only a thorough run has every case on each backend and Node.js.
	Quick bool
}

// A place is a backend with a Node.js, which may strip types.
type place struct {
	backend    string
	typescript bool
}

func (p place) node(t *testing.T) string {
	if !p.typescript {
		return cmp.Or(*otherNode, testkit.Need(t, "node"))
	}
	node := os.Getenv("SEALBOX_TEST_TYPESCRIPT_NODE")
	if node == "" {
		testkit.Missing(t, "SEALBOX_TEST_TYPESCRIPT_NODE names no Node.js that strips types")
	}
	return node
}

// server has the environment "web", with the packages "both", for require and import, and "@scope/esm".
func (p place) server(t *testing.T) *testkit.Server {
	node, name := p.node(t), map[bool]string{false: "usual", true: "newest"}[p.typescript]
	options := testkit.ServerOptions{Backend: p.backend, Args: []string{"--preload", "none"}, Env: []string{"SEALBOX_TEST_PLACE=" + name}}
	if p.backend != "namespaces" {
		built := filepath.Join(place{"namespaces", p.typescript}.server(t).Home, "environments")
		return testkit.SharedServer(t, options, func(s *testkit.Server) { testkit.Check(t, os.Symlink(built, filepath.Join(s.Home, "environments"))) })
	}
	return testkit.SharedServer(t, options, func(s *testkit.Server) {
		registry := envtest.Registry(t,
			envtest.NPMPackage{Name: "both", Version: "1.0.0", Files: []string{"index.js=exports.from = 'installed'"}},
			envtest.NPMPackage{Name: "@scope/esm", Version: "2.0.0", Manifest: `"type": "module", "main": "index.js"`, Files: []string{"index.js=export default 2"}},
		)
		s.Run(t, "env", "create", "web", "--quiet", "--python", testkit.Python(t), "--node", node, "--npm-registry", registry, "--npm", "both", "--npm", "@scope/esm")
	})
}

func TestCases(t *testing.T) {
	cases := calls.Load[testCase](t, testkit.Must(filepath.Glob("testdata/*.toml"))...)
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		t.Parallel()
		for name, p := range map[string]place{"usual": {backend, false}, "newest": {backend, true}} {
			t.Run(name, func(t *testing.T) {
				for _, c := range cases {
					if c.canRunIn(p) && (testkit.Thorough() || c.usuallyRunsIn(p)) {
						t.Run(c.Name, func(t *testing.T) { c.check(t, p) })
					}
				}
			})
		}
	})
}

func (c testCase) hasTypes() bool {
	return slices.ContainsFunc(c.Call, func(one calls.Call) bool { return one.Language == client.TypeScript })
}

func (c testCase) canRunIn(p place) bool { return p.typescript || !c.hasTypes() }

func (c testCase) usuallyRunsIn(p place) bool {
	if p.backend == "namespaces" {
		return c.hasTypes() == p.typescript
	}
	return c.Quick && !p.typescript
}

// Node's own frames differ with how the folder is reached, and its warnings have its pid.
var incidental = regexp.MustCompile(`(?m)^ +at .*node:.*\n|\(node:\d+\)`)

func (c testCase) check(t *testing.T, p place) {
	c.Environment, c.Call = "web", slices.Clone(c.Call)
	for i := range c.Call {
		c.Call[i].Language = cmp.Or(c.Call[i].Language, client.JavaScript)
	}
	results := c.Check(t, p.server(t))
	for i, one := range c.Call {
		if c.LikeNode {
			file := cmp.Or(one.Filename, map[string]string{client.JavaScript: "main.js", client.TypeScript: "main.ts"}[one.Language])
			got, want := calls.EffectsOf(results[i]), calls.RunOutside(t, one, p.node(t), file)
			got.Stderr, want.Stderr = incidental.ReplaceAllString(got.Stderr, ""), incidental.ReplaceAllString(want.Stderr, "")
			calls.Compare(t, one, "node", got, want)
		}
	}
}
