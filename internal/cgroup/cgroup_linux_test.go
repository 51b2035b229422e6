package cgroup

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestLocate(t *testing.T) {
	v1 := func(controllers string) string {
		return "1 0 0:1 / /sys/fs/cgroup/" + controllers + " rw - cgroup cgroup rw," + controllers + "\n"
	}
	v2 := func(root, at string) string {
		return "1 0 0:1 " + root + " " + at + " rw shared:4 - cgroup2 cgroup2 rw\n"
	}
	for name, c := range map[string]struct {
		memberships, mounts string
		want                map[string]string
	}{
		"v2":               {"0::/a.slice/b:c.scope\n", v2("/", "/sys/fs/cgroup"), map[string]string{unified: "/sys/fs/cgroup/a.slice/b:c.scope"}},
		"a mounted part":   {"0::/docker/1/x\n", v2("/docker/1", `/my\040groups`), map[string]string{unified: "/my groups/x"}},
		"another's part":   {"0::/docker/2\n", v2("/docker/1", "/sys/fs/cgroup"), nil},
		"beyond namespace": {"0::/../x\n", v2("/", "/sys/fs/cgroup"), nil},
		"nothing mounted":  {"0::/\n", "", nil},
		"v1 without pids":  {"2:memory:/a\n1:cpuacct:/\n", v1("memory") + v1("cpuacct"), nil},
		"hybrid": {
			"3:memory:/a\n2:pids:/b\n1:cpu,cpuacct:/\n0::/c\n",
			v1("memory") + v1("pids") + v1("cpu,cpuacct") + v2("/", "/sys/fs/cgroup/unified"),
			map[string]string{memory: "/sys/fs/cgroup/memory/a", pids: "/sys/fs/cgroup/pids/b", cpuacct: "/sys/fs/cgroup/cpu,cpuacct"},
		},
	} {
		if got, err := locate(c.memberships, c.mounts); !maps.Equal(got, c.want) || (err != nil) != (c.want == nil) {
			t.Errorf("%s: %v (%v), want %v", name, got, err, c.want)
		}
	}
}

func delegated(t *testing.T) *Group {
	t.Helper()
	group, err := New()
	if err != nil {
		t.Fatal(err)
	}
	if group == nil {
		cause, _ := WhyNone()
		testkit.Missing(t, "%s", cause)
	}
	t.Cleanup(func() { _ = group.Remove() })
	return group
}

// shell runs a script once its shell is in the group.
func shell(t *testing.T, group *Group, script string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sh", "-c", "read go; "+script)
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	if err := group.Add(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		t.Fatal(err)
	}
	_ = stdin.Close()
	return cmd
}

func TestAGroupBoundsAndCounts(t *testing.T) {
	group := delegated(t)
	// On v1 the order of the writes depends on whether the limit rises.
	if err := errors.Join(group.SetLimits(8<<20, 9), group.SetLimits(64<<20, 9), group.SetLimits(16<<20, 3)); err != nil {
		t.Fatal(err)
	}
	_ = shell(t, group, "exec dd if=/dev/zero of=/dev/null bs=64M count=1").Wait()
	_ = shell(t, group, "sleep 600 & sleep 600 & sleep 600 &").Wait()
	kills, err1 := group.OOMKills()
	refused, err2 := group.ForksRefused()
	cpu, err3 := group.CPU()
	_, err4 := group.Shared()
	if err := errors.Join(err1, err2, err3, err4); err != nil || kills == 0 || refused == 0 || cpu <= 0 {
		t.Errorf("%d kills, %d refused forks, %v: %v", kills, refused, cpu, err)
	}

	if err := group.Remove(); err != nil {
		t.Fatal(err)
	}
	for _, folder := range group.Folders() {
		if _, err := os.Stat(filepath.Dir(folder)); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s is left, for all that its last group has gone: %v", filepath.Dir(folder), err)
		}
	}
}

func TestASweepTakesOnlyTreesThatNoServerHolds(t *testing.T) {
	// Inside a group of the test's own, no other server's sweep looks.
	parents := delegated(t).Folders()
	for _, parent := range parents {
		held, err := makeLocked(filepath.Join(parent, treePrefix+"live"))
		if err == nil {
			err = errors.Join(os.MkdirAll(filepath.Join(parent, treePrefix+"dead", "box-1"), 0o755), os.Mkdir(filepath.Join(parent, "other"), 0o755))
		}
		if err != nil {
			t.Fatal(err)
		}
		defer os.NewFile(uintptr(held), "lock").Close()
	}
	sweep(parents)
	for _, parent := range parents {
		left, _ := filepath.Glob(parent + "/*/cgroup.procs")
		if all := strings.Join(left, " "); len(left) != 2 || strings.Contains(all, "dead") {
			t.Error(all)
		}
	}
}

func TestALimitBelowWhatIsInUseIsRefused(t *testing.T) {
	group := delegated(t)
	testkit.Check(t, group.SetLimits(128<<20, 9))
	// dd holds its block for as long as sleep does not read it.
	holder := shell(t, group, "dd if=/dev/zero bs=64M count=1 | sleep 600")
	go func() { _ = holder.Wait() }()
	testkit.Eventually(t, func() error {
		if used, _ := group.Used(); used < 64<<20 {
			return errors.New("dd has not read its block")
		}
		return nil
	})
	if err := group.SetLimits(16<<20, 9); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v", err)
	}
	if kills := testkit.Must(group.OOMKills()); kills > 0 {
		t.Errorf("%d processes were killed", kills)
	}
	testkit.Check(t, group.SetLimits(96<<20, 9))
}

func TestALowerLimitDropsCachedFiles(t *testing.T) {
	group := delegated(t)
	file := testkit.Must(os.CreateTemp("/var/tmp", "sealbox-test-")) // /tmp may be held in memory
	defer os.Remove(file.Name())
	testkit.Check(t, errors.Join(file.Close(), group.SetLimits(128<<20, 9)))
	testkit.Check(t, shell(t, group, "dd if=/dev/zero bs=1M count=64 conv=fsync of="+file.Name()).Wait())
	testkit.Check(t, group.SetLimits(16<<20, 9))
}

func TestUnitOf(t *testing.T) {
	const user = "/user.slice/user-1000.slice"
	for group, want := range map[string]unit{
		"/system.slice/sealbox.service":                       {"sealbox.service", "/system.slice/sealbox.service", "/system.slice", ""},
		"/system.slice/_cpu.service/within":                   {"cpu.service", "/system.slice/_cpu.service", "/system.slice", ""},
		"/init.scope":                                         {"init.scope", "/init.scope", "", ""},
		user + "/session-3.scope":                             {"session-3.scope", user + "/session-3.scope", user, ""},
		user + "/user@1000.service/app.slice/a.scope/b.scope": {"a.scope", user + "/user@1000.service/app.slice/a.scope", user, "user@1000.service"},
	} {
		want.folder, want.slice = systemdRoot+want.folder, systemdRoot+want.slice
		if got := unitOf(systemdRoot + group); got != want {
			t.Errorf("%s: got %+v, want %+v", group, got, want)
		}
	}
	if got := unitOf(systemdRoot); got.name != "" {
		t.Errorf("the root is in %+v", got)
	}
}
