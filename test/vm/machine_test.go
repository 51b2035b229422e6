//go:build vm && linux

// Package vm_test runs sealbox on an emulated machine with systemd and cgroup v2. The script run starts it.
package vm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// The machine's users. alice is an ordinary one, who may use sudo.
const root, alice = "root", "alice"

// A machine is the emulator, with a disk of its own.
type machine struct {
	image, work       string // folders
	sshPort, httpPort int    // on this host's loopback
	qemu              *exec.Cmd
	off               <-chan struct{}
}

// newMachine returns one that is off.
func newMachine(t *testing.T) *machine {
	t.Helper()
	m := &machine{image: os.Getenv("SEALBOX_TEST_VM"), work: testkit.Must(os.MkdirTemp(testkit.Dir(), "")), sshPort: freePort(), httpPort: freePort()}
	if m.image == "" {
		testkit.Missing(t, "start these tests with test/vm/run")
	}
	onHost(t, "cp", "--sparse=always", m.image+"/disk", m.work)
	return m
}

var shared *machine

// theMachine has systemd and the .deb. It serves all tests in turn, as a boot is slow.
func theMachine(t *testing.T) *machine {
	t.Helper()
	if shared != nil {
		return shared
	}
	m := newMachine(t)
	onHost(t, testkit.Root()+"/deploy/deb/build", testkit.Binary(t), "0.0.0", "amd64", m.work)
	// Emulation is slow, so systemd gets more time and less to do.
	m.powerOn(twoProcessors, "systemd.default_timeout_start_sec=900", "systemd.ssh_auto=no", "systemd.condition_needs_update=no",
		"systemd.mask=apparmor.service", "systemd.mask=serial-getty@ttyS0.service", "systemd.mask=modprobe@.service")
	testkit.AtExit(m.cutPower)
	m.eventually(t, func() error {
		if got := m.run(t, root, "true"); got.code != 0 {
			return fmt.Errorf("%+v\n%s", got, m.console())
		}
		return nil
	})
	m.upload(t, m.work+"/sealbox_0.0.0_amd64.deb", "/root/sealbox.deb")
	m.must(t, root, "dpkg -i /root/sealbox.deb")
	shared = m
	return m
}

func onHost(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
}

func freePort() int {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// eventually is testkit.Eventually, with the patience that an emulator on a busy host needs.
func (m *machine) eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Minute); ; {
		err := check()
		if err == nil {
			return
		}
		select {
		case <-m.off:
		case <-time.After(time.Second):
			if time.Now().Before(deadline) {
				continue
			}
		}
		t.Fatal(err)
	}
}

// The ways to emulate a machine's processors.
const (
	twoProcessors = "-accel tcg,thread=multi -smp 2"
	// Its clock counts instructions, so a busy host sets off no timeout in it.
	ownClock = "-accel tcg,thread=single -smp 1 -icount shift=1"
)

// powerOn takes more words for the kernel's command line.
func (m *machine) powerOn(processors string, options ...string) {
	options = append(options, "root=/dev/nvme0n1", "rootfstype=ext4", "rootwait", "rw", "console=ttyS0", "quiet", "panic=-1",
		"mitigations=off", "cryptomgr.notests", "nvme_core.io_timeout=900")
	_ = os.Remove(m.work + "/console")
	m.qemu = exec.Command("nice", "-n", "10", "qemu-system-x86_64",
		"-cpu", "max", "-m", "3072", "-nodefaults", "-display", "none", "-no-reboot",
		"-kernel", m.image+"/kernel", "-append", strings.Join(options, " "), "-serial", "file:"+m.work+"/console",
		// The kernel has the driver for NVMe built in, so it needs no initrd.
		"-drive", "id=disk,if=none,format=raw,file="+m.work+"/disk", "-device", "nvme,drive=disk,serial=disk",
		"-device", "virtio-rng-pci", "-device", "virtio-net-pci,netdev=net,romfile=",
		"-netdev", fmt.Sprintf("user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:%d-:22,hostfwd=tcp:127.0.0.1:%d-:8080", m.sshPort, m.httpPort))
	m.qemu.Args = append(m.qemu.Args, strings.Fields(processors)...)
	m.qemu.Stderr = os.Stderr
	m.off = testkit.Must(testkit.StartChild(m.qemu, syscall.SIGKILL))
}

func (m *machine) console() string {
	text, _ := os.ReadFile(m.work + "/console")
	return string(text)
}

// cutPower loses all that the machine's kernel has not yet written to its disk.
func (m *machine) cutPower() {
	_ = m.qemu.Process.Kill()
	<-m.off
}

// ssh returns a command that runs a script in a login. A user's scripts share one, until logOut.
func (m *machine) ssh(ctx context.Context, user string, args ...string) *exec.Cmd {
	options := []string{"-F", "none", "-i", m.image + "/key", "-p", strconv.Itoa(m.sshPort)}
	for _, option := range []string{
		"BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null",
		"LogLevel=error", "ConnectTimeout=30", "ControlMaster=auto", "ControlPersist=yes", "ControlPath=" + filepath.Join(m.work, user),
	} {
		options = append(options, "-o", option)
	}
	return exec.CommandContext(ctx, "ssh", append(append(options, user+"@127.0.0.1"), args...)...)
}

func (m *machine) logOut(t *testing.T, user string) {
	t.Helper()
	testkit.Check(t, m.ssh(t.Context(), user, "-O", "exit").Run())
}

type outcome struct {
	code           int
	stdout, stderr string
}

func (m *machine) run(t *testing.T, user, script string) outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour) // not the test's, as clean-ups run scripts too
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := m.ssh(ctx, user, script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		testkit.Check(t, err)
	}
	return outcome{cmd.ProcessState.ExitCode(), strings.TrimSpace(stdout.String()), stderr.String()}
}

// must returns the stdout of a script that has to succeed.
func (m *machine) must(t *testing.T, user, script string) string {
	t.Helper()
	got := m.run(t, user, script)
	if got.code != 0 {
		t.Fatalf("%s\nended with %d\n%s\n%s", script, got.code, got.stdout, got.stderr)
	}
	return got.stdout
}

func (m *machine) upload(t *testing.T, local, remote string) {
	t.Helper()
	file := testkit.Must(os.Open(local))
	defer file.Close()
	cmd := m.ssh(t.Context(), root, "cat >"+quote(remote))
	cmd.Stdin = file
	testkit.Check(t, cmd.Run())
}

// quote makes text one word of a script.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
