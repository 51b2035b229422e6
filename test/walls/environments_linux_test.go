package walls

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestAVenvBehindAShimInAClosedHome(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		home := s.folder(t)
		venv := filepath.Join(home, "my café", "venv")
		mustRun(t, exec.Command(testkit.Python(t), "-m", "venv", "--without-pip", venv))
		sites, _ := filepath.Glob(venv + "/lib/python3*/site-packages")
		write(t, sites[0]+"/mine.py", "name = 'mine'")
		write(t, home+"/shims/python3", "#!/bin/sh\nexec '"+venv+`/bin/python' "$@"`)
		write(t, home+"/my café/secret", "")
		mustRun(t, exec.Command("chmod", "-R", "a+rX", venv))
		s.own(t, home)

		cmd := s.command(t, "run", "-c", `
import mine, os, subprocess, sys
print(mine.name, sys.prefix, os.listdir(os.path.dirname(sys.prefix)), os.access(mine.__file__, os.W_OK), flush=True)
subprocess.run(["python", "-c", "import mine; print(mine.name)"])`)
		cmd.Env = append(cmd.Env, "HOME="+home, "SEALBOX_PYTHON=", "PATH="+home+"/shims:"+os.Getenv("PATH"))
		if got, want := mustRun(t, cmd), "mine "+venv+" ['venv'] False\nmine\n"; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestAVenvThatOnlyItsOwnerMayRead(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		venv := filepath.Join(s.folder(t), "venv")
		mustRun(t, exec.Command(testkit.Python(t), "-m", "venv", "--without-pip", venv))
		mustRun(t, exec.Command("chmod", "-R", "go-rwx", venv))
		s.own(t, venv)
		cmd := s.command(t, "run", "--python", venv, "-c", "import sys; print(sys.prefix)")
		if s.backend == "gvisor" && !s.root {
			wantRefusal(t, cmd, venv, "chmod -R o+rX")
		} else if got := mustRun(t, cmd); got != venv+"\n" {
			t.Fatal(got)
		}
	})
}

func TestACondaPrefix(t *testing.T) {
	prefix := filepath.Dir(filepath.Dir(testkit.DataPython(t)))
	if _, err := os.Stat(prefix + "/conda-meta"); err != nil {
		testkit.Missing(t, "%s is no conda prefix", prefix)
	}
	s := setup{"namespaces", os.Geteuid() == 0}
	got := mustRun(t, s.command(t, "run", "--python", prefix, "-c", "import os, sqlite3, ssl; print(os.environ['CONDA_PREFIX'])"))
	if got != prefix+"\n" {
		t.Fatal(got)
	}
}

func TestAPythonThatWillNotDo(t *testing.T) {
	s := setup{backend: "namespaces"}
	folder := s.folder(t)
	write(t, folder+"/old", "#!/bin/sh\nprintf '\\0%s\\0%s\\0' 3.9.18 /usr/bin/python3.9")
	write(t, folder+"/broken", "#!/bin/sh\necho 'pyenv: version 3.12 is not installed' >&2; echo more >&2; exit 127")
	write(t, folder+"/other", "#!/bin/sh\necho hello")
	for python, cause := range map[string]string{
		"":                 "no python3 on PATH",
		folder + "/absent": "no Python at",
		folder + "/old":    "3.9.18, which is too old",
		folder + "/broken": "version 3.12 is not installed",
		folder + "/other":  "is not Python",
	} {
		cmd := s.command(t, "run", "-c", "print(1)")
		cmd.Env = append(cmd.Env, "PATH=/nonexistent", "SEALBOX_PYTHON="+python)
		wantRefusal(t, cmd, cause, "install Python 3.10 or later")
	}
}

// The test has a /usr/local of its own, in a mount namespace.
func TestOfUsrAGuestSeesProgramsAndItsEnvironment(t *testing.T) {
	for _, backend := range testkit.Backends {
		for _, venv := range []string{"/usr/local/app/venv", "/usr/local/src/venv", "/usr/local"} {
			t.Run(backend+venv, func(t *testing.T) {
				s := setup{backend, true}
				s.need(t)
				if strings.HasPrefix(testkit.Python(t), "/usr/local/") {
					t.Skip("the test would cover its own Python")
				}
				cmd := s.command(t, "run", "--python", venv, "-c", `
import glob, mine, os, sys
print(sys.prefix, glob.glob("/usr/local/**/secret", recursive=True), os.path.exists("/usr/src"), flush=True)
os.system("/usr/local/bin/tool")`)
				cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-ec", `
					mount -t tmpfs -o mode=755 test /usr/local
					cd /usr/local
					mkdir app bin etc share src var
					touch secret app/secret etc/secret src/secret var/secret
					echo 'cat /usr/local/share/words' >bin/tool && chmod 755 bin/tool
					echo 'the tool works' >share/words
					"$SEALBOX_PYTHON" -m venv --without-pip "$0"
					cd "$0"/lib/python3*/site-packages && touch mine.py
					exec "$@"`, venv}, cmd.Args...)
				cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
				if got, want := mustRun(t, cmd), venv+" [] False\nthe tool works\n"; got != want {
					t.Errorf("got %q, want %q", got, want)
				}
			})
		}
	}
}
