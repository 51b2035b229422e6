package testkit

import (
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestChildOutlivesOtherThreads(t *testing.T) {
	cmd := exec.Command("sleep", "600")
	exited, err := StartChild(cmd, syscall.SIGKILL)
	if err != nil {
		t.Fatal(err)
	}
	var threads sync.WaitGroup
	for range 200 {
		threads.Go(runtime.LockOSThread)
	}
	threads.Wait()
	time.Sleep(50 * time.Millisecond) // for the last of them to end
	_ = cmd.Process.Signal(syscall.SIGTERM)
	<-exited
	if signal := cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(); signal != syscall.SIGTERM {
		t.Errorf("it ended early: %v", signal)
	}
}
