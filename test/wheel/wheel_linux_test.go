// Package wheel installs the Python package as users do, away from the checkout, and runs sealbox.local() there.
package wheel

import (
	"archive/zip"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const nobody = 65534

var machines = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

func wheelName(version, arch string) string {
	return fmt.Sprintf("sealbox-%s-py3-none-manylinux2014_%s.manylinux_2_17_%[2]s.musllinux_1_1_%[2]s.whl", version, machines[arch])
}

// A venv is an activated virtual environment in a folder that only its user can enter.
type venv struct {
	t    *testing.T
	dir  string
	env  []string
	user *syscall.Credential
	pip  []string
}

// newVenv takes dependencies from the package index if online is set, and else from the system's Python.
func newVenv(t *testing.T, rootless, online bool) *venv {
	python := testkit.Python(t)
	if exec.Command(python, "-c", "import importlib.metadata as m; [*map(m.version, 'pip setuptools wheel httpx cryptography'.split())]").Run() != nil {
		testkit.Missing(t, "%s needs pip, setuptools, wheel, httpx and cryptography", python)
	}
	v := &venv{t: t, dir: testkit.Must(os.MkdirTemp(testkit.Dir(), "user"))}
	v.env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "SEALBOX_") })
	v.env = append(v.env, "PATH="+v.dir+"/venv/bin:"+os.Getenv("PATH"), "PIP_NO_CACHE_DIR=1", "PIP_DISABLE_PIP_VERSION_CHECK=1")
	if rootless && os.Geteuid() == 0 {
		testkit.Check(t, os.Chown(v.dir, nobody, nobody))
		v.user, v.env = &syscall.Credential{Uid: nobody, Gid: nobody}, append(v.env, "HOME=/nonexistent")
	}
	v.pip = []string{"-m", "pip", "install"}
	if online {
		v.run(python, "-m", "venv", "venv")
	} else {
		v.run(python, "-m", "venv", "--system-site-packages", "--without-pip", "venv")
		v.pip = append(v.pip, "--no-index", "--no-build-isolation")
	}
	return v
}

