package box_test

import (
	"testing"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/gvisor"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/seccomp"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A plain Pod's guest shares the box's namespaces, and is told apart by its uid.
// A gVisor box can stand in for the Pod, as it has every uid.
func TestGuestsWithoutNamespaces(t *testing.T) {
	testkit.Need(t, "runsc")
	env, err := environment.Find(t.Context(), testkit.Python(t), "")
	if err != nil {
		t.Fatal(err)
	}
	backend, err := gvisor.New(jail.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer backend.Close()
	b, err := box.Start(t.Context(), altered{backend, func(conn *box.Conn) {
		conn.Walls = []string{channel.WallUID, channel.WallPrivileges, channel.WallLandlock, channel.WallSeccomp}
		conn.Seccomp = seccomp.Guest(seccomp.Options{NoInternet: true, NoIPC: true})
	}}, box.Options{Environment: env, Limits: limits})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()

	s := open(t, b, receipt.StateFiles)
	run(t, s, script(`
import os, time
if (pid := os.fork()) == 0:
    os.setsid()
    time.sleep(60)
open("pid", "w").write(str(pid))`))
	run(t, s, script(`
import errno, os, socket
print(os.path.exists("/proc/" + open("pid").read()))
try:
    socket.socket()
except OSError as error:
    print(errno.errorcode[error.errno])`)).wantStdout(t, "False\nEAFNOSUPPORT\n")
}
