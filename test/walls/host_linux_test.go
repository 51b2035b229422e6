package walls

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// forbidUserNamespaces makes a command run in a user namespace of its own that may hold no other.
func forbidUserNamespaces(cmd *exec.Cmd) *exec.Cmd {
	uid, gid := os.Geteuid(), os.Getegid()
	if cmd.SysProcAttr.Credential != nil {
		uid, gid = nobody, nobody
	}
	cmd.Path = "/bin/sh"
	cmd.Args = append([]string{"sh", "-c", `echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"`, "sh"}, cmd.Args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: gid, Size: 1}},
		Credential:  &syscall.Credential{NoSetGroups: true},
	}
	return cmd
}

func TestForbiddenUserNamespacesStopTheRun(t *testing.T) {
	for _, backend := range testkit.Backends {
		s := setup{backend: backend}
		t.Run(s.backend, func(t *testing.T) {
			s.need(t)
			cmd := forbidUserNamespaces(s.command(t, "run", "-c", "print('unconfined')"))
			wantRefusal(t, cmd, "user namespaces are forbidden", "user.max_user_namespaces is 0", " doctor --fix`")

			cmd = forbidUserNamespaces(s.command(t, "doctor"))
			if out, _ := cmd.Output(); cmd.ProcessState.ExitCode() != 1 || !bytes.Contains(out, []byte(s.backend+": does not work\n  user namespaces are forbidden")) {
				t.Errorf("%v\n%s", cmd.ProcessState, out)
			}
		})
	}
}

func TestAMissingRunscIsNoReasonToUseAnotherBackend(t *testing.T) {
	cmd := setup{backend: "gvisor"}.command(t, "run", "-c", "print('not on gVisor')")
	cmd.Env = append(cmd.Env, "PATH=/nonexistent")
	wantRefusal(t, cmd, "no runsc on PATH", "install gVisor")
}

// A rootless guest has the server's uid on the host, which may list that user's keys.
func TestARootlessGuestSeesNoneOfItsUsersKeys(t *testing.T) {
	runtime.LockOSThread() // for good: the keyring is this thread's, and ends with it
	if _, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0); err != nil {
		testkit.Missing(t, "there are no keyrings here: %v", err)
	}
	key, err := unix.AddKey("user", "sealbox-test-key", []byte("secret"), unix.KEY_SPEC_SESSION_KEYRING)
	if err == nil && os.Geteuid() == 0 {
		_, err = unix.KeyctlInt(unix.KEYCTL_CHOWN, key, nobody, nobody, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	cmd := setup{backend: "namespaces"}.command(t, "run", "-c", "print(open('/proc/keys').read())")
	if keys := mustRun(t, cmd); strings.Contains(keys, "sealbox-test-key") {
		t.Fatal(keys)
	}
}

func TestDoctorNamesProtectionsAndStandIns(t *testing.T) {
	type report struct {
		Backends []struct {
			Backend     string
			Works       bool
			Protections []string
			Gaps        []struct{ Missing, Cause, Cure string }
		}
	}
	for user, s := range map[string]setup{"root": {"gvisor", true}, "user": {"gvisor", false}} {
		t.Run(user, func(t *testing.T) {
			s.need(t)
			found := mustDecode[report](t, s.command(t, "doctor", "--json")).Backends
			if len(found) != 2 {
				t.Fatalf("%+v", found)
			}
			for _, d := range found {
				has := func(name string) bool { return slices.Contains(d.Protections, name) }
				if !d.Works || !has("seccomp") || has("gvisor") != (d.Backend == "gvisor") || has("separate_host_user") != s.root {
					t.Errorf("%+v", d)
				}
				explained := slices.ContainsFunc(d.Gaps, func(g struct{ Missing, Cause, Cure string }) bool {
					return strings.HasSuffix(g.Missing, "_cgroup") && g.Cause != "" && g.Cure != ""
				})
				if explained == (has("memory_cgroup") || has("box_cgroup")) || explained && s.root && hasCgroupV1() {
					t.Errorf("%+v", d)
				}
			}
			if text := mustRun(t, s.command(t, "doctor", "--backend", "gvisor")); !strings.Contains(text, "stand-in  memory_watchdog") || strings.Contains(text, "namespaces:") {
				t.Error(text)
			}
		})
	}
}

func TestAGuestsCgroupSaysNothingOfTheHost(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		for line := range strings.Lines(mustRun(t, s.command(t, "run", "-c", "print(open('/proc/self/cgroup').read(), end='')"))) {
			if !strings.HasSuffix(line, ":/\n") {
				t.Error(line)
			}
		}
	})
}
