package gvisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/orchestrator"
	"github.com/sealbox-dev/sealbox/internal/reexec"
)

const (
	stageName = "sealbox-runsc"
	// greeting comes before the channel's first byte.
	greeting = "gVisor\n"
)

func init() {
	reexec.Register(stageName, runStage)
	reexec.Register(entryName, runEntry)
}

// launch is the server's note to the stage.
type launch struct {
	Args       []string
	CopyBinary bool // it could not be mounted
}

// runStage becomes runsc, as PID 1 of the jail.
func runStage() {
	// Exec keeps only the calling thread, and a death signal belongs to a thread.
	runtime.LockOSThread()
	var order launch
	jail.Enter(
		jail.Step{Name: "read its note", Do: func(s *jail.Stage) error { return json.Unmarshal(s.Note, &order) }},
		jail.Step{Name: "tie its life to the server's", Do: func(*jail.Stage) error {
			return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
		}},
		jail.Step{Name: "bound its threads", Do: boundThreads},
		jail.Step{Name: "mount /proc", Do: func(*jail.Stage) error { return jail.MountProc("/proc") }},
		jail.Step{Name: "make room for runsc's state", Do: func(*jail.Stage) error { return mountTmpfs(stateDir) }},
		jail.Step{Name: "copy this program", Do: func(*jail.Stage) error {
			if !order.CopyBinary {
				return nil
			}
			return copyBinary(jail.Root + boxRoot + binaryDir)
		}},
	)
	fail(fmt.Errorf("run runsc: %w", unix.Exec(order.Args[0], order.Args, nil)))
}

func boundThreads(*jail.Stage) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &limit); err != nil {
		return err
	}
	most := min(limit.Max, mostThreads)
	return unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most})
}

func mountTmpfs(at string) error {
	return unix.Mount("tmpfs", at, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755")
}

func copyBinary(folder string) error {
	if err := mountTmpfs(folder); err != nil {
		return err
	}
	original, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer original.Close()
	duplicate, err := os.OpenFile(path.Join(folder, entryName), os.O_WRONLY|os.O_CREATE, 0o555)
	if err != nil {
		return err
	}
	_, err = io.Copy(duplicate, original)
	if err := errors.Join(err, duplicate.Close()); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, folder, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// runEntry is the first process on gVisor's kernel. It becomes the orchestrator.
func runEntry() {
	// Placeholders, so that the Go runtime leaves the channel's numbers free.
	for _, fd := range []int{channel.OutFD, channel.InFD} {
		_, _ = unix.FcntlInt(2, unix.F_DUPFD, fd)
	}
	log := make([]byte, 4096)
	if n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log); err != nil || !bytes.Contains(log[:n], []byte("gVisor")) {
		fail(errors.New("the kernel that runsc started is not gVisor"))
	}
	for _, device := range []string{"/dev/fuse", "/dev/net"} { // which no guest needs
		if err := os.RemoveAll(device); err != nil {
			fail(err)
		}
	}
	if _, err := os.Stdout.WriteString(greeting); err != nil {
		fail(err)
	}
	orchestrator.Main()
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}
