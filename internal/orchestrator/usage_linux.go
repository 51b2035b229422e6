package orchestrator

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// limit applies a call's limits on memory and processes. Without a cgroup the
// watchdog holds the first, and the guest was forked with the second.
func (p *initProcess) limit(limits *channel.Limits) error {
	if p.group != nil {
		const init = 1
		return p.group.SetLimits(int64(limits.MemoryBytes), int(limits.Processes)+init)
	}
	if p.processes != 0 && p.processes != limits.Processes {
		p.tell(limitProcesses, limits.Processes)
		p.processes = limits.Processes
	}
	return nil
}

// limitsHit reports what the cgroup has enforced since it was last asked.
func (p *initProcess) limitsHit() (memory, processes bool) {
	if p.group == nil {
		return false, false
	}
	kills, _ := p.group.OOMKills()
	refused, _ := p.group.ForksRefused()
	memory, processes = kills > p.oomKills, refused > p.forksRefused
	p.oomKills, p.forksRefused = kills, refused
	return memory, processes
}

// watchEvery is the longest that a running call goes without being looked at.
func (p *initProcess) watchEvery() time.Duration {
	if p.group != nil {
		return 50 * time.Millisecond
	}
	return 20 * time.Millisecond
}

// usage is what a sandbox has used. With a cgroup, memory is left to the kernel.
type usage struct {
	cpu    time.Duration
	memory uint64
}

func (p *initProcess) cpu() time.Duration {
	return p.sample(math.MaxUint64).cpu
}

func (p *initProcess) peak() uint64 {
	if p.group == nil {
		return p.sample(math.MaxUint64).memory
	}
	peak, _ := p.group.Peak()
	return uint64(peak)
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
	var folders []string
	if b.hasMount && b.hasPID {
		folders = processesOf(fmt.Sprintf("/proc/%d/root/proc", p.process.Pid), -1)
	} else {
		// Init's own times include those of all that it has reaped.
		folders = append(processesOf("/proc", b.guestUID), fmt.Sprint("/proc/", p.process.Pid))
	}
	files := b.shared.unbounded()
	used.memory = files
	for _, folder := range folders {
		cpu, resident := readStat(folder)
		used.cpu, used.memory = used.cpu+cpu, used.memory+resident
	}
	// Forks share most of their pages, and counting each once is slow.
	if used.memory > memoryLimit {
		used.memory = files
		if !b.hasPID && b.hasUID {
			defer readAs(b.guestUID)()
		}
		for _, folder := range folders {
			used.memory += proportionalSize(folder)
		}
	}
	return used
}

// readAs lets this goroutine read a uid's memory maps without CAP_SYS_PTRACE, which a Pod lacks.
func readAs(uid int) (undo func()) {
	become := func(id int) {
		_, _ = unix.Setfsgid(id), unix.Setfsuid(id)
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // the change resets it to the host's setting
	}
	runtime.LockOSThread()
	become(uid)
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

func readStat(folder string) (cpu time.Duration, resident uint64) {
	stat, _ := os.ReadFile(folder + "/stat")
	// The process's name comes first, and may hold any byte.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	const firstTime, residentPages, tick = 11, 21, 10 * time.Millisecond
	if len(fields) <= residentPages {
		return 0, 0
	}
	for _, text := range fields[firstTime : firstTime+4] {
		ticks, _ := strconv.ParseInt(string(text), 10, 64)
		cpu += time.Duration(ticks) * tick
	}
	pages, _ := strconv.ParseUint(string(fields[residentPages]), 10, 64)
	return cpu, pages * uint64(unix.Getpagesize())
}

func proportionalSize(folder string) uint64 {
	if kib := field(folder+"/smaps_rollup", "\nPss:"); kib >= 0 {
		return uint64(kib) << 10
	}
	_, resident := readStat(folder)
	return resident
}

// field returns the number after a label in a file of /proc, or -1.
func field(path, label string) int64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := bytes.Cut(text, []byte(label))
	var number int64
	if _, err := fmt.Fscan(bytes.NewReader(rest), &number); err != nil {
		return -1
	}
	return number
}
