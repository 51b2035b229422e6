package service

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// What is done for speed must not show in a result.

func TestGuestSleepsAsPreciselyAsAnyProcess(t *testing.T) {
	t.Parallel()
	usual := testkit.Must(exec.Command("cat", "/proc/self/timerslack_ns").Output()) // only root may read it from another thread
	c := tenant(t, shared(t))
	for _, sandbox := range []string{"", c.sandbox(t, memory)} {
		c.run(t, sandbox, "print(open('/proc/self/timerslack_ns').read(), end='')", string(usual))
	}
}

func TestLargeAndSmallFilesComeBackWholeInOneReply(t *testing.T) {
	t.Parallel()
	// Each remainder of three ends base64 differently.
	sizes := []int{0, 1<<16 - 1, 1 << 16, 5, 1<<16 + 1, 3 << 20, 7}
	var code strings.Builder
	for i, size := range sizes {
		fmt.Fprintf(&code, "open('%d', 'wb').write((bytes(range(%[1]d, 251)) * 20_000)[:%d])\n", i, size)
	}
	run := tenant(t, shared(t)).run(t, "", code.String()+"print('<&>')", "<&>\n")
	if len(run.Files) != len(sizes) {
		t.Fatalf("got %d files, want %d", len(run.Files), len(sizes))
	}
	for i, file := range run.Files {
		want := make([]byte, sizes[i])
		for at := range want {
			want[at] = byte(i + at%(251-i))
		}
		if !bytes.Equal(file.Content, want) || file.Omitted {
			t.Errorf("file %s has %d bytes that are not the %d written", file.Path, len(file.Content), len(want))
		}
	}
}

func TestUntouchedFileIsNotReadAgain(t *testing.T) {
	t.Parallel()
	c := tenant(t, shared(t))
	sandbox := c.sandbox(t, memory)
	// A file that has just been written is looked at until its times can be trusted.
	c.run(t, sandbox, `
import ctypes, os, select, time
file = os.open('data', os.O_RDWR | os.O_CREAT)
os.write(file, bytes(1 << 20))
time.sleep(0.1)
`, "")
	c.run(t, sandbox, `
libc, IN_OPEN = ctypes.CDLL(None), 0x20
opens = libc.inotify_init()
assert libc.inotify_add_watch(opens, b'data', IN_OPEN) > 0
`, "")
	const wasOpened = "print(bool(select.select([opens], [], [], 0)[0]))"
	for range 3 {
		c.run(t, sandbox, wasOpened, "False\n")
	}
	if run := c.run(t, sandbox, "os.pwrite(file, b'1', 0)", ""); len(run.Files) != 1 {
		t.Errorf("a changed file came back as %d files", len(run.Files))
	}
	c.run(t, sandbox, wasOpened, "True\n")
}

func TestGuestHasNoDescriptorThatItsZygoteOpened(t *testing.T) {
	t.Parallel()
	venv := filepath.Join(testkit.Must(os.MkdirTemp(testkit.Dir(), "")), "venv")
	if out, err := exec.Command(testkit.Python(t), "-m", "venv", "--without-pip", venv).CombinedOutput(); err != nil {
		testkit.Missing(t, "Python cannot make a venv: %v\n%s", err, out)
	}
	packages := testkit.Must(filepath.Glob(venv + "/lib/*/site-packages"))[0]
	const opens = "import os, sys; sys.held = os.dup2(0, 300)\n"
	if err := os.WriteFile(packages+"/opens.pth", []byte(opens), 0o644); err != nil {
		t.Fatal(err)
	}
	c := callerOf(testkit.StartServer(t, testkit.ServerOptions{Python: venv + "/bin/python"}))
	c.run(t, "", "import os, sys; print(sys.held, os.path.exists('/proc/self/fd/300'))", "300 False\n")
}
