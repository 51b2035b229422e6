// Package cli_test drives the built command line and the three SDKs, against
// real sandboxes and a real server.
package cli_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sealbox-dev/sealbox/internal/envbuild/envtest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func server(t *testing.T) *testkit.Server {
	return testkit.SharedServer(t, testkit.ServerOptions{Args: slices.Concat(testkit.EchoFlags(), indexFlags()), Env: testkit.NoProxy})
}

// indexFlags let sandboxes install the package "crumb".
var indexFlags = sync.OnceValue(func() []string {
	name, wheel := envtest.Wheel("crumb", "1.0", "", "crumb.py=N = 11")
	address, stop := envtest.StartIndex(map[string][]byte{name: wheel})
	testkit.AtExit(stop)
	return []string{"--allow", "@pypi", "--index-url", address}
})

// A user has a folder and variables of their own, with sealbox on PATH.
type user struct {
	t   *testing.T
	dir string
	env []string
}

func newUser(t *testing.T) *user {
	dir := t.TempDir()
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "SEALBOX_") })
	return &user{t, dir, append(inherited, variables(t, dir)...)}
}

func variables(t *testing.T, dir string) []string {
	bin := filepath.Join(dir, ".bin")
	testkit.Check(t, os.Mkdir(bin, 0o755))
	testkit.Check(t, os.Symlink(testkit.Binary(t), filepath.Join(bin, "sealbox")))
	return []string{
		"PATH=" + bin + ":" + filepath.Dir(testkit.Python(t)) + ":" + os.Getenv("PATH"),
		"SEALBOX_HOME=" + filepath.Join(dir, ".home"),
	}
}

// ofServer gives the user the variables that the SDKs read, and a tenant to themselves.
func (u *user) ofServer() *user {
	s := server(u.t)
	u.env = append(u.env, "SEALBOX_URL="+s.URL, "SEALBOX_PUBLIC_KEY="+string(s.PublicKey), "SEALBOX_TOKEN="+s.NewToken(u.t, "--tenant", tenant(u.t)))
	return u
}

func tenant(t *testing.T) string { return strings.ToLower(strings.ReplaceAll(t.Name(), "/", "-")) }

func (u *user) command(program string, args ...string) *exec.Cmd {
	if program == "sealbox" {
		program = testkit.Binary(u.t)
	}
	cmd := exec.CommandContext(u.t.Context(), program, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	return cmd
}

type outcome struct {
	stdout, stderr string
	code           int
}

func (u *user) try(program string, args ...string) outcome {
	u.t.Helper()
	return u.finish(u.command(program, args...))
}

func (u *user) finish(cmd *exec.Cmd) outcome {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		u.t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// run returns the stdout of a command that must succeed.
func (u *user) run(program string, args ...string) string {
	u.t.Helper()
	got := u.try(program, args...)
	if got.code != 0 {
		u.t.Fatalf("%s %q exited with %d:\n%s%s", program, args, got.code, got.stdout, got.stderr)
	}
	return got.stdout
}

func (u *user) write(name, content string) {
	u.t.Helper()
	testkit.Check(u.t, os.WriteFile(filepath.Join(u.dir, name), []byte(content), 0o644))
}

func (u *user) read(name string) string {
	u.t.Helper()
	return string(testkit.Must(os.ReadFile(filepath.Join(u.dir, name))))
}

// snippet returns the first block of code in a language below a heading of a page.
func snippet(t *testing.T, page, heading, language string) string {
	t.Helper()
	_, rest, _ := strings.Cut("\n"+string(testkit.Must(os.ReadFile(filepath.Join(testkit.Root(), page)))), "\n"+heading+"\n")
	section, _, _ := strings.Cut(rest, "\n## ")
	_, rest, _ = strings.Cut(section, "```"+language+"\n")
	code, _, ok := strings.Cut(rest, "```")
	if !ok {
		t.Fatalf("%s has no %s below %q", page, language, heading)
	}
	return code
}

// The transcripts have one command of their own: `exits CODE PROGRAM ARG...`.
func TestTranscripts(t *testing.T) {
	t.Parallel()
	s := server(t)
	token := s.NewToken(t, "--tenant", tenant(t))
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, variables(t, env.WorkDir)...)
			env.Vars = append(env.Vars, "URL="+s.URL, "TOKEN="+token)
			return os.WriteFile(filepath.Join(env.WorkDir, "server.pem"), s.PublicKey, 0o644)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code, err := 0, ts.Exec(args[1], args[2:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					code, err = exit.ExitCode(), nil
				}
				if ts.Check(err); strconv.Itoa(code) != args[0] {
					ts.Fatalf("the exit code is %d", code)
				}
			},
		},
	})
}
