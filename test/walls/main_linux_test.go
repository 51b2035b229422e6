package walls

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

const nobody = 65534

func TestMain(m *testing.M) { testkit.Main(m) }

// adoptOrphans makes whatever sealbox orphans a child of this process, where
// leftBehind finds it. So no test here may run beside another.
func adoptOrphans(t *testing.T) {
	t.Helper()
	testkit.Binary(t) // first, as the go command has orphans of its own
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
}

// A setup is one way of running sealbox.
type setup struct {
	backend string
	root    bool
}

func eachSetup(t *testing.T, test func(*testing.T, setup)) {
	adoptOrphans(t)
	for _, backend := range testkit.Backends {
		for _, user := range []string{"root", "user"} {
			t.Run(backend+"-"+user, func(t *testing.T) {
				s := setup{backend, user == "root"}
				s.need(t)
				test(t, s)
			})
		}
	}
}

func (s setup) need(t *testing.T) {
	t.Helper()
	if s.root && os.Geteuid() != 0 {
		testkit.Missing(t, "the tests do not run as root")
	}
	testkit.NeedBackend(t, s.backend)
}

// own gives a tree to the setup's user.
func (s setup) own(t *testing.T, folder string) {
	t.Helper()
	if !s.root && os.Geteuid() == 0 {
		mustRun(t, exec.Command("chown", "-hR", "65534:65534", folder))
	}
}

// folder returns a new folder that only the setup's user may enter.
func (s setup) folder(t *testing.T) string {
	t.Helper()
	folder, err := os.MkdirTemp(testkit.Dir(), "")
	if err != nil {
		t.Fatal(err)
	}
	s.own(t, folder)
	return folder
}

var homes = map[bool]string{}

// command returns a sealbox command. Later variables in its Env win.
func (s setup) command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	if homes[s.root] == "" {
		homes[s.root] = s.folder(t)
	}
	cmd := exec.Command(testkit.Binary(t), args...)
	cmd.Dir = testkit.Dir()
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "SEALBOX_HOME=" + homes[s.root], "SEALBOX_BACKEND=" + s.backend, "SEALBOX_PYTHON=" + testkit.Python(t),
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if !s.root && os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

func mustRun(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd.Args, err, stdout, &stderr)
	}
	return string(stdout)
}

func mustDecode[T any](t *testing.T, cmd *exec.Cmd) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(mustRun(t, cmd)), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// wantRefusal wants exit code 125, no output, and one line that has all the phrases.
func wantRefusal(t *testing.T, cmd *exec.Cmd, phrases ...string) {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != 125 || len(stdout) > 0 || strings.Count(stderr.String(), "\n") != 1 {
		t.Fatalf("%v\nstdout: %s\nstderr: %s", err, stdout, &stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(stderr.String(), phrase) {
			t.Errorf("%q lacks %q", &stderr, phrase)
		}
	}
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
}

func wantResult(t *testing.T, got *client.Result, status client.Status, limit string) {
	t.Helper()
	if got.Status != status || got.LimitHit != limit {
		t.Fatalf("status %s and limit %q, want %s and %q\n%+v\nstdout: %.500s\nstderr: %.500s", got.Status, got.LimitHit, status, limit, got.Usage, got.Stdout, got.Stderr)
	}
}
