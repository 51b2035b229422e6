//go:build vm && linux

package vm_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

const ownCgroupIsRoot = `
for line in open("/proc/self/cgroup"):
    assert line.endswith(":/\n"), line`

// sharedHog holds pages that no process has mapped.
const sharedHog = `
import os, time
held = [os.memfd_create("held"), os.open("/tmp/held", os.O_CREAT | os.O_WRONLY)]
for fd in held * 200:
    os.write(fd, b"x" * 2**20)
time.sleep(5)`

// wantRun runs code with a command that ends in "sealbox".
func (m *machine) wantRun(t *testing.T, status client.Status, user, sealbox, code string) {
	t.Helper()
	got := m.run(t, user, sealbox+" run --json --timeout 5m --memory 64MiB -c "+quote(code))
	var result client.Result
	if err := json.Unmarshal([]byte(got.stdout), &result); err != nil || result.Status != status {
		t.Errorf("want %s, got %q and exit code %d: %s%s", status, result.Status, got.code, result.Stderr, got.stderr)
	}
}

// cgroupGap returns why a command that ends in "sealbox" has no cgroup, with the cure, or "" if it has one.
func (m *machine) cgroupGap(t *testing.T, user, sealbox, backend string) string {
	t.Helper()
	var report struct {
		Backends []struct {
			Protections []string
			Gaps        []struct{ Missing, Cause, Cure string }
		}
	}
	testkit.Check(t, json.Unmarshal([]byte(m.must(t, user, sealbox+" doctor --json --backend "+backend)), &report))
	if found := report.Backends[0]; !slices.Contains(found.Protections, cgroupProtection[backend]) {
		return fmt.Sprint(found.Gaps)
	}
	return ""
}

func TestALoginGetsRealLimits(t *testing.T) {
	m := theMachine(t)
	for _, c := range []struct{ name, user, sealbox, backend string }{
		{"an ordinary user", alice, "sealbox", "namespaces"},
		{"on gVisor", alice, "SEALBOX_BACKEND=gvisor sealbox", "gvisor"},
		{"sudo", alice, "sudo sealbox", "namespaces"},
		{"as an MCP client starts it", alice, "env -i HOME=$HOME PATH=$PATH sealbox", "namespaces"},
		// Like go run, timeout stays in the cgroup as the parent of a program in a temporary folder.
		{"as go run starts it", alice, "install -D /usr/bin/sealbox /tmp/go-build1/exe/sealbox && systemd-run -q --user --scope timeout 1h /tmp/go-build1/exe/sealbox", "namespaces"},
		{"alone in a user's scope", alice, "systemd-run -q --user --scope sealbox", "namespaces"},
		{"alone in root's scope", root, "systemd-run -q --scope sealbox", "namespaces"},
		{"in a delegated scope", alice, "systemd-run -q --user --scope -p Delegate=yes -p MemoryMax=2G sealbox", "namespaces"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if gap := m.cgroupGap(t, c.user, c.sealbox, c.backend); gap != "" {
				t.Error(gap)
			}
			m.wantRun(t, client.StatusOutOfMemory, c.user, c.sealbox, sharedHog)
			m.wantRun(t, client.StatusOK, c.user, c.sealbox, ownCgroupIsRoot)
		})
	}
	m.eventually(t, func() error {
		if left := m.must(t, root, "find /sys/fs/cgroup -name 'sealbox-*'; grep -as ^sealbox /proc/[0-9]*/cmdline; true"); left != "" {
			return fmt.Errorf("these are left: %s", left)
		}
		return nil
	})
}

func TestSealboxDoesNotLeaveAServiceOrALimitBehind(t *testing.T) {
	m := theMachine(t)
	for name, sealbox := range map[string]string{
		"a user's service":       "systemd-run -q --user --pipe --wait sealbox",
		"a scope with MemoryMax": "systemd-run -q --user --scope -p MemoryMax=1G sealbox",
	} {
		t.Run(name, func(t *testing.T) {
			if gap := m.cgroupGap(t, alice, sealbox, "namespaces"); !strings.Contains(gap, "Delegate=yes") {
				t.Errorf("want no cgroup, and the cure; got %q", gap)
			}
			m.wantRun(t, client.StatusOutOfMemory, alice, sealbox, sharedHog)
		})
	}
}

// A user's scopes end ten seconds after the user's last session does.
func TestAServerInTheBackgroundLastsAsLongAsItsSession(t *testing.T) {
	m := theMachine(t)
	session := m.must(t, alice, "nohup sealbox serve --listen 0.0.0.0:8080 >/dev/null 2>&1 & echo $XDG_SESSION_ID")
	m.awaitReady(t)
	m.logOut(t, alice)
	time.Sleep(20 * time.Second)
	m.awaitReady(t)

	// The user's other session keeps the scope from ending by itself.
	m.must(t, alice, "sudo systemctl stop session-"+session+".scope")
	m.eventually(t, func() error {
		if left := m.must(t, root, "find /sys/fs/cgroup -name 'sealbox-*'"); left != "" {
			return fmt.Errorf("these are left: %s", left)
		}
		return nil
	})
}

func TestDoctorDeep(t *testing.T) {
	m := theMachine(t)
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		m.must(t, alice, "sealbox doctor --deep --backend "+backend)
	})
}
