//go:build linux

package envbuild

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// The backend of a source archive. It builds into the wheel what it could reach.
const buildBackend = `
import os, socket, zipfile
import buildtool

def works(action):
    try:
        action()
    except OSError:
        return False
    return True

reached = [works(lambda: open(%q, "w")), works(lambda: socket.create_connection(("127.0.0.1", %s), 5)), "HOST_SECRET" in os.environ]

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = "built-1.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("built.py", f"reached = {reached}")
        wheel.writestr("built-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: built\nVersion: 1.0\nRequires-Dist: leaf<2\n")
        wheel.writestr("built-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("built-1.0.dist-info/RECORD", "")
    return name
`

func TestBuildCodeRunsConfined(t *testing.T) {
	o := options(t)
	t.Setenv("HOST_SECRET", "1")
	files := map[string][]byte{}
	add := func(name string, content []byte) { files[name] = content }
	o.Index, o.Requirements = envtest.Index(t, files), []byte("\uFEFF# as Notepad saves it\r\nbuilt\r\n")
	port := strings.TrimSuffix(o.Index[strings.LastIndex(o.Index, ":")+1:], "/simple")
	escaped := filepath.Join(t.TempDir(), "escaped")
	add(envtest.Wheel("buildtool", "1.0", "", "buildtool.py="))
	add(envtest.Wheel("leaf", "1.5", "", "leaf.py=version = 1.5"))
	add(envtest.Wheel("leaf", "2.0", "", "leaf.py=version = 2.0"))
	add("built-1.0.tar.gz", envtest.Gzipped(envtest.Archive(
		"built-1.0/pyproject.toml=[build-system]\nrequires = ['buildtool']\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
		"built-1.0/backend.py="+fmt.Sprintf(buildBackend, escaped, port),
	)))
	var progress strings.Builder
	o.Progress = func(line string) { progress.WriteString(line + "\n") }

	env, err := Create(t.Context(), o)
	if err != nil {
		t.Fatalf("%v\n%s", err, &progress)
	}
	if got := run(t, o, env, "import built, leaf; print(built.reached, leaf.version)"); got != "[False, False, False] 1.5" || exists(escaped) {
		t.Errorf("got %s", got)
	}
	if want := []environment.Package{{Name: "built", Version: "1.0"}, {Name: "leaf", Version: "1.5"}}; !slices.Equal(env.Packages, want) {
		t.Errorf("the packages are %v", env.Packages)
	}
	if text := progress.String(); !strings.Contains(text, "Collecting leaf") || strings.Contains(text+tree(o.Dir), "sesame") {
		t.Errorf("the progress is not shown, or the password is:\n%s", text)
	}
}

func TestWheelsOverAVirtualEnvironment(t *testing.T) {
	o := options(t)
	base, private := t.TempDir()+"/venv", t.TempDir()+"/src"
	testkit.Check(t, exec.Command(testkit.Python(t), "-m", "venv", "--without-pip", base).Run())
	testkit.Check(t, os.WriteFile(testkit.Must(filepath.Glob(base + "/lib/*/site-packages"))[0]+"/inherited.py", nil, 0o644))
	testkit.Check(t, errors.Join(os.Mkdir(private, 0o755), os.WriteFile(private+"/secret.py", nil, 0o644)))
	// The folder's version must win over the base's, even though it is older.
	newer := testkit.Must(filepath.Glob(base + "/lib/*/site-packages"))[0] + "/tool-2.0.dist-info"
	testkit.Check(t, errors.Join(os.Mkdir(newer, 0o755), os.WriteFile(newer+"/METADATA", []byte("Name: tool\nVersion: 2.0\n"), 0o644)))
	o.Python, o.Wheels = base, t.TempDir()
	envtest.WriteWheel(t, o.Wheels, "two_kinds", "1.0", "", "two_kinds.py=raise ImportError")
	envtest.WriteWheel(t, o.Wheels, "two_kinds", "2.0", "", "two_kinds.py=")
	envtest.WriteWheel(t, o.Wheels, "tool", "1.0", "", "tool.py=def main(): print('the tool ran')",
		"tool-1.0.dist-info/entry_points.txt=[console_scripts]\ntool = tool:main\n")
	envtest.WriteWheel(t, o.Wheels, "nosy", "1.0+local", "tool", "nosy.pth="+private+"\n")

	env, err := Create(t.Context(), o)
	testkit.Check(t, err)
	got := run(t, o, env, fmt.Sprintf("import inherited, two_kinds, os, subprocess; print(subprocess.getoutput('tool'), os.path.exists(%q))", private+"/secret.py"))
	if got != "the tool ran False" {
		t.Errorf("got %q", got)
	}
}

