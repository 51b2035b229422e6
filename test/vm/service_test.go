//go:build vm && linux

package vm_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

const asService = "sudo -u $(stat -c %U /var/lib/sealbox) env SEALBOX_HOME=/var/lib/sealbox "

// A service is the .deb's unit, running with a new home until the test ends.
type service struct {
	*machine
	api *client.Client
}

// serve takes lines for the unit's [Service] section, and for /etc/default/sealbox.
func serve(t *testing.T, unit string, settings ...string) *service {
	t.Helper()
	s := &service{machine: theMachine(t)}
	settings = append(settings, "SEALBOX_LISTEN=0.0.0.0:8080", "SEALBOX_TIMEOUT=5m", "SEALBOX_WARM_BOXES=1")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.run(t, root, "journalctl -u sealbox --no-pager | grep -v /readyz | tail -n 20").stdout)
		}
		s.must(t, root, "systemctl disable --now sealbox && rm -r /var/lib/sealbox /etc/systemd/system/sealbox.service.d")
	})
	s.must(t, root, fmt.Sprintf(`set -e
		mkdir /etc/systemd/system/sealbox.service.d
		echo %s >/etc/systemd/system/sealbox.service.d/test.conf
		echo %s >/etc/default/sealbox
		systemctl enable --now sealbox`, quote("[Service]\n"+unit), quote(strings.Join(settings, "\n"))))
	s.awaitReady(t)
	s.api = s.tenant(t, "test")
	return s
}

func (m *machine) url() string { return fmt.Sprintf("http://127.0.0.1:%d", m.httpPort) }

func (m *machine) awaitReady(t *testing.T) {
	t.Helper()
	m.eventually(t, func() error {
		response, err := http.Get(m.url() + "/readyz")
		if err != nil {
			return err
		}
		if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
			return fmt.Errorf("/readyz: %s", response.Status)
		}
		return nil
	})
}

func (s *service) tenant(t *testing.T, name string) *client.Client {
	t.Helper()
	return s.client(s.must(t, root, asService+"sealbox token create --tenant "+name), s.must(t, root, asService+"sealbox key public"))
}

func (m *machine) client(token, key string) *client.Client {
	return testkit.Must(client.New(m.url(), client.Options{Token: token, Keys: testkit.Must(receipt.ParseKeys([]byte(key)))}))
}

// want runs code in a sandbox, or with "" in a one-shot.
func (s *service) want(t *testing.T, status client.Status, sandbox, code string, limits client.Limits) *client.Execution {
	t.Helper()
	run, err := s.api.Do(t.Context(), client.Request{Code: code, Limits: limits}, client.Call{Sandbox: sandbox})
	if testkit.Check(t, err); run.Status != status {
		t.Fatalf("%s\nwant %s, got %s", code, status, run.JSON)
	}
	return run
}

func (s *service) wantNoRestart(t *testing.T) {
	t.Helper()
	if got := s.must(t, root, "systemctl show sealbox -p NRestarts -p ActiveState | sort"); got != "ActiveState=active\nNRestarts=0" {
		t.Error(got)
	}
}

// hog needs more memory than small allows.
const hog = "import time\nheld = b'x' * (400 << 20)\ntime.sleep(60)"

var small = client.Limits{MemoryMiB: 64}

// cgroupProtection is what a receipt lists where a backend has a cgroup.
var cgroupProtection = map[string]string{"namespaces": "memory_cgroup", "gvisor": "box_cgroup"}

func hasCgroup(backend string, run *client.Execution) bool {
	return slices.Contains(run.Verified.Observed.Protections, cgroupProtection[backend])
}

func TestThePackagesUnit(t *testing.T) {
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		s := serve(t, "", "SEALBOX_BACKEND="+backend)
		if run := s.want(t, client.StatusOutOfMemory, "", hog, small); !hasCgroup(backend, run) {
			t.Errorf("no cgroup: %s", run.JSON)
		}
		t.Run("a guest's cgroup says nothing of the host", func(t *testing.T) {
			s.want(t, client.StatusOK, "", ownCgroupIsRoot, small)
		})
		t.Run("a small call follows a large one", func(t *testing.T) {
			for range map[string]int{"namespaces": 1, "gvisor": 10}[backend] { // gVisor frees memory in its own time
				s.want(t, client.StatusOK, "", "held = b'x' * (600 << 20)", client.Limits{WorkspaceMiB: 8, WorkspaceEntries: 100})
				s.want(t, client.StatusOK, "", "print(1)", client.Limits{MemoryMiB: 32, WorkspaceMiB: 8, WorkspaceEntries: 100})
			}
		})
		s.wantNoRestart(t)
	})
}

func TestAUnitWithoutDelegateIsLeftAlone(t *testing.T) {
	s := serve(t, "User=root\nDelegate=no\nOOMPolicy=stop")
	if run := s.want(t, client.StatusOutOfMemory, "", hog, small); hasCgroup("namespaces", run) {
		t.Errorf("it took a cgroup: %s", run.JSON)
	}
	s.want(t, client.StatusOK, "", "print(1)", small)
	s.wantNoRestart(t)
	if got := s.must(t, root, "cat /proc/$(systemctl show sealbox -P MainPID)/cgroup"); got != "0::/system.slice/sealbox.service" {
		t.Errorf("the server has moved to %s", got)
	}
}

func TestOneTenantCannotTakeAnothersVariablesUnderMemoryMax(t *testing.T) {
	s := serve(t, "MemoryMax=1536M")
	quiet := s.tenant(t, "quiet")
	open := func(api *client.Client, megabytes int) (check func() *client.Execution) {
		id := testkit.Must(api.CreateSandbox(t.Context(), client.SandboxRequest{State: client.StateMemory})).ID
		run := func(code string) *client.Execution {
			var run *client.Execution
			var err error
			s.eventually(t, func() error { // an emulator is slow to move variables to the disk
				run, err = api.RunIn(t.Context(), id, client.Request{Code: code})
				if problem, ok := errors.AsType[*client.Problem](err); ok && problem.Code == client.CodeBusy {
					t.Log(problem)
					return problem
				}
				return nil
			})
			if testkit.Check(t, err); run.Status != client.StatusOK || run.StateLost {
				t.Fatalf("%s: %s", code, run.JSON)
			}
			return run
		}
		run(fmt.Sprintf("x = b'x' * %d_000_000", megabytes))
		return func() *client.Execution { return run(fmt.Sprintf("assert len(x) == %d_000_000", megabytes)) }
	}
	checkQuiet, checkFirst := open(quiet, 300), open(s.api, 200)
	for range 9 {
		open(s.api, 200)
	}
	if checkQuiet().Restored {
		t.Error("the quiet tenant was moved to the disk")
	}
	if !checkFirst().Restored {
		t.Error("2 GB of variables fitted in 1.5")
	}
	s.wantNoRestart(t)
	t.Log(s.must(t, root, "systemctl show sealbox -p MemoryPeak; grep oom /sys/fs/cgroup/system.slice/sealbox.service/memory.events"))
}

// The tests of internal/cgroup see only v1 on a machine that has it.
func TestTheCgroupPackageOnV2(t *testing.T) {
	m := theMachine(t)
	onHost(t, "go", "test", "-C", testkit.Root(), "-c", "-o", m.work+"/cgroup.test", "./internal/cgroup")
	m.upload(t, m.work+"/cgroup.test", "/tmp/cgroup.test")
	m.must(t, root, "chmod 755 /tmp/cgroup.test")
	m.must(t, alice, "CI=true systemd-run --user --scope -p Delegate=yes /tmp/cgroup.test")
}
