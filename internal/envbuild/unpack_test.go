//go:build linux

package envbuild

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// unpackBeside unpacks layers, with OUT standing for a folder that must stay as it is.
func unpackBeside(t *testing.T, layers ...string) (string, error) {
	t.Helper()
	top := t.TempDir()
	outside := filepath.Join(top, "outside")
	testkit.Check(t, errors.Join(os.Mkdir(outside, 0o755), os.WriteFile(outside+"/kept", []byte("1"), 0o644)))
	root := testkit.Must(makeRoot(top + "/root"))
	defer root.Close()
	u := &unpacker{root: root, maxBytes: 1 << 20, whiteouts: true}
	var err error
	for _, layer := range layers {
		if err == nil {
			err = u.unpack(t.Context(), bytes.NewReader(envtest.Archive(strings.Fields(strings.ReplaceAll(layer, "OUT", outside))...)))
		}
	}
	if got := tree(outside); got != "kept=1" || len(testkit.Must(os.ReadDir(top))) != 2 {
		t.Fatalf("%q wrote outside its folder: %s", layers, tree(top))
	}
	return strings.ReplaceAll(tree(top+"/root"), outside, "OUT"), err
}

func TestLayers(t *testing.T) {
	for layers, want := range map[string]string{
		"./ ./a/b=1 /c=2 disk!":                   "a/ a/b=1 c=2",
		"a=1 | a=2":                               "a=2",
		"a/b=1 | a=2":                             "a=2",
		"a=1 | a/ a/b=2":                          "a/ a/b=2",
		"a/b=1 | a/ a/c=2":                        "a/ a/b=1 a/c=2",
		"a=1 b=>a | a=2":                          "a=2 b=1",
		"a/b=1 c=2 | .wh.a= .wh.none=":            "c=2",
		"a=1 | a=2 .wh.a=":                        "a=2",
		"a/b=1 a/d/e=1 | a/d/f=2 a/.wh..wh..opq=": "a/ a/d/ a/d/f=2",
		"usr/lib/ lib->/usr/lib | lib/a=1":        "lib->/usr/lib usr/ usr/lib/ usr/lib/a=1",
		"u/l/a=1 u/b/l->../l | u/b/l/.wh.a=":      "u/ u/b/ u/b/l->../l u/l/",
		"a/ b/ l->a l/x=1 l->b l/y=2":             "a/ a/x=1 b/ b/y=2 l->b",
		"l->OUT/kept l=2":                         "l=2",
		"l->OUT | .wh.l=":                         "",
		"l->OUT/kept":                             "l->OUT/kept",
	} {
		if got, err := unpackBeside(t, strings.Split(layers, "|")...); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", layers, got, err, want)
		}
	}
}

func TestArchiveThatClimbsOutIsRefused(t *testing.T) {
	for _, layer := range []string{
		"../outside/kept=2", "a/../../x=1", "/../x=1", "l->OUT l/kept=2", "l->../outside l/kept=2", "l->.. l/x/",
		"h=>../outside/kept", "l->../outside h=>l/kept", "l->OUT l/.wh.kept=", "l->OUT l/.wh..wh..opq=", ".wh...=",
	} {
		if _, err := unpackBeside(t, layer); !errors.Is(err, errClimbs) {
			t.Errorf("%s: %v", layer, err)
		}
	}
	if _, err := unpackBeside(t, "a->b b->a a/x=1"); err == nil || !strings.Contains(err.Error(), "loop") {
		t.Errorf("a loop gave %v", err)
	}
}

func TestNoArchiveWritesOutside(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 200 {
		var entries []string
		for range 8 {
			name := pick("", "a/", "b/", "a/b/") + pick("a", "b", "kept", ".wh.a", ".wh.kept", ".wh..wh..opq")
			target := pick("a", "/", ".", "..", "a/..", "/b", "OUT", "OUT/kept", "../outside", "../../outside")
			entries = append(entries, name+pick("/", "=2", "->"+target, "->"+target, "=>"+target))
		}
		_, _ = unpackBeside(t, strings.Join(entries[:4], " "), strings.Join(entries[4:], " "))
	}
}

func TestUnpackedFilesAreOrdinary(t *testing.T) {
	root := testkit.Must(makeRoot(t.TempDir() + "/root"))
	defer root.Close()
	testkit.Check(t, (&unpacker{root: root, maxBytes: 1 << 20}).unpack(t.Context(), bytes.NewReader(envtest.Archive("d/", "d/setuid=1"))))
	if file, dir := testkit.Must(root.Stat("d/setuid")).Mode(), testkit.Must(root.Stat("d")).Mode(); file != 0o755 || dir != fs.ModeDir|0o755 {
		t.Errorf("the modes are %v and %v", file, dir)
	}
}

func TestSizeIsBounded(t *testing.T) {
	var claim bytes.Buffer
	testkit.Check(t, tar.NewWriter(&claim).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 50}))
	third := "=" + strings.Repeat("x", 40_000)
	for name, c := range map[string]struct {
		content []byte
		fits    bool
	}{
		"two files":   {envtest.Archive("a"+third, "b"+third), true},
		"three files": {envtest.Archive("a"+third, "b"+third, "c"+third), false},
		"a claim":     {claim.Bytes(), false},
		"padding":     {append(envtest.Archive("a=1"), make([]byte, 200_000)...), false},
	} {
		root := testkit.Must(makeRoot(t.TempDir() + "/root"))
		err := (&unpacker{root: root, maxBytes: 100_000}).unpack(t.Context(), bytes.NewReader(c.content))
		if c.fits && err != nil || !c.fits && !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: %v", name, err)
		}
		testkit.Check(t, root.Close())
	}
}
