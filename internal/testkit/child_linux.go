package testkit

import (
	"os/exec"
	"runtime"
	"syscall"
)

// StartChild starts a process that gets a signal if the tests die. The channel is closed once it has ended.
func StartChild(cmd *exec.Cmd, orphaned syscall.Signal) (<-chan struct{}, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = orphaned
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig comes when the thread that forked ends, and any goroutine that
		// locks its thread, as a box's does, ends whichever one it is given.
		runtime.LockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait()
			close(exited)
		}
	}()
	return exited, <-started
}
