package cgroup

import (
	"io"
	"os"
	"os/signal"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/reexec"
)

const anchorName = "sealbox-anchor"

func init() { reexec.Register(anchorName, runAnchor) }

// startAnchor starts a process that stays in the scope that sealbox leaves, so that the two
// still last as long as each other. Without it a logout would end `nohup sealbox serve`,
// as systemd stops a user's manager once the user's sessions are empty.
func startAnchor() (*helper, error) { return startHelper(anchorName, strconv.Itoa(os.Getpid())) }

// runAnchor ends with sealbox, and passes on the signal with which systemd stops its scope.
func runAnchor() {
	signal.Ignore(unix.SIGHUP)
	stopped := make(chan os.Signal, 1)
	signal.Notify(stopped, unix.SIGTERM)
	go func() {
		<-stopped
		if parent := os.Getppid(); strconv.Itoa(parent) == os.Args[1] {
			_ = unix.Kill(parent, unix.SIGTERM)
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
}
