package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// A window is a person's terminal, with `sealbox shell` in it.
type window struct {
	t           *testing.T
	cmd         *exec.Cmd
	master, tty *os.File
	cooked      unix.Termios
	unread      string
}

func (u *user) openShell(args ...string) *window {
	w := &window{t: u.t, cmd: u.command("sealbox", append([]string{"shell"}, args...)...)}
	fd := testkit.Must(unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))
	testkit.Check(u.t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	w.tty = testkit.Must(os.OpenFile(fmt.Sprint("/dev/pts/", testkit.Must(unix.IoctlGetUint32(fd, unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	w.master, w.cooked = os.NewFile(uintptr(fd), "terminal"), w.modes()
	u.t.Cleanup(func() { _, _ = w.master.Close(), w.tty.Close() })
	w.resize(90, 20)
	w.cmd.Stdin, w.cmd.Stdout, w.cmd.Stderr, w.cmd.SysProcAttr = w.tty, w.tty, w.tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	testkit.Check(u.t, w.cmd.Start())
	testkit.Eventually(u.t, func() error {
		if w.modes() == w.cooked {
			return fmt.Errorf("the terminal of %q is not raw", args)
		}
		return nil
	})
	return w
}

func (w *window) modes() unix.Termios {
	return *testkit.Must(unix.IoctlGetTermios(int(w.tty.Fd()), unix.TCGETS))
}

func (w *window) resize(cols, rows uint16) {
	testkit.Check(w.t, unix.IoctlSetWinsize(int(w.tty.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Col: cols, Row: rows}))
}

// enter types keys, reads up to a pattern, and returns its groups.
func (w *window) enter(keys, pattern string) []string {
	w.t.Helper()
	testkit.Must(w.master.WriteString(keys))
	testkit.Check(w.t, w.master.SetReadDeadline(time.Now().Add(time.Minute)))
	for buf := make([]byte, 4096); ; {
		if found := regexp.MustCompile(pattern).FindStringSubmatch(w.unread); found != nil {
			_, w.unread, _ = strings.Cut(w.unread, found[0])
			return found[1:]
		}
		n, err := w.master.Read(buf)
		if w.unread += string(buf[:n]); err != nil {
			w.t.Fatalf("%s did not come: %v, after %q", pattern, err, w.unread)
		}
	}
}

func (w *window) wantExit(code int) {
	w.t.Helper()
	_ = w.cmd.Wait()
	if got := w.cmd.ProcessState.ExitCode(); got != code || w.modes() != w.cooked {
		w.t.Fatalf("it exited with %d, not %d, or left the terminal raw", got, code)
	}
}

func TestShellWithNoServer(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	w := u.openShell("--var", "A=b")
	w.enter("echo $A $PWD $(stty size)\r", "b /workspace 20 90")
	// cat prints the last word itself, as bash can lose an interrupt that comes just before its exec.
	w.enter("(echo up-$A; until [ \"$(stty size)\" = '43 132' ]; do sleep 0.02; done; echo wide-$A >f; exec cat f -)\r", "up-b")
	w.resize(132, 43)
	w.enter("", "wide-b")
	w.enter("\x03", `\^C\s*\n`)
	w.enter("~~x 2>&1\r", "~x: command not found")
	w.enter("exit 3\r", "exit")
	w.wantExit(3)

	piped := u.command("sealbox", "shell")
	piped.Stdin = strings.NewReader("echo out; echo err >&2\nexit 4\n")
	if got := u.finish(piped); got != (outcome{"out\n", "err\n", 4}) {
		t.Errorf("%+v", got)
	}
	if got := u.try("sealbox", "shell", "some-id"); got.code != 125 || !strings.Contains(got.stderr, "SEALBOX_URL") {
		t.Errorf("%+v", got)
	}
}

func TestShellOnAServer(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	c, _ := newClient(t)
	w := u.openShell()
	w.enter("x=6; echo set-$x\r", "set-6")
	ids := w.enter("~.", `sealbox shell (\w+) --attach (\w+)`)
	w.wantExit(0)
	w = u.openShell(ids[0], "--attach", ids[1])
	w.enter("", "set-6")
	w.enter("echo $((x * 7)) | tee f; exit 5\r", "42")
	w.wantExit(5)
	if got := u.run("sealbox", "shell", ids[0], "-c", "cat f -"); got != "42\n" {
		t.Errorf("the sandbox has %q", got)
	}

	w = u.openShell(ids[0])
	testkit.Check(t, w.cmd.Process.Signal(syscall.SIGHUP))
	w.wantExit(129)
	if all := testkit.Must(c.Processes(t.Context(), ids[0])); all[len(all)-1].Status != client.StatusKilled {
		t.Errorf("a hang-up left %+v", all)
	}
	testkit.Check(t, c.DeleteSandbox(t.Context(), ids[0]))

	w = u.openShell()
	w.enter("exit\r", "exit")
	w.wantExit(0)
	w = u.openShell()
	testkit.Check(t, w.cmd.Process.Signal(syscall.SIGTERM))
	w.wantExit(143)
	for left, err := range c.Sandboxes(t.Context()) {
		t.Errorf("%s was left: %v", left.ID, err)
	}
}
