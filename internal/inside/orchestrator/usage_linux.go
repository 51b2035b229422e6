package orchestrator

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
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

// rlimit returns the RLIMIT_NPROC for a new guest, or 0 if the cgroup has the limit.
func (p *initProcess) rlimit(limits *channel.Limits) uint32 {
	if p.group != nil {
		return 0
	}
	return limits.Processes
}

const inodeSize = 1280 // the kernel's, with its name

// spareFiles keeps the workspace, which has a limit of its own, from using up
// the cgroup's memory. It reports whether the rest is within the limit.
func (p *initProcess) spareFiles(full fullness, limits *channel.Limits) bool {
	if p.group == nil {
		return true
	}
	const step = 1 << 20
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
func (p *initProcess) limitsHit() (memory channel.Stop, processes bool) {
	if p.group == nil {
		if p.platform().killedForMemory() {
			memory = channel.Stop_STOP_MEMORY
		}
		return memory, false
	}
	if kills, _ := p.group.OOMKills(); kills > p.oomKills {
		memory = p.killedSince(p.oomKills, p.limitOOMs)
		p.oomKills, p.limitOOMs = p.memoryKills()
	}
	return memory, p.refusedFork()
}

// refusedFork reports whether the cgroup has refused any since it was last asked.
func (p *initProcess) refusedFork() bool {
	if p.group == nil {
		return false
	}
	before := p.forksRefused
	p.forksRefused, _ = p.group.ForksRefused()
	return p.forksRefused > before
}

// memoryKills counts the processes that the kernel has killed, and the times that the cgroup's own limit was reached.
func (p *initProcess) memoryKills() (kills, limitOOMs uint64) {
	if p.group == nil {
		return 0, 0
	}
	kills, _ = p.group.OOMKills()
	return kills, p.group.LimitReached()
}

// killedSince says for whose memory a process was killed since memoryKills gave these counts, if one was.
func (p *initProcess) killedSince(kills, limitOOMs uint64) channel.Stop {
	switch now, reached := p.memoryKills(); {
	case now <= kills:
		return channel.Stop_STOP_NONE
	case reached > limitOOMs:
		return channel.Stop_STOP_MEMORY
	}
	return channel.Stop_STOP_SERVER_MEMORY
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
	if p.group == nil {
		return p.platform().cpu(p)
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
	return p.platform().sample(p, memoryLimit)
}

// measure adds up processes, and the shared pages that count as their memory.
func measure(folders []string, shared sharedPages, memoryLimit uint64) (used usage) {
	used.memory = shared.bytes
	for _, folder := range folders {
		one := readStat(folder)
		used = usage{used.cpu + one.cpu, used.memory + one.memory, used.tasks + one.tasks}
	}
	// Forks share most of their pages, and counting each once is slow.
	if used.memory > memoryLimit {
		used.memory = shared.bytes
		for _, folder := range folders {
			used.memory += shared.otherMemory(folder)
		}
	}
	return used
}

// inspect is a tree.Inspect.
func (p *initProcess) inspect(look func(processes []string)) {
	p.platform().processes(p, func(folders []string) {
		look(slices.DeleteFunc(folders, isInit))
	})
}

func isInit(folder string) bool { return path.Base(folder) == "1" }

const anyUID = -1

// processesOf returns the folders in a /proc of a uid's processes.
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
		if uid == anyUID || field(folder+"/status", "\nUid:") == int64(uid) {
			folders = append(folders, folder)
		}
	}
	return folders
}

// statFields returns those of a process's stat from its state on. Its name comes before, and may hold any byte.
func statFields(folder string) [][]byte {
	stat := readSmall(folder + "/stat")
	return bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
}

func readStat(folder string) (used usage) {
	fields := statFields(folder)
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