func TestFailedBuildKeepsTheOldEnvironment(t *testing.T) {
	o := options(t)
	_, err := Create(t.Context(), o)
	testkit.Check(t, err)
	before := tree(o.Dir)
	o.Index = envtest.Index(t, nil)
	wheels := t.TempDir()
	local := envtest.WriteWheel(t, wheels, "big", "1.0", "", "big.py="+strings.Repeat("#", 3<<20))

	for want, change := range map[string]func(*Options){
		"No matching distribution found for nothing": func(o *Options) { o.Pip = []string{"nothing"} },
		"status 401":      func(o *Options) { o.Pip, o.Index = []string{"a"}, strings.Replace(o.Index, "sesame", "wrong", 1) },
		"too large":       func(o *Options) { o.Pip, o.MaxBytes = []string{local}, 1<<20 },
		"not a package":   func(o *Options) { o.Pip = []string{"--target=/"} },
		"cannot fetch":    func(o *Options) { o.Pip = []string{"a @ http://127.0.0.1/a.whl"} },
		"no such file":    func(o *Options) { o.Pip = []string{wheels + "/absent-1-py3-none-any.whl"} },
		"holds no wheels": func(o *Options) { o.Wheels = t.TempDir() },
		"not a program":   func(o *Options) { o.Python = wheels },
		"cannot name an":  func(o *Options) { o.Name = "../e" },
		"choose another":  func(o *Options) { o.Name = "default" },
	} {
		changed := o
		change(&changed)
		if _, err := Create(t.Context(), changed); err == nil || !strings.Contains(err.Error(), want) || tree(o.Dir) != before {
			t.Errorf("want %q, got %v, and left: %.500s", want, err, tree(o.Dir))
		}
	}

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	o.Pip, o.Progress = []string{local}, func(line string) {
		if strings.HasPrefix(line, "Saving") {
			interrupt()
		}
	}
	if _, err := Create(ctx, o); !errors.Is(err, context.Canceled) || tree(o.Dir) != before {
		t.Errorf("an interrupted build gave %v, and left: %.500s", err, tree(o.Dir))
	}
}

func TestFreeThreadedPython(t *testing.T) {
	python := os.Getenv("SEALBOX_TEST_FREE_THREADED_PYTHON")
	if python == "" {
		testkit.Missing(t, "SEALBOX_TEST_FREE_THREADED_PYTHON does not name a free-threaded Python")
	}
	o, base := options(t), t.TempDir()+"/venv"
	testkit.Check(t, exec.Command(python, "-m", "venv", "--without-pip", base).Run())
	testkit.Check(t, os.WriteFile(testkit.Must(filepath.Glob(base + "/lib/python*t/site-packages"))[0]+"/inherited.py", nil, 0o644))
	o.Python, o.Wheels = base, t.TempDir()
	envtest.WriteWheel(t, o.Wheels, "added", "1.0", "", "added.py=")
	env, err := Create(t.Context(), o)
	testkit.Check(t, err)
	if got := run(t, o, env, "import added, inherited, sys; print(sys._is_gil_enabled())"); got != "False" || len(env.Packages) != 1 {
		t.Errorf("got %q, with %v", got, env.Packages)
	}
}
