package walls

import (
	"bufio"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// children returns the processes whose parent is pid.
func children(pid int) (found []int) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, name := range stats {
		stat, _ := os.ReadFile(name)
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) > 1 && fields[1] == strconv.Itoa(pid) {
			child, _ := strconv.Atoi(filepath.Base(filepath.Dir(name)))
			found = append(found, child)
		}
	}
	return found
}

// cgroupsOf returns the top cgroups that the sealbox with this pid has made.
func cgroupsOf(pid int) (found []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !strings.HasPrefix(entry.Name(), "sealbox-boxes-") {
			return nil
		}
		if strings.HasPrefix(entry.Name(), fmt.Sprintf("sealbox-boxes-%d-", pid)) {
			found = append(found, name)
		}
		return fs.SkipDir
	})
	return found
}

// leftBehind names a process, cgroup or mount that an ended sealbox has left.
func leftBehind(pid int) error {
	for _, child := range children(os.Getpid()) {
		if reaped, _ := unix.Wait4(child, nil, unix.WNOHANG, nil); reaped != child {
			name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child))
			return fmt.Errorf("process %d is left: %q", child, name)
		}
	}
	if groups := cgroupsOf(pid); len(groups) > 0 {
		return fmt.Errorf("cgroups are left: %s", groups)
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if strings.Contains(line, " - tmpfs sealbox ") || strings.Contains(line, testkit.Dir()) {
			return fmt.Errorf("a mount is left: %s", line)
		}
	}
	return err
}

func TestKillingSealboxLeavesNothing(t *testing.T) {
	const code = `
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    print("up", flush=True)
time.sleep(600)`
	eachSetup(t, func(t *testing.T, s setup) {
		cmd := s.command(t, "run", "--timeout", "10m", "-c", code)
		cmd.Stderr = os.Stderr
		stdout, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		pid := cmd.Process.Pid
		processes, groups := children(pid), cgroupsOf(pid)
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if line != "up\n" || len(processes) == 0 || s.root && hasCgroupV1() && len(groups) == 0 {
			t.Errorf("the running box said %q, with processes %d and cgroups %s", line, processes, groups)
		}
		testkit.Eventually(t, func() error { return leftBehind(pid) })
	})
}

// hasCgroupV1 reports whether root gets a cgroup without having one delegated.
func hasCgroupV1() bool {
	return unix.Access("/sys/fs/cgroup/memory", unix.W_OK) == nil
}