func (v *venv) try(program string, args ...string) (string, error) {
	cmd := exec.CommandContext(v.t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = v.dir, v.env, &syscall.SysProcAttr{Credential: v.user}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (v *venv) run(program string, args ...string) string {
	v.t.Helper()
	out, err := v.try(program, args...)
	if err != nil {
		v.t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return out
}

const python = "venv/bin/python"

func (v *venv) install(args ...string) {
	v.t.Helper()
	v.run(python, slices.Concat(v.pip, args)...)
}

// works runs the manual's example, and these tests of test_local.py, or all of them.
func (v *venv) works(tests ...string) {
	v.t.Helper()
	if found := v.run("sh", "-c", "command -v sealbox"); found != v.dir+"/venv/bin/sealbox\n" {
		v.t.Errorf("the sealbox on PATH is %s", found)
	}
	_, rest, _ := strings.Cut(string(testkit.Must(os.ReadFile(testkit.Root()+"/docs/sdks.md"))), "## Python with no server\n")
	_, rest, _ = strings.Cut(rest, "```python\n")
	example, _, _ := strings.Cut(rest, "```")
	if got := v.run(python, "-c", example); got != "2\n\n" {
		v.t.Errorf("the manual's example printed %q", got)
	}
	testkit.Check(v.t, os.WriteFile(v.dir+"/test_local.py", testkit.Must(os.ReadFile("test_local.py")), 0o644))
	v.t.Log(v.run(python, append([]string{"test_local.py"}, tests...)...))
}

// copyCheckout copies what a build reads, committed or not, to the folder "checkout".
func (v *venv) copyCheckout() {
	v.run("sh", "-ec", `mkdir checkout
		tar -C "$0" -c --exclude=sdk/python/build --exclude='*.egg-info' --exclude=__pycache__ \
			pyproject.toml go.mod go.sum LICENSE README.md cmd client receipt internal sdk/python deploy docs examples | tar -C checkout -x`, testkit.Root())
}

func TestAWheelWorksForAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	v := newVenv(t, true, testkit.Thorough())
	build := exec.Command(testkit.Root()+"/deploy/wheel", "1.2.3-rc.1", v.dir, runtime.GOARCH, testkit.Binary(t))
	build.Env = append(os.Environ(), "PATH="+filepath.Dir(testkit.Python(t))+":"+os.Getenv("PATH"))
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	v.install(wheelName("1.2.3rc1", runtime.GOARCH))
	v.works()
}

// The tests' own user has Go's caches. If that is root, its boxes have cgroups too.
func TestAGitURLBuildsTheBinary(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "git")
	v := newVenv(t, false, testkit.Thorough())
	v.copyCheckout()
	v.run("sh", "-ec", "cd checkout; git init -q; git add .; git -c user.name=a -c user.email=a@example.com -c commit.gpgsign=false commit -qm all")
	v.install("git+file://" + v.dir + "/checkout")
	testkit.Check(t, os.RemoveAll(v.dir+"/checkout"))
	if testkit.Thorough() {
		v.works()
	} else {
		v.works("-k", "killed", "-k", "guests")
	}
}

func TestWithoutGoItIsTheClientAlone(t *testing.T) {
	t.Parallel()
	v := newVenv(t, false, false)
	v.copyCheckout()
	v.env = append(v.env, "PATH="+v.dir+"/venv/bin")
	v.install("./checkout/sdk/python")
	if out, _ := v.try(python, "-c", "import sealbox; sealbox.local()"); !strings.Contains(out, "StartError: this copy of the sealbox package has no binary") {
		t.Error(out)
	}
	testkit.Check(t, os.Symlink(testkit.Binary(t), v.dir+"/venv/bin/sealbox"))
	if got := v.run(python, "-c", "import sealbox; print(sealbox.local().run('6 * 7').text)"); got != "42\n" {
		t.Errorf("with the binary on PATH it printed %q", got)
	}
}

func TestAReleaseHasTheSameWheelsEachTime(t *testing.T) {
	if !testkit.Thorough() {
		t.Skip("it compiles for two processors: set SEALBOX_TEST_THOROUGH")
	}
	testkit.Need(t, "dpkg-deb")
	var v *venv
	var sums []string
	for _, umask := range []string{"022", "077"} {
		v = newVenv(t, false, false)
		v.copyCheckout()
		sums = append(sums, v.run("sh", "-ec", "umask "+umask+"; checkout/deploy/release 1.2.3 linux/amd64 linux/arm64 >log; grep whl checkout/dist/1.2.3/SHA256SUMS"))
	}
	if sums[0] != sums[1] || strings.Count(sums[0], "\n") != 3 || !strings.Contains(sums[0], "sealbox-1.2.3-py3-none-any.whl") {
		t.Errorf("two builds gave\n%s\n%s", sums[0], sums[1])
	}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		wheel := testkit.Must(zip.OpenReader(v.dir + "/checkout/dist/1.2.3/" + wheelName("1.2.3", arch)))
		binary := testkit.Must(elf.NewFile(strings.NewReader(string(testkit.Must(fs.ReadFile(wheel, "sealbox-1.2.3.data/scripts/sealbox"))))))
		testkit.Check(t, wheel.Close())
		if binary.Machine != machine || binary.Section(".interp") != nil {
			t.Errorf("the wheel for %s has a binary for %v, or one that is not static", arch, binary.Machine)
		}
	}
	v.install("--find-links", "checkout/dist/1.2.3", "sealbox")
	if got := v.run("venv/bin/sealbox", "--version"); got != "sealbox 1.2.3\n" {
		t.Errorf("the version is %q", got)
	}
	v.works("-k", "guests")
}
