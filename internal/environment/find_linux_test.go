package environment

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// newVenv returns a real virtual environment and its folder of packages.
func newVenv(t *testing.T) (venv, site string) {
	t.Helper()
	venv = filepath.Join(newFolder(t), "venv")
	if out, err := exec.Command(testkit.Python(t), "-m", "venv", "--without-pip", venv).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	sites, _ := filepath.Glob(venv + "/lib/python3*/site-packages")
	return venv, sites[0]
}

func newFolder(t *testing.T) string {
	t.Helper()
	folder, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return folder
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o755)); err != nil {
		t.Fatal(err)
	}
}

func find(t *testing.T, python, cache string) *Environment {
	t.Helper()
	env, err := Find(t.Context(), python, cache)
	if err != nil {
		t.Fatal(err)
	}
	return env
}

func shows(env *Environment, name string) bool {
	return slices.ContainsFunc(env.Paths, func(folder string) bool { return Within(folder, name) })
}

func TestEachChangeGivesAnotherDigest(t *testing.T) {
	venv, site := newVenv(t)
	cache, checkout := newFolder(t), newFolder(t)
	write(t, checkout+"/edited/__init__.py", "")
	env := find(t, venv, cache)
	for _, change := range [][2]string{
		{site + "/a-1.0.dist-info/METADATA", "\ufeffName: a\r\nVersion: 1.0\r\n"},
		{site + "/a-1.0.dist-info/RECORD", "a/b.py,sha256=1,1"},
		{site + "/a-1.0.dist-info/RECORD", "a/b.py,sha256=22,1"},
		{site + "/by_hand.py", "x = 1"},
		{site + "/by_hand.py", "x = 22"},
		{site + "/editable.pth", checkout + "\n"},
		{checkout + "/edited/deep/module.py", "x = 1"},
	} {
		if env.Stale() {
			t.Fatal("stale before any change")
		}
		// Files are stamped by a coarse clock, which must move on first.
		testkit.Eventually(t, func() error {
			if write(t, change[0], change[1]); !env.Stale() {
				_ = os.Remove(change[0])
				return errors.New("writing " + change[0] + " goes unnoticed")
			}
			return nil
		})
		now, err := env.Reload(t.Context())
		if err != nil || now.Digest == env.Digest {
			t.Fatalf("writing %s leaves the digest as it was: %v", change[0], err)
		}
		env = now
	}
	if !slices.Equal(env.Packages, []Package{{"a", "1.0"}}) {
		t.Error(env.Packages)
	}
	write(t, site+"/__pycache__/by_hand.cpython-311.pyc", "")
	if now := find(t, venv, ""); now.Digest != env.Digest {
		t.Error("bytecode, or the cache, changes the digest")
	}
}

func TestAShimIsAskedOnlyWhenItsAnswerMayHaveChanged(t *testing.T) {
	first, _ := newVenv(t)
	second, _ := newVenv(t)
	folder, cache := newFolder(t), newFolder(t)
	write(t, folder+"/shims/python3", "#!/bin/sh\necho >> '"+folder+"/asked'\nread venv < .python-version\nexec \"$venv/bin/python3\" \"$@\"")
	t.Setenv("PATH", folder+"/shims")
	for _, step := range []struct {
		venv  string
		asked int
	}{{first, 1}, {first, 1}, {second, 2}, {first, 2}} {
		project := step.venv + "-project"
		if _, err := os.Stat(project); err != nil {
			write(t, project+"/.python-version", step.venv+"\n")
		}
		t.Chdir(project)
		env := find(t, "", cache)
		if asked, _ := os.ReadFile(folder + "/asked"); env.Python != step.venv+"/bin/python3" || len(asked) != step.asked {
			t.Fatalf("%s after %d questions, want %+v", env.Python, len(asked), step)
		}
	}
	saved, _ := filepath.Glob(cache + "/*")
	for _, name := range saved {
		write(t, name, `{"Environment":`)
	}
	if env := find(t, "", cache); env.Python != first+"/bin/python3" {
		t.Fatalf("a damaged cache gives %s", env.Python)
	}
}

func TestNoPackagesCodeRunsOnTheHost(t *testing.T) {
	venv, site := newVenv(t)
	code := "import os; os.mkdir('" + venv + "-ran')\n"
	write(t, site+"/start.pth", code)
	write(t, site+"/sitecustomize.py", code)
	find(t, venv, "")
	if _, err := os.Stat(venv + "-ran"); err == nil {
		t.Fatal("it ran")
	}
}

func TestSecretsBesideTheCodeAreNotShown(t *testing.T) {
	venv, site := newVenv(t)
	checkout := newFolder(t)
	secrets := []string{venv + "/.env", checkout + "/.env", checkout + "/.git/config", checkout + "/data/users.csv"}
	for _, name := range append(secrets, checkout+"/tool/__init__.py") {
		write(t, name, "")
	}
	write(t, site+"/editable.pth", checkout+"\n/etc\n/\n")
	env := find(t, venv, "")
	for _, name := range append(secrets, "/etc/shadow") {
		if shows(env, name) {
			t.Errorf("%s is within %s", name, env.Paths)
		}
	}
	for _, name := range []string{site, venv + "/pyvenv.cfg", checkout + "/tool"} {
		if !shows(env, name) {
			t.Errorf("%s is not within %s", name, env.Paths)
		}
	}
}

func TestEachSupportedReleaseIsDescribedFromItsFiles(t *testing.T) {
	for _, version := range []string{"3.9.23", "3.10.0", "3.13.1", "3.14.0"} {
		root, name := newFolder(t), "python"+release(version)
		write(t, root+"/opt/conda/bin/"+name, "")
		write(t, root+"/opt/conda/lib/"+name+"/os.py", "")
		write(t, root+"/opt/conda/include/"+name+"/patchlevel.h", `#define PY_VERSION "`+version+`"`)
		write(t, root+"/opt/conda/conda-meta/history", "")
		env, err := Describe(root, Record{Root: root, Python: "/opt/conda/bin/" + name})
		if version == "3.9.23" {
			if err == nil || !strings.Contains(err.Error(), "too old") {
				t.Errorf("%s: %v", version, err)
			}
		} else if err != nil || env.Version != version || !slices.Contains(env.Variables, "CONDA_PREFIX=/opt/conda") {
			t.Errorf("%s: %+v, %v", version, env, err)
		}
	}
}
