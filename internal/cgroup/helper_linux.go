package cgroup

import (
	"io"
	"os/exec"
	"syscall"
)

// A helper is this program in a small role. Its stdin ends when the server dies.
type helper struct {
	cmd      *exec.Cmd
	lifeline io.Closer
}

// startHelper does not wait for the helper to start up.
func startHelper(role string, args ...string) (*helper, error) {
	cmd := &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        append([]string{role}, args...),
		Env:         []string{"GOMAXPROCS=1"},
		Dir:         "/",
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of reach of a signal to the server's group
	}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &helper{cmd, lifeline}, nil
}

func (h *helper) dismiss() {
	_ = h.cmd.Process.Kill()
	_ = h.cmd.Wait()
}
