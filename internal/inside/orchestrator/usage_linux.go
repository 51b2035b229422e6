package orchestrator

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/internal/channel"
)

// limit applies a call's limits on memory and processes. Without a cgroup the
// watchdog holds the first, and the guest was forked with the second.
func (p *initProcess) limit(limits *channel.Limits) error {
	if p.group != nil {
		const init = 1
		return p.group.SetLimits(int64(limits.MemoryBytes+p.files), int(limits.Processes)+init)
	}
	if p.processes != 0 && p.processes != limits.Processes {
		p.tell(limitProcesses, limits.Processes)
		p.processes = limits.Processes
	}
	return nil
}

// spareFiles keeps the workspace, which has a limit of its own, from using up
// the cgroup's memory. It reports whether the rest is within the limit.
func (p *initProcess) spareFiles(full fullness, limits *channel.Limits) bool {
	if p.group == nil {
		return true
	}
	const step, inodeSize = 1 << 20, 1280 // the kernel's, with its name
	files := full.bytes
	if files >= step {
		// Uploads, and what an earlier init's guests wrote, are charged elsewhere.
		shared, _ := p.group.Shared()
		files = min(files, shared)
	}
	p.inodes = min(cmp.Or(p.inodes, full.inodes), full.inodes)
	p.files = (files + (full.inodes-p.inodes)*inodeSize) / step * step
	return !errors.Is(p.limit(limits), cgroup.ErrInUse)
}

// limitsHit reports what the cgroup has enforced since it was last asked.
func (p *initProcess) limitsHit() (memory, processes bool) {
	if p.group == nil {
		return p.zygote.box.podKilledForMemory(), false
	}
	kills, _ := p.group.OOMKills()
	refused, _ := p.group.ForksRefused()
	memory, processes = kills > p.oomKills, refused > p.forksRefused
	p.oomKills, p.forksRefused = kills, refused
	return memory, processes
}

// podKilledForMemory reports whether a plain Pod's own limit has ended a process
// since it was last asked. On cgroup v2 it ends the whole Pod, which the backend sees.
func (b *box) podKilledForMemory() bool {
	if b.hasPID {
		return false
	}
	kills := max(field("/sys/fs/cgroup/memory/memory.oom_control", "\noom_kill "), 0)
	return kills > b.podKills.Swap(kills)
}

// watchEvery is the longest that a running call goes without being looked at.
const watchEvery = 20 * time.Millisecond

// usage is what a sandbox has used. With a cgroup, memory is left to the kernel.
type usage struct {
	cpu    time.Duration
	memory uint64
	tasks  uint32 // processes and threads, with init
}

func (p *initProcess) cpu() time.Duration {
	if v := p.zygote.box.gVisor; v != nil && p.group == nil {
		return v.sampleProcesses().cpu
	}
	return p.sample(math.MaxUint64).cpu
}

// peakSince returns the cgroup's peak if it is a new one, and else the memory in
// use now: an old peak tells of another call, which may have had another owner.
func (p *initProcess) peakSince(old uint64) uint64 {
	if peak := p.cgroupPeak(); peak > old {
		return peak
	}
	return p.charged()
}

func (p *initProcess) cgroupPeak() uint64 { return p.gauge((*cgroup.Group).Peak) }

// charged is the cgroup's memory in use, apart from the workspace.
func (p *initProcess) charged() uint64 { return max(p.gauge((*cgroup.Group).Used), p.files) - p.files }

func (p *initProcess) gauge(read func(*cgroup.Group) (int64, error)) uint64 {
	if p.group == nil {
		return 0
	}
	value, _ := read(p.group)
	return uint64(value)
}

