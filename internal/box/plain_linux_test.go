package box_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/gvisor"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/seccomp"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// onGVisor starts a box under runsc.
func onGVisor(t *testing.T, change func(*box.Conn)) *box.Box {
	testkit.Need(t, "runsc")
	env := testkit.Must(environment.Find(t.Context(), testkit.Python(t), ""))
	backend := testkit.Must(gvisor.New(jail.Options{}))
	t.Cleanup(func() { _ = backend.Close() })
	options := box.Options{Environment: env, Limits: limits, CacheDir: filepath.Join(testkit.Dir(), "cache")}
	b, err := box.Start(t.Context(), altered{backend, change}, options)
	testkit.Check(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// asPlainPod has guests share the box's namespaces, and be told apart by their uid.
// A gVisor box can stand in for the Pod, as it has every uid.
func asPlainPod(conn *box.Conn) {
	conn.Walls = []string{channel.WallUID, channel.WallPrivileges, channel.WallLandlock, channel.WallSeccomp}
	conn.Seccomp = seccomp.Guest(seccomp.Options{NoInternet: true, NoIPC: true})
}

func TestGuestsWithoutNamespaces(t *testing.T) {
	b := onGVisor(t, asPlainPod)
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

func TestFreezingWithoutNamespaces(t *testing.T) {
	s := open(t, onGVisor(t, asPlainPod), receipt.StateMemory)
	run(t, s, cell(`
import threading, time
ticks = []
def tick():
    while True:
        ticks.append(time.time())
        time.sleep(0.01)
threading.Thread(target=tick).start()`, false))
	testkit.Check(t, s.Freeze(t.Context(), true))
	from := time.Now().UnixMilli() + 1
	time.Sleep(500 * time.Millisecond)
	to := time.Now().UnixMilli()
	testkit.Check(t, s.Freeze(t.Context(), false))
	run(t, s, cell(fmt.Sprintf("print(sum(%d < 1000 * t < %d for t in ticks))", from, to), false)).wantStdout(t, "0\n")
}
