package environment

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestNodeAndItsPackagesCountInTheDigest(t *testing.T) {
	root := t.TempDir()
	testkit.Check(t, os.CopyFS(root, fstest.MapFS{"usr/bin/python3": {}, "usr/lib/python3.12/os.py": {}, "usr/lib/modules/.keep": {}}))
	describe := func() *Environment {
		return testkit.Must(Describe(root, Record{Root: root, Python: "/usr/bin/python3", Variables: []string{"PATH=/usr/local/bin:/srv/bin"}}))
	}
	write := func(name, content string) {
		testkit.Check(t, os.MkdirAll(filepath.Dir(root+name), 0o755))
		testkit.Check(t, os.WriteFile(root+name, []byte(content), 0o755))
	}
	env := describe()
	write("/usr/local/bin/node", "#!/bin/sh")
	write("/srv/bin/node", "\x7fELF")
	if now := describe(); now.Node != nil || now.Digest != env.Digest {
		t.Fatalf("a shim, or a program that no guest sees, was taken for Node.js: %v", now.Node)
	}
	testkit.Check(t, os.Symlink("/usr/lib/modules", root+NodeModules))
	for _, file := range [][2]string{
		{"/usr/bin/node", "\x7fELF 1"},
		{"/usr/bin/node", "\x7fELF 22"},
		{"/usr/lib/modules/@a/b/package.json", `{"version": "1.0.0"}`},
		{"/usr/lib/modules/.package-lock.json", "{}"},
	} {
		env = describe()
		if write(file[0], file[1]); !env.Stale() || describe().Digest == env.Digest {
			t.Errorf("the change of %s went unseen", file[0])
		}
	}
	if got := describe().Node; got.Path != "/usr/bin/node" || !slices.Equal(got.Packages, []Package{{"@a/b", "1.0.0"}}) {
		t.Errorf("got %v", got)
	}
}

func TestWhichNodeStripsTypes(t *testing.T) {
	for version, want := range map[string]bool{"20.20.0": false, "22.17.1": false, "22.18.0": true, "23.5.0": false, "23.6.0": true, "24.0.0": true, "": true} {
		if got := (&Node{Version: version}).MayStripTypes(); got != want {
			t.Errorf("%q: got %t", version, got)
		}
	}
}
