// Package timerslack lets the kernel fire a process's timers a little late.
//
// Whenever a Go program has work, its runtime polls at intervals that start at
// 20 microseconds. Each poll interrupts a guest, and together they cost a
// one-shot about a tenth of its time. Go's own timers are no finer than the slack.
package timerslack

import (
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const wide = time.Millisecond

// original is the slack that the process started with, or 0 while it still has it.
var original atomic.Int64

// Widen applies to every thread, and to what they start. It does nothing on
// gVisor, or in a build with cgo.
func Widen() {
	slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	if err == nil && time.Duration(slack) < wide && original.CompareAndSwap(0, int64(slack)) {
		_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(wide), 0)
	}
}

// Restore undoes Widen for the calling thread, so that a process that it starts sleeps as precisely as any.
func Restore() {
	if slack := original.Load(); slack != 0 {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0)
	}
}