// sample measures the sandbox. Memory is overstated unless it is above memoryLimit.
func (p *initProcess) sample(memoryLimit uint64) (used usage) {
	if p.group != nil {
		used.cpu, _ = p.group.CPU()
		return used
	}
	if p.dead {
		return used
	}
	b := p.zygote.box
	if b.gVisor != nil {
		return b.gVisor.sample()
	}
	folders := p.guests()
	if !b.hasPID {
		// Init's own times include those of all that it has reaped.
		folders = append(folders, fmt.Sprint("/proc/", p.process.Pid))
	}
	files := b.shared.unbounded()
	used.memory = files
	for _, folder := range folders {
		one := readStat(folder)
		used = usage{used.cpu + one.cpu, used.memory + one.memory, used.tasks + one.tasks}
	}
	// Forks share most of their pages, and counting each once is slow.
	if used.memory > memoryLimit {
		used.memory = files
		defer b.readAsGuest()()
		for _, folder := range folders {
			used.memory += proportionalSize(folder)
		}
	}
	return used
}

// guests returns the /proc folders of the sandbox's processes. In a PID namespace init is among them.
func (p *initProcess) guests() []string {
	switch b := p.zygote.box; {
	case b.gVisor != nil:
		return processesOf("/proc", -1)
	case b.hasPID:
		return processesOf(fmt.Sprintf("/proc/%d/root/proc", p.process.Pid), -1)
	default:
		return processesOf("/proc", b.guestUID)
	}
}

// inspect is a tree.Inspect.
func (p *initProcess) inspect(look func(processes []string)) {
	guests := slices.DeleteFunc(p.guests(), func(folder string) bool { return path.Base(folder) == "1" })
	defer p.zygote.box.readAsGuest()()
	look(guests)
}

// readAsGuest lets this goroutine read guests' memory maps without CAP_SYS_PTRACE, which a plain Pod lacks.
func (b *box) readAsGuest() (undo func()) {
	if b.hasPID || !b.hasUID {
		return func() {}
	}
	become := func(id int) {
		_, _ = unix.Setfsgid(id), unix.Setfsuid(id)
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // the change resets it to the host's setting
	}
	runtime.LockOSThread()
	become(b.guestUID)
	return func() {
		become(0)
		runtime.UnlockOSThread()
	}
}

// processesOf returns the folders in a /proc of a uid's processes, or of all if uid is -1.
func processesOf(proc string, uid int) (folders []string) {
	dir, err := os.Open(proc)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if name[0] < '0' || name[0] > '9' {
			continue
		}
		folder := proc + "/" + name
		if uid < 0 || field(folder+"/status", "\nUid:") == int64(uid) {
			folders = append(folders, folder)
		}
	}
	return folders
}

func readStat(folder string) (used usage) {
	stat := readSmall(folder + "/stat")
	// The process's name comes first, and may hold any byte.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	const firstTime, threads, residentPages, tick = 11, 17, 21, 10 * time.Millisecond
	if len(fields) <= residentPages {
		return used
	}
	for _, text := range fields[firstTime : firstTime+4] {
		ticks, _ := strconv.ParseInt(string(text), 10, 64)
		used.cpu += time.Duration(ticks) * tick
	}
	pages, _ := strconv.ParseUint(string(fields[residentPages]), 10, 64)
	tasks, _ := strconv.ParseUint(string(fields[threads]), 10, 32)
	return usage{used.cpu, pages * uint64(unix.Getpagesize()), uint32(tasks)}
}

// readSmall reads the start of a file of /proc in few system calls, which are dear on gVisor.
func readSmall(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer closeAll(fd)
	buf := make([]byte, 2048)
	n, _ := unix.Read(fd, buf)
	return buf[:max(n, 0)]
}

func proportionalSize(folder string) uint64 {
	if kib := field(folder+"/smaps_rollup", "\nPss:"); kib >= 0 {
		return uint64(kib) << 10
	}
	return readStat(folder).memory
}

// field returns the number after a label in a file of /proc, or -1.
func field(path, label string) int64 {
	_, rest, _ := bytes.Cut(readSmall(path), []byte(label))
	var number int64
	if _, err := fmt.Fscan(bytes.NewReader(rest), &number); err != nil {
		return -1
	}
	return number
}
