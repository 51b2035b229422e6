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

// gVisor is the platform that has PID namespaces but one mount table, and a
// kernel to itself. It holds one init at a time, whose /proc covers the box's.
// Only the sandbox that has claimed the shared places may use it.
type gVisor struct {
	*sharedPlaces
	ahead *guest // the next one-shot's

	boxProc      os.FileInfo
	ownProcesses int    // the orchestrator and the zygotes
	sockets      int    // the zygotes'
	idleMemory   uint64 // before this sandbox
	sandboxes    int    // that it has served
	tasks        uint32 // the most at once
}

func (v *gVisor) start() (err error) {
	ownProc = path.Join(channel.KeepDir, "proc")
	err = errors.Join(
		unix.Mount("tmpfs", channel.KeepDir, "tmpfs", 0, "mode=700"),
		unix.Mkdir(ownProc, 0o700),
		unix.Mount("proc", ownProc, "proc", 0, ""),
	)
	if err != nil {
		return fmt.Errorf("mounting the orchestrator's /proc: %w", err)
	}
	v.ownProcesses, v.sockets, v.idleMemory = len(processesOf(ownProc, anyUID)), unixSockets(), memoryOfOthers()
	v.box.watchEachFile = true
	if v.sockets <= 0 || v.idleMemory == 0 {
		return errors.New("this kernel does not tell what a guest leaves behind")
	}
	v.boxProc, err = os.Stat("/proc")
	return err
}

func (v *gVisor) open(s *sandbox) error {
	if s.cells() && s.spec.UserHome {
		return v.claim(s, v.renewAsUserHome)
	}
	return v.claim(s, v.renewTogether)
}

func (v *gVisor) offer(g *guest) { v.ahead = g }

func (*gVisor) killedForMemory() bool { return false }

// clear takes a dead init's /proc away, once every process of its sandbox is gone.
// Unlike Linux, gVisor lets the PID 1 of a namespace end before the others.
func (v *gVisor) clear() bool {
	if len(processesOf(ownProc, anyUID)) > v.ownProcesses {
		return false
	}
	if top, err := os.Stat("/proc"); err != nil || !os.SameFile(top, v.boxProc) {
		if err := unix.Unmount("/proc", unix.MNT_DETACH); err != nil {
			die(fmt.Errorf("unmounting a sandbox's /proc: %w", err))
		}
	}
	return true
}

// beforeGuest returns the guest that was forked ahead if it suits a call, and otherwise ends it.
func (v *gVisor) beforeGuest(s *sandbox, limits *channel.Limits) (*guest, error) {
	if err := v.renewScratch(limits.WorkspaceBytes); err != nil {
		return nil, err
	}
	g := v.ahead
	v.ahead = nil
	if g != nil && (!s.oneShot() || s.spec.Network != nil || g.init.zygote != s.zygote() || limits.Processes != s.box.setup.Limits.Processes || g.disturbed()) {
		g.discard()
		return nil, nil
	}
	return g, nil
}

// release ends the box if something has outlived the last one: gVisor never frees
// sockets that were sent over themselves, nor what they hold.
func (v *gVisor) release(z *zygote, idle *initProcess) {
	defer v.claimed.Unlock()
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
func (v *gVisor) sample(*initProcess, uint64) usage {
	files := bytesIn(channel.WorkspaceDir)
	memory := max(memoryOfOthers(), v.idleMemory+files) - v.idleMemory - files
	used := v.sampleProcesses()
	used.memory = memory
	return used
}

func (v *gVisor) cpu(*initProcess) time.Duration { return v.sampleProcesses().cpu }

func (*gVisor) processes(_ *initProcess, look func([]string)) { look(processesOf("/proc", anyUID)) }

func (v *gVisor) sampleProcesses() (used usage) {
	// Among many busy processes each read is slow, and a deadline may be waiting.
	enough := time.Now().Add(100 * time.Millisecond)
	processes := processesOf("/proc", anyUID)
	for _, folder := range processes {
		one := readStat(folder)
		used.cpu, used.tasks = used.cpu+one.cpu, used.tasks+one.tasks
		if time.Now().After(enough) {
			break
		}
	}
	used.tasks = max(used.tasks, uint32(len(processes)))
	v.tasks = max(v.tasks, used.tasks)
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

// pipe takes the guest's uid on one thread, as older releases cannot change a pipe's owner.
func (v *gVisor) pipe() (read, write int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const same = ^uintptr(0)
	own := unix.Geteuid()
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, same, uintptr(v.box.guestUID), same); errno != 0 {
		return 0, 0, errno
	}
	read, write, err = plainPipe()
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, same, uintptr(own), same); errno != 0 {
		die(fmt.Errorf("taking back the orchestrator's uid: %w", errno))
	}
	return read, write, err
}
