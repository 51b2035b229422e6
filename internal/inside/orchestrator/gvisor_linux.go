package orchestrator

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"runtime/metrics"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

const (
	// gVisor keeps some of the host's memory for each network namespace that it has
	// had, and a process of the host for each that has run at once. So a box wears out.
	mostSandboxes = 500
	mostTasks     = 48
)

// ownProc is a /proc in which the orchestrator finds itself.
var ownProc = "/proc"

// gVisor is what a box needs that has PID namespaces but one mount table, and a
// kernel to itself. It holds one init at a time, whose /proc covers the box's.
// Only the sandbox that has claimed the shared places may use it.
type gVisor struct {
	ahead *guest // the next one-shot's

	boxProc    os.FileInfo
	processes  int    // the orchestrator and the zygotes
	sockets    int    // the zygotes'
	idleMemory uint64 // before this sandbox
	sandboxes  int    // that it has served
	tasks      uint32 // the most at once
}

// newGVisor is called when the zygotes are warm and have forked nothing.
func newGVisor() (v *gVisor, err error) {
	ownProc = path.Join(channel.KeepDir, "proc")
	err = errors.Join(
		unix.Mount("tmpfs", channel.KeepDir, "tmpfs", 0, "mode=700"),
		unix.Mkdir(ownProc, 0o700),
		unix.Mount("proc", ownProc, "proc", 0, ""),
	)
	if err != nil {
		return nil, fmt.Errorf("mounting the orchestrator's /proc: %w", err)
	}
	v = &gVisor{processes: len(processesOf(ownProc, -1)), sockets: unixSockets(), idleMemory: memoryOfOthers()}
	if v.sockets <= 0 || v.idleMemory == 0 {
		return nil, errors.New("this kernel does not tell what a guest leaves behind")
	}
	v.boxProc, err = os.Stat("/proc")
	return v, err
}

// vacant reports whether every process of the last sandbox is gone. Unlike
// Linux, gVisor lets the PID 1 of a namespace end before the others.
func (v *gVisor) vacant() bool {
	return len(processesOf(ownProc, -1)) <= v.processes
}

// uncoverProc takes a dead init's /proc away.
func (v *gVisor) uncoverProc() {
	if top, err := os.Stat("/proc"); err != nil || !os.SameFile(top, v.boxProc) {
		if err := unix.Unmount("/proc", unix.MNT_DETACH); err != nil {
			die(fmt.Errorf("unmounting a sandbox's /proc: %w", err))
		}
	}
}

// take returns the guest that was forked ahead if it suits a call, and otherwise ends it.
func (v *gVisor) take(s *sandbox, limits *channel.Limits) *guest {
	g := v.ahead
	v.ahead = nil
	if g != nil && (!s.oneShot() || g.init.zygote != s.zygote() || limits.Processes != s.box.setup.Limits.Processes || g.disturbed()) {
		g.discard()
		return nil
	}
	return g
}

// recycle readies the box for another sandbox. idle is an init to keep, or nil.
// It ends the box if something has outlived the last one: gVisor never frees
// sockets that were sent over themselves, nor what they hold.
func (v *gVisor) recycle(z *zygote, idle *initProcess) {
	if v.sandboxes++; v.sandboxes >= mostSandboxes || v.tasks > mostTasks {
		die(errors.New("it has run its share of processes, and is replaced"))
	}
	if v.ahead != nil {
		return // no guest has run
	}
	v.idleMemory = memoryOfOthers()
	sockets := v.sockets
	if idle != nil {
		sockets += 2 // the ends of init's control socket
	}
	if unixSockets() > sockets {
		die(errors.New("a guest left sockets behind"))
	}
	switch {
	case z.box.setup.Warm > 0:
		// After a failure a call spawns for itself, and reports the error.
		v.ahead, _ = z.spawn(idle, spawning{limits: z.box.setup.Limits})
	case idle != nil:
		idle.end()
	}
}

// sample counts memory for the whole kernel, since gVisor would count a page
// once for each fork that shares it.
func (v *gVisor) sample() usage {
	files := bytesIn(channel.WorkspaceDir)
	memory := max(memoryOfOthers(), v.idleMemory+files) - v.idleMemory - files
	used := v.sampleProcesses()
	used.memory = memory
	return used
}

func (v *gVisor) sampleProcesses() (used usage) {
	// Among many busy processes each read is slow, and a deadline may be waiting.
	enough := time.Now().Add(100 * time.Millisecond)
	processes := processesOf("/proc", -1)
	for _, folder := range processes {
		one := readStat(folder)
		used.cpu, used.tasks = used.cpu+one.cpu, used.tasks+one.tasks
		if time.Now().After(enough) {
			break
		}
	}
	v.tasks = max(v.tasks, used.tasks, uint32(len(processes)))
	return used
}

// memoryOfOthers is all that processes and tmpfs files hold, less the orchestrator's heap.
func memoryOfOthers() uint64 {
	all := field(ownProc+"/meminfo", "\nAnonPages:") << 10
	own := []metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/unused:bytes"}, {Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(own)
	for _, class := range own {
		all -= int64(class.Value.Uint64())
	}
	return uint64(max(all, 0))
}

// unixSockets counts those of every network namespace, as gVisor lists them all.
func unixSockets() int {
	list, _ := os.ReadFile(ownProc + "/self/net/unix")
	return bytes.Count(list, []byte("\n")) - 1
}

// pipeOwnedBy makes a pipe that a guest can open as /dev/stdout. Older releases
// cannot change a pipe's owner, so one thread takes the uid while it makes it.
func pipeOwnedBy(uid int) (read, write int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const same = ^uintptr(0)
	own := unix.Geteuid()
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, same, uintptr(uid), same); errno != 0 {
		return 0, 0, errno
	}
	read, write, err = plainPipe()
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, same, uintptr(own), same); errno != 0 {
		die(fmt.Errorf("taking back the orchestrator's uid: %w", errno))
	}
	return read, write, err
}
