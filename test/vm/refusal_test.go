//go:build vm && linux

package vm_test

import (
	"strings"
	"testing"
)

func (m *machine) wantRefusal(t *testing.T, user, script, phrase string) {
	t.Helper()
	if got := m.run(t, user, script); got.code == 0 || !strings.Contains(got.stderr, phrase) {
		t.Fatalf("%s: want a refusal with %q, got %+v", script, phrase, got)
	}
}

// Debian's kernel lacks Ubuntu's AppArmor rule, so that one setting cannot be tried here.
func TestDoctorFixCuresARefusalForGood(t *testing.T) {
	m := theMachine(t)
	const hello = "sealbox run --timeout 5m -c 'print(1)'"
	m.must(t, root, `printf 'kernel.unprivileged_userns_clone=0\nuser.max_user_namespaces=0\n' >/etc/sysctl.d/10-strict.conf`)
	t.Cleanup(func() {
		m.must(t, root, "sealbox doctor --fix && rm /etc/sysctl.d/10-strict.conf /etc/sysctl.d/99-sealbox.conf")
	})
	const asAtBoot = "/usr/lib/systemd/systemd-sysctl"
	m.must(t, root, asAtBoot)

	m.wantRefusal(t, alice, hello, "run `sudo sealbox doctor --fix`")
	m.wantRefusal(t, alice, "sealbox doctor --fix", "run `sudo sealbox doctor --fix`")
	said := m.must(t, alice, "sudo sealbox doctor --fix")
	if !strings.Contains(said, "kernel.unprivileged_userns_clone from 0 to 1") || !strings.Contains(said, "user.max_user_namespaces from 0 to 65536") {
		t.Error(said)
	}
	m.must(t, alice, hello)
	m.must(t, root, asAtBoot)
	m.must(t, alice, hello)
}

func TestTheOptionsThatARefusalInDockerNames(t *testing.T) {
	m := theMachine(t)
	t.Cleanup(func() { m.must(t, root, "systemctl stop docker.service containerd.service") })
	// The image has only the links to /usr, which is the machine's own.
	m.must(t, root, "tar -c -C / bin lib lib64 sbin etc/passwd | docker import - bare")
	const docker, hello = "docker run --rm --network none --tmpfs /tmp -v /usr:/usr:ro ", " bare sealbox run --timeout 5m -c 'print(1)'"
	const options = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
	m.wantRefusal(t, root, docker+hello, options)
	if got := m.must(t, root, docker+options+hello); got != "1" {
		t.Error(got)
	}
}
