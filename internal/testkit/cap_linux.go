package testkit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Capped returns a command that execs its arguments under a limit on memory, in a
// cgroup beneath this process's own or a scope of systemd's. Call remove once they have ended.
func Capped(bytes int64) (wrap []string, remove func(), err error) {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	_, rest, v1 := strings.Cut(string(memberships), ":memory:")
	if !v1 {
		wrap = []string{"systemd-run", "--quiet", "--scope", "-p", "Delegate=yes", "-p", "MemorySwapMax=0", "-p", fmt.Sprint("MemoryMax=", bytes)}
		if os.Geteuid() != 0 {
			wrap = append(wrap, "--user")
		}
		return wrap, func() {}, exec.Command(wrap[0], append(wrap[1:], "true")...).Run()
	}
	own, _, _ := strings.Cut(rest, "\n")
	group, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", own), "sealbox-test-")
	if err != nil {
		return nil, nil, err
	}
	remove = func() {
		// The server's janitor takes a moment to leave.
		for tries := 0; os.Remove(group) != nil && tries < 100; tries++ {
			time.Sleep(50 * time.Millisecond)
		}
	}
	return []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, group}, remove, errors.Join(
		os.Chmod(group, 0o755),
		os.Chmod(filepath.Join(group, "cgroup.procs"), 0o666), // for a rootless server
		os.WriteFile(filepath.Join(group, "memory.limit_in_bytes"), fmt.Append(nil, bytes), 0),
		os.WriteFile(filepath.Join(group, "memory.swappiness"), []byte("0"), 0),
	)
}

// OnSmallDisk returns the options of a server whose home is a tmpfs in a mount namespace of its own, and the way there from outside.
func OnSmallDisk(t *testing.T, mebibytes int) (options ServerOptions, home string) {
	if os.Geteuid() != 0 {
		t.Skip("mounting a small disk needs root")
	}
	home = Must(os.MkdirTemp(Dir(), "disk"))
	holder := exec.Command(Need(t, "unshare"), "--mount", "sh", "-c", `mount -t tmpfs -o size="$1"m,mode=700 small "$0" && echo && exec cat`, home, strconv.Itoa(mebibytes))
	stdin, stdout := Must(holder.StdinPipe()), Must(holder.StdoutPipe())
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stdin.Close(); _ = holder.Wait() })
	if _, err := stdout.Read(make([]byte, 1)); err != nil {
		Missing(t, "a tmpfs cannot be mounted here")
	}
	pid := strconv.Itoa(holder.Process.Pid)
	enter := []string{Need(t, "nsenter"), "--mount", "--target", pid}
	return ServerOptions{Home: home, Wrap: enter, WrapAll: true}, filepath.Join("/proc", pid, "root", home)
}
